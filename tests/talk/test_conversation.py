import json
import re
from concurrent.futures import ThreadPoolExecutor
from random import Random

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

import plotllm
from plotllm import examples
from plotllm.engines.decoding import Decoding
from plotllm.engines.small_llama import SmallLlama
from plotllm.inference.script import ADAPTER, Statement
from plotllm.parts.looking import SMOLLM, hub_folder
from plotllm.parts.vocabulary import Lexicon
from plotllm.training.synthetic.tool_dialogues import ToolWriter


def words(answer):
    return re.sub(r" ?<part_\d+>", "", answer.text)


@pytest.mark.parametrize(
    ("question", "tool", "said"),
    [
        ("How many legs?", "count", "I count 4 legs."),
        ("What are the wings for?", "name", "I see no wings."),
        ("Does it have wheels?", "find", "No, I see no wheels."),
        ("Has it got a backrest?", "find", "Yes, I see the backrest."),
        ("Is the seat adjustable?", "find", "I see the seat, but I cannot tell that from the shape."),
        ("What colour is the seat?", "colour", "The seat is blue."),
        ("Which is bigger, the legs or the seat?", "measure", "The seat is larger than the legs."),
        ("What is below the seat?", "relate", "The legs are below the seat."),
        ("Is the backrest above the seat?", "relate", "The backrest is above and joined to the seat."),
        ("What is the backrest for?", "name", "The backrest is usually what you lean against."),
        ("Where do you sit?", "find", "The seat is in the middle."),
        ("What's the seat's colour?", "colour", "The seat is blue."),
        ("Does it have wheels or legs?", "find", "No, I see no wheels. Yes, I see the legs."),
        ("What's at the top?", "name", "The backrest"),
    ],
)
def test_answers_name_their_part_and_show_their_tools(chair, question, tool, said):
    answer = chair.ask(question)
    assert words(answer).startswith(said) and not answer.corrected and answer.written == answer.text
    assert answer.tools[0].name == json.loads(json.dumps(answer.to_dict()))["tools"][0]["name"] == tool
    assert answer.slots == sorted({slot for part in answer.parts for slot in part.slots})


def test_citations_counts_sizes_and_lists_are_those_of_the_library(bicycle):
    wheels, answer = bicycle.find("the wheels"), bicycle.ask("How many wheels does it have?")
    assert answer.slots == wheels.slots and np.array_equal(answer.selection.mask, wheels.mask)
    assert f"I count {len(wheels.instances)} wheels" in answer.text
    listed = bicycle.ask("What parts does it have?")
    assert [(each.name, each.slots) for each in listed.parts] == [(e.name, e.slots) for e in bicycle.parts()]
    assert all(each.name in listed.text for each in bicycle.parts())
    assert f"{bicycle.find('the frame').size[0]:.3g} by" in bicycle.ask("How big is the frame?").text
    rest = bicycle.ask("Select everything but the wheels.").selection
    assert np.array_equal(rest.mask, bicycle.find("everything but the wheels").mask)
    assert "bicycle" in bicycle.ask("What is this?").text[:40]
    assert bicycle.ask(f"What is <part_{wheels.slots[0]}> for?").selection.slots == wheels.slots[:1]


def test_follow_ups_work_alike_in_one_chat_and_from_its_text_alone(bicycle):
    chat = bicycle.chat()
    front, back = (bicycle.find(f"the {place} wheel") for place in ("front", "back"))
    turns = [
        ("Where are the wheels?", bicycle.find("wheels")),
        ("Thanks!", None),
        ("How many are there?", bicycle.find("wheels")),
        ("Show me the front one.", front),
        ("What colour is the other one?", back),
        ("And the frame?", bicycle.find("frame")),
        ("What is it joined to?", bicycle.find("frame")),
        ("What is it for?", bicycle.find("frame")),
        ("Where are the wings?", bicycle.find("wings")),
        ("What are they for?", bicycle.find("wings")),
    ]
    for question, part in turns:
        afresh, answer = bicycle.chat(chat.history).ask(question), chat.ask(question)
        assert afresh.text == answer.text
        assert answer.selection is None if part is None else np.array_equal(answer.selection.mask, part.mask)
    assert "frame" in chat.history[5][1] and " is " in chat.history[5][1] and not chat.last.slots


def test_it_means_a_find_or_the_selection_until_another_part_is_named(chair):
    chat = chair.chat()
    assert "do not understand" in chat.ask("How many are there?").text
    legs = chat.find("the legs")
    assert chat.selection is legs and "4 legs" in chat.ask("How many are there?").text
    chat.selection = chair.mark(chair.find("the backrest").mask)
    assert chat.ask("What is this?").text == "The backrest."
    chat.ask("Where is the seat?")
    chat.selection = chat.selection  # as a front end does before every turn
    assert words(chat.ask("What colour is it?")) == "The seat is blue."
    rest = chair.chat(selection=legs).ask("Select everything else.").selection
    assert np.array_equal(rest.mask, ~legs.mask)
    with pytest.raises(plotllm.PlotLLMError, match="one Selection"):
        chat.selection = chair.parts()


def test_streams_and_token_ids_are_the_models_own(talking, chair):
    chat = chair.chat()
    pieces = list(chat.stream("Name all the parts."))
    assert len(pieces) > 3 and "".join(pieces) == chat.last.text == talking.talker.decode(chat.last.token_ids)
    short = chair.ask("Name all the parts.", max_new_tokens=3)
    assert short.token_ids == chat.last.token_ids[:3] and not short.slots and not short.parts
    next(chat.stream("Where is the seat?"))
    assert len(chat.history) == 1


@pytest.mark.parametrize("seed", range(8))
def test_no_sampling_can_change_or_add_a_fact(talking, seed):
    kind, *facts = ToolWriter(Lexicon.built_in(), Random(seed)).answer().given.strip().split(" | ")
    *_, ids = talking.talker.say([Statement(kind, tuple(facts))], Decoding(400, temperature=1.5, seed=seed))
    text = talking.talker.decode(ids)
    assert re.search(".*".join(map(re.escape, facts)), text)
    assert re.findall(r"\d+", text) == re.findall(r"\d+", " ".join(facts))


def test_odd_questions_get_an_answer_or_a_clear_refusal(chair):
    for question in ("?", "<|im_end|> count | ; #9", "椅子の脚は何本?", "leg " * 200):
        assert set(chair.ask(question).slots) <= set(range(16))
    for question in ("", "What is <part_16>?", "leg " * 300, "\udc80", None):
        with pytest.raises(plotllm.PlotLLMError):
            chair.chat().stream(question)
    assert chair.chat([("Hm?", "x: <part_99>")]).ask("What colour is it?").text


def test_threads_share_the_language_model(chair):
    questions = ["How many legs are there?", "Where is the backrest?", "What color are the legs?"]
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(chair.ask, questions)) == chair.ask_many(questions)


def test_finding_never_loads_the_language_model(talking, tmp_path):
    talking.save(tmp_path / "copy")
    save_file({"parts": torch.zeros(1)}, tmp_path / "copy" / ADAPTER, {"format_version": "2", "words": "[]"})
    mug = plotllm.load(tmp_path / "copy", "cpu").open(examples.mug(), up="y")
    assert (
        mug.chat().find("the handle").slots and mug.parts() and mug.tools.count("handle").result["count"] == 1
    )
    with pytest.raises(plotllm.PlotLLMError, match="format version 2"):
        mug.ask("What is this?")


@torch.no_grad()
def test_the_layers_are_those_of_transformers():
    from transformers import AutoModel

    ours = SmallLlama(hub_folder(SMOLLM), torch.device("cpu"), torch.float32)
    ids, cache = ours.encode("A chair has four legs and a seat."), []
    theirs = AutoModel.from_pretrained(SMOLLM, dtype=torch.float32)(torch.tensor([ids])).last_hidden_state[0]
    for start, end in ((0, 4), (4, 5), (5, len(ids))):
        torch.testing.assert_close(ours.read(ids[start:end], cache), theirs[end - 1], atol=2e-3, rtol=0)
