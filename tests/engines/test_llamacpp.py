"""llama.cpp says what torch says, and what the authors' code says."""

import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from itertools import zip_longest

import pytest
import torch
from miniature import FAMILIES, VARIANTS, blob, tiny_model
from safetensors.torch import load_file, save_file

import plotllm
from plotllm import PlotLLMError
from plotllm.examples import write_example

pytest.importorskip("llama_cpp", reason="needs the llamacpp extra")

QUESTIONS = ["What?", "What is <part_3> for, and why is it there?", "What?", "Où est-ce?"]


@pytest.fixture
def compare(tiny_folder):
    """compare(job) checks that job(model) does not depend on the engine."""

    def run(job, folder=tiny_folder):
        ours, torchs = (job(plotllm.load(folder, "cpu", engine=each)) for each in ("llamacpp", "torch"))
        assert ours == torchs

    return run


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("PLOTLLM_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def ids(answers):
    return [each.token_ids for each in answers]


def change_weights(folder, change):
    state = {name: value.clone() for name, value in load_file(folder / "model.safetensors").items()}
    change(state)
    save_file(state, folder / "model.safetensors")


@pytest.mark.parametrize("variant", VARIANTS)
def test_greedy_answers_equal_the_reference(checkpoint, cases, variant):
    grouping = variant == "grouping_only"
    model = plotllm.load(checkpoint(variant), "cpu", engine="llamacpp", group_patches=grouping)
    expected = json.loads((cases / f"variants/{variant}.json").read_text(encoding="utf-8"))
    for case in expected["prompts"].values():
        *earlier, question = [turn.removeprefix("<point>\n") for turn in case["turns"]]
        opened = model.open(cases / f"packs/{case['object']}.pack.npz")
        answer = opened.chat([tuple(earlier)] if earlier else []).ask(question, max_new_tokens=16)
        assert (answer.token_ids, answer.text) == (case["greedy_ids"], case["greedy_text"])


def test_many_answers_that_outgrow_a_pass_a_batch_and_the_cache(compare):
    def job(model):
        opened = model.open(blob())
        many = opened.ask_many([f"Question {i}?" for i in range(40)], 20)
        return ids([*many, *opened.ask_many(QUESTIONS, 12, temperature=1, seed=3)])

    compare(job)


def test_biases_and_a_tied_table(compare, tmp_path):
    tiny_model("qwen2").save(tmp_path)
    change_weights(tmp_path, lambda state: [state[name].normal_() for name in state if "_proj.bias" in name])
    compare(lambda model: ids(model.open(blob()).ask_many(QUESTIONS, 12)), tmp_path)


def test_a_chat_goes_on_and_rewinds(compare):
    def job(model):
        chat, answers = model.open(blob()).chat(), []
        for kept, length in [(0, 8), (1, 1), (2, 8), (1, 8), (0, 8), (0, 8)]:
            del chat.history[kept:]
            answers.append(chat.ask(f"What is <part_{length % 6}>?", length))
        return ids(answers)

    compare(job)


def test_streams_take_turns_and_threads_share_a_model(compare):
    def job(model):
        objects = [model.open(blob(seed)) for seed in range(3)]
        chats = [each.chat() for each in objects]
        next(chats[0].stream("Dropped?"))
        pieces = [list(zip_longest(*(chat.stream(each, 10) for chat in chats))) for each in QUESTIONS[:2]]
        with ThreadPoolExecutor(4) as pool:
            return pieces, ids(pool.map(lambda i: objects[i % 2].ask(QUESTIONS[i], 10), range(4)))

    compare(job)


def test_the_mask_head_reads_phrases(compare, tmp_path):
    chair, phrases = write_example("chair", tmp_path), ["the thing you lean on", "what it stands on"]
    compare(lambda model: [each.slots for each in model.open(chair).find(phrases)], "bundled")


@pytest.mark.parametrize(
    ("option", "error"),
    [
        ({"dtype": "float16"}, 0.005),
        ({"dtype": "bfloat16"}, 0.03),
        ({"quantize": "int8"}, 0.05),
        ({"quantize": "int4"}, 0.5),
    ],
)
def test_each_precision_is_close_to_float32(tiny_folder, option, error):
    models = plotllm.load(tiny_folder, "cpu"), plotllm.load(tiny_folder, "cpu", engine="llamacpp", **option)
    exact, rounded = (each.open(blob()).respondent.hidden_states(QUESTIONS)[0] for each in models)
    assert error / 30 < (rounded - exact).norm() / exact.norm() < error


def test_four_bits_spare_the_weights_of_large_inputs(tmp_path, cache, monkeypatch):
    def states(**options):
        return plotllm.load("bundled", "cpu", **options).open(blob()).respondent.hidden_states(QUESTIONS)[0]

    exact, spared = states(), states(quantize="int4")
    monkeypatch.setenv("PLOTLLM_CACHE", str(tmp_path / "another"))
    monkeypatch.setattr("plotllm.engines.gguf_export._importance", lambda *_: {})
    assert (spared - exact).norm() < 0.9 * (states(quantize="int4") - exact).norm()


def test_it_is_converted_once_and_again_when_the_model_or_the_file_changes(tiny_folder, tmp_path, cache):
    folder = shutil.copytree(tiny_folder, tmp_path / "model")

    def load():
        fingerprint = plotllm.load(folder, "cpu", quantize="int4").fingerprint()
        (file,) = cache.rglob("*.gguf")
        return fingerprint, file, file.stat().st_mtime_ns

    first, file, written = load()
    assert load() == (first, file, written)
    os.truncate(file, file.stat().st_size // 2)
    assert load()[0] == first != plotllm.load(folder, "cpu", quantize="int4", engine="torch").fingerprint()
    change_weights(folder, lambda state: state["llm.model.layers.1.mlp.up_proj.weight"].neg_())
    assert load()[0] != first


def test_loading_needs_no_cache(compare, cache, capsys):
    cache.write_text("a file is in the way")
    compare(lambda model: model.open(blob()).ask("What?", 4).token_ids)
    assert "not kept" in capsys.readouterr().err


def test_damaged_weights_are_not_converted(tiny_folder, tmp_path, cache):
    folder = shutil.copytree(tiny_folder, tmp_path / "model")
    change_weights(folder, lambda state: state["llm.lm_head.weight"][3, 4].fill_(torch.nan))
    with pytest.raises(PlotLLMError, match=r"lm_head\.weight has values that are not finite"):
        plotllm.load(folder, engine="llamacpp", quantize="int4")
    assert not [file for file in cache.rglob("*") if file.is_file()]


@pytest.mark.parametrize("family", sorted(FAMILIES.keys() - {"llama", "qwen2"}))
def test_other_language_models_stay_in_torch(family, tmp_path):
    tiny_model(family).save(tmp_path)
    assert plotllm.load(tmp_path, quantize="int8").engine.name == "torch"
    with pytest.raises(PlotLLMError, match=r"llama\.cpp cannot run.*Use engine torch"):
        plotllm.load(tmp_path, engine="llamacpp")


def test_saving_is_left_to_torch(tiny_folder, tmp_path):
    with pytest.raises(PlotLLMError, match="engine torch"):
        plotllm.load(tiny_folder, engine="llamacpp").save(tmp_path / "saved")


def test_a_command_names_the_engine_and_llamacpp_prints_nothing(tmp_path, capfd, monkeypatch):
    chair = write_example("chair", tmp_path)
    arguments = ["describe", str(chair), "--model", "bundled", "--engine", "llamacpp", "--quantize", "int4"]
    monkeypatch.setattr("sys.argv", ["plotllm", *arguments])
    with pytest.raises(SystemExit, match="0"):
        plotllm.cli.main()
    out, err = capfd.readouterr()
    assert "chair" in out and "int4, llama.cpp" in err and "llama_" not in err
