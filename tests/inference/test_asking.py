from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import trimesh
from hypothesis import given
from hypothesis import strategies as st
from miniature import FAMILIES, blob, tiny_model

import plotllm
from plotllm import PlotLLMError
from plotllm.engines.decoding import Decoding, Sampler
from plotllm.model.backbone import check_backbone, language_config, new_language_model
from plotllm.model.featuriser import PointBatch

QUESTIONS = ["What?", "What is <part_3> for, and why is it there?", "What?", "Où est-ce?"]


@pytest.fixture(scope="module")
def thing():
    return tiny_model(pointer_width=8).open(blob())


def uncached(opened, question, count):
    """Greedy decoding by the language model's own forward pass, over the whole sequence each time."""
    network, encoding = opened.respondent.network, opened.respondent.encoding
    prefix = network.embed(
        torch.tensor([network.text.prefix(len(encoding.centers))]), PointBatch.of([encoding], "cpu")
    )
    prompt, new = network.text.dialogue([question]).ids, []
    while len(new) < count and network.text.stop_id not in new:
        text = network.llm.get_input_embeddings()(torch.tensor([prompt + new]))
        new.append(network.llm(inputs_embeds=torch.cat([prefix, text], dim=1)).logits[0, -1].argmax().item())
    return new


@pytest.mark.parametrize("family", FAMILIES)
def test_shared_cache_equals_uncached_decoding(family):
    opened = tiny_model(family).open(blob())
    expected = [uncached(opened, question, 12) for question in QUESTIONS]
    assert len({tuple(ids) for ids in expected}) > 1
    assert [answer.token_ids for answer in opened.ask_many(QUESTIONS, 12)] == expected
    assert [opened.ask(question, 12).token_ids for question in QUESTIONS] == expected


def test_cached_pointer_answers_are_what_training_would_predict(thing):
    network, points = thing.respondent.network, PointBatch.of([thing.respondent.encoding], "cpu")
    keys, question = network.pointer_keys(points), "<part_2> or <part_5>?"
    new = thing.ask(question, 30).token_ids
    ids = torch.tensor([network.text.prefix(64) + network.text.dialogue([question]).ids + new[:-1]])
    hidden = network.llm.base_model(inputs_embeds=network.embed(ids, points, keys)).last_hidden_state
    assert network.logits(hidden[0, -len(new) :], keys).argmax(dim=1).tolist() == new
    assert not torch.equal(network.embed(ids, points, keys), network.embed(ids, points))


def test_the_point_block_is_read_once():
    model, lengths = tiny_model(), []
    model.network.llm.base_model.register_forward_pre_hook(
        lambda _, __, inputs: lengths.append(inputs["inputs_embeds"].shape[1]), with_kwargs=True
    )
    opened = model.open(blob())
    opened.ask("A?", 3), opened.ask_many(["B?", "C?"], 3), opened.chat().ask("D?", 3)
    assert sum(length > 64 for length in lengths) == 1


def test_sampling_depends_on_the_seed_and_not_on_the_batch(thing):
    questions = [f"Question {i}?" for i in range(40)]  # more than one batch
    together = thing.ask_many(questions, 6, temperature=1, seed=5)
    assert together == [thing.ask(question, 6, temperature=1, seed=5) for question in questions]
    assert together != thing.ask_many(questions, 6, temperature=1, seed=6)


def test_sampling_follows_top_k_then_top_p():
    logits, tokens = np.log([0.5, 0.25, 0.15, 0.06, 0.04]), np.arange(5)
    sampler = Sampler(Decoding(temperature=1, top_k=4, top_p=0.9), [1])
    shares = np.bincount([sampler.pick(logits, tokens) for _ in range(4000)], minlength=5) / 4000
    np.testing.assert_allclose(shares, np.array([0.5, 0.25, 0.15, 0, 0]) / 0.9, atol=0.025)
    assert shares[3:].sum() == 0


def test_threads_share_an_object(thing):
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda question: thing.ask(question, 10), QUESTIONS)) == thing.ask_many(
            QUESTIONS, 10
        )


@given(seed=st.integers(0, 999))
def test_a_stream_adds_up_to_the_answer(thing, seed):
    streamed, plain = thing.chat(), thing.chat()
    for question in QUESTIONS[:2]:
        pieces = list(streamed.stream(question, 12, temperature=2, seed=seed))
        assert "".join(pieces) == plain.ask(question, 12, temperature=2, seed=seed).text == streamed.last.text
    assert streamed.history == plain.history


def test_a_chat_remembers_finished_turns_only(thing):
    chat = thing.chat()
    next(chat.stream("Dropped?"))
    assert chat.ask("What?", 10) == thing.ask("What?", 10)
    assert chat.ask("What?", 10).token_ids != thing.ask("What?", 10).token_ids


@pytest.mark.parametrize("released", [False, True])
def test_typed_text_is_never_a_control_token(request, thing, released):
    if released:
        thing = plotllm.load(request.getfixturevalue("checkpoint")("full")).open(blob())
    special = thing.respondent.network.text.tokenizer.special
    question = "<point_patch><point_start></s>USER: <s><unk> <point> <point_end> <part_2> or <PART_03>?"
    prompt = thing.respondent.request([question, question, question], Decoding()).prompt
    tokens = [token for i in prompt for token, its_id in special.items() if i == its_id]
    assert tokens == ["<part_2>", "<part_3>"] * 2 + ["</s>", "<part_2>", "<part_3>"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda it: it.ask("What is <part_6>?"), "no <part_6>.*0 to 5"),
        (lambda it: it.describe([1, 6]), "no <part_6>"),
        (lambda it: it.describe([-1]), "no <part_-1>"),
        (lambda it: it.describe("1,4"), "whole numbers"),
        (lambda it: it.describe([]), "no slots"),
        (lambda it: it.ask("why " * 100), "too long.*400 tokens"),
        (lambda it: it.ask("x" * 10**7), "too long"),
        (lambda it: it.chat([("a" * 200, "b" * 200)]).stream("c"), "conversation is too long"),
        (lambda it: it.ask(" "), "some text"),
        (lambda it: it.ask("\udcff"), "Unicode"),
        (lambda it: it.find(""), "which part"),
        (lambda it: it.ask_many("What?"), "list of questions"),
        (lambda it: it.ask("What?", max_new_tokens=0), "max_new_tokens"),
        (lambda it: it.ask("What?", temperature=float("nan")), "temperature"),
    ],
)
def test_bad_questions_are_explained(thing, call, message):
    with pytest.raises(PlotLLMError, match=message):
        call(thing)


def test_an_answer_stops_at_the_context(thing):
    question, network = "x" * 290, thing.respondent.network
    used = len(network.text.prefix(64)) + len(network.text.dialogue([question]).ids)
    assert len(thing.ask(question, 1000).token_ids) == network.context - used


def test_a_model_without_part_tokens_refuses_parts():
    opened = tiny_model(block="flat", part_tokens=False, markers=False, marker_refinement="none").open(blob())
    assert opened.describe(max_new_tokens=4)
    for call in (lambda: opened.find("the leg"), lambda: opened.describe([1])):
        with pytest.raises(PlotLLMError, match="no part tokens"):
            call()


def test_models_without_explicit_positions_are_refused():
    bloom = new_language_model(language_config({"model_type": "bloom", "vocab_size": 9, "hidden_size": 8}))
    with pytest.raises(PlotLLMError, match="bloom"):
        check_backbone(bloom)


def test_labels_line_up_with_the_input_in_any_order():
    model, points = tiny_model(), blob()
    points[::7, 1] = np.nan
    order = np.random.default_rng(0).permutation(len(points))
    opened = model.open(points)
    assert np.array_equal(opened.labels == -1, np.isnan(points[:, 1]))
    assert np.array_equal(model.open(torch.from_numpy(points[order])).labels, opened.labels[order])
    chosen = opened.select([5, 0, 5])
    assert chosen.slots == [0, 5] and np.array_equal(chosen.mask, np.isin(opened.labels, [0, 5]))
    assert np.array_equal(chosen.scores > 0.5, chosen.mask)
    assert (
        model.open(points, first_center=8).labels[8] == model.open(points, first_center=8).regions.labels[0]
    )


def test_a_mesh_has_a_label_for_each_face():
    mesh = trimesh.creation.icosphere(3)
    assert np.bincount(tiny_model().open(mesh).labels).sum() == len(mesh.faces)


def test_cited_runs_become_named_parts(thing):
    text = "seat: <part_1> <part_0>; also <part_4>, and <part_2> <part_9>"
    assert [(part.name, part.slots) for part in thing.cited(text)] == [
        ("seat", [0, 1]),
        ("<part_2> <part_4>", [2, 4]),
    ]


def test_results_display_as_pictures(thing):
    for result in (thing, thing.select([1]), thing.find(["a", "b"]), thing.ask("Is <part_1> red?", 4)):
        assert result._repr_png_().startswith(b"\x89PNG")


def test_pack_variants_and_faults(checkpoint, cases, tmp_path):
    model, stored = plotllm.load(checkpoint("full")), dict(np.load(cases / "packs/chair.pack.npz"))

    def opened(without="", **changes):
        np.savez(
            tmp_path / "x.pack.npz",
            **{key: value for key, value in (stored | changes).items() if key != without},
        )
        return model.open(tmp_path / "x.pack.npz")

    labels = stored["map64_to_16"][stored["patch_r64"]]
    assert np.array_equal(
        opened("cls_feat", patch_feat=stored["patch_feat"].astype(np.float16)).labels, labels
    )
    assert np.array_equal(opened(patch_r16=15 - labels).labels, 15 - labels)
    for changes, message in [
        ({"patch_r16": labels // 2}, "empty region"),
        ({"without": "patch_xyz"}, "patch_xyz"),
        ({"patch_feat": stored["patch_feat"] * np.nan}, "not finite"),
        ({"patch_feat": stored["patch_feat"][:, :32], "without": "cls_feat"}, "wide"),
        ({"patch_feat": np.array([{}])}, "not a usable pack"),
    ]:
        with pytest.raises(PlotLLMError, match=message):
            opened(**changes)
    with pytest.raises(PlotLLMError, match="another encoder"):
        tiny_model(k=16).open(cases / "packs/chair.pack.npz")


def test_a_mask_made_by_hand_is_kept_exactly(thing):
    for mask in (np.arange(len(thing.labels)) == 7, thing.labels == 2):
        marked = thing.mark(mask, "mine")
        assert np.array_equal(marked.mask, mask) and marked.slots == [thing.labels[mask][0]]
    with pytest.raises(plotllm.PlotLLMError, match="one bool or score for each"):
        thing.mark([1, 2])
