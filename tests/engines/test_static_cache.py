"""The static cache gives what the growing one gives: step by step on a CPU, and as graphs on a GPU."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import zip_longest

import pytest
import torch
from miniature import DEVICES, FAMILIES, blob, tiny_model

from plotllm import PlotLLMError
from plotllm.engines import static_cache

QUESTIONS = ["What?", "What is <part_3> for, and why is it there?", "What?", "Où est-ce?"]


@pytest.fixture(params=DEVICES)
def compare(request, monkeypatch):
    """compare(job) checks that job(model) does not depend on the kind of cache."""

    def run(job, family="llama"):
        model, results = tiny_model(family, pointer_width=8), []
        model.network.to(request.param)
        for choice in (False, True):
            monkeypatch.setattr(static_cache, "suits", lambda *_, choice=choice: choice)
            results.append(job(model))
        assert results[0] == results[1]

    return run


def ids(answers):
    return [each.token_ids for each in answers]


@pytest.mark.parametrize("family", FAMILIES)
def test_every_family(compare, family):
    compare(lambda model: ids(model.open(blob()).ask_many(QUESTIONS, 12)), family)


def test_answers_that_outgrow_the_cache_and_prompts_that_outgrow_the_graphs(compare):
    def job(model):
        opened = model.open(blob())
        long = opened.ask("x" * 140, 40)
        many = opened.ask_many([f"Question {i}?" for i in range(40)], 6, temperature=1)
        return ids([long, *many, *opened.ask_many(["Same?"] * 30, 3), opened.ask("What?", 5)])

    compare(job)


def test_streams_about_different_objects_take_turns_in_one_thread(compare):
    def job(model):
        chats = [model.open(blob(seed)).chat() for seed in range(3)]
        next(abandoned := chats[0].stream("Dropped?"))
        for question in QUESTIONS[:2]:
            list(zip_longest(*(chat.stream(question, 10) for chat in chats)))
        abandoned.close()
        return [(chat.history, chat.last.token_ids) for chat in chats]

    compare(job)


def test_threads_share_a_model(compare):
    def job(model):
        with ThreadPoolExecutor(4) as pool:
            return ids(pool.map(lambda i: model.open(blob(i)).ask(QUESTIONS[i % 4] * (i + 1), 10), range(6)))

    compare(job)


def test_an_overflow_does_not_spoil_the_next_answer(compare):
    def job(model):
        broken = model.open(blob(1))
        broken.respondent.prefix.layers[0][1].fill_(torch.nan)
        with pytest.raises(PlotLLMError, match="not finite"):
            broken.ask("A long question, which leaves much behind?", 3)
        return ids([model.open(blob()).ask("What?", 5)])

    compare(job)


@pytest.mark.parametrize("device", DEVICES)
def test_only_a_frozen_model_on_a_gpu_gets_graphs(device):
    model = tiny_model()
    network = model.network.to(device)
    prefix = model.open(blob()).respondent.prefix
    network.requires_grad_(True)
    assert not isinstance(model.engine.reader(prefix), static_cache.StaticReader)
    network.requires_grad_(False)
    reader = model.engine.reader(prefix)
    assert isinstance(reader, static_cache.StaticReader) == (device == "cuda")


@pytest.mark.parametrize("works", [True, False])
def test_a_large_model_compiles_one_layer_for_all_or_does_without(compare, monkeypatch, capsys, works):
    compiled = []

    def backend(graph, _):
        compiled.append(graph)
        assert works, "no compiler"
        return graph

    torch.compiler.reset()
    monkeypatch.setattr(static_cache, "is_large", lambda _: True)
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=backend))
    compare(lambda model: ids([model.open(blob()).ask("What?", 12)]))
    assert len(compiled) == 1 and ("without torch.compile" in capsys.readouterr().err) != works
