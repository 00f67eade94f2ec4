"""Every variant of the paper against the outputs of the authors' code."""

import json

import numpy as np
import pytest
import torch
from miniature import VARIANTS

import plotllm
from plotllm.data.packs import read_pack
from plotllm.model.backbone import hidden_states
from plotllm.model.checkpoints.released_layout import stored_name
from plotllm.model.featuriser import PointBatch
from plotllm.model.sharing import Dialogue, Packed
from plotllm.model.tokenizer import Markup


@pytest.fixture(scope="module", params=VARIANTS)
def variant(request, weights, cases):
    name = request.param
    model = plotllm.load(weights(name), "cpu", "float32", group_patches=name == "grouping_only")
    return model, json.loads((cases / f"variants/{name}.json").read_text(encoding="utf-8"))


def expand(ids):
    return [i for entry in ids for i in ([entry[0]] * entry[1] if isinstance(entry, list) else [entry])]


def turns_of(case):
    return [case["turns"][0].removeprefix("<point>\n"), *case["turns"][1:]]


def pack(cases, name, network):
    return read_pack(cases / f"packs/{name}.pack.npz", network.config.k)


def test_point_block(variant, cases):
    model, expected = variant
    network = model.network
    block = network.point_block(PointBatch.of([pack(cases, expected["block_object"], network)], "cpu"))[0]
    stored = np.load(cases / f"variants/{expected['variant']}.block.npz")
    assert len(block) == expected["block_length"]
    np.testing.assert_allclose(block[stored["rows"]], stored["block"], atol=1e-4)


def after_prefix(case, network):
    """Return the reference's own tokens and labels, so that the numbers are checked without a tokenizer."""
    ids = expand(case["input_ids"])
    start = ids.index(network.text.tokenizer.added["<point_end>"]) + 1
    labelled = {i for span in case.get("label_spans", []) for i in range(*span)}
    return ids[:start], Dialogue(ids[start:], [i in labelled for i in range(start, len(ids))])


def test_token_ids_and_labels(variant, shared):
    model, expected = variant
    text = model.network.text
    for case in [*expected["prompts"].values(), *expected["training"].values()]:
        (prefix, wanted), ours = after_prefix(case, model.network), text.dialogue(turns_of(case))
        assert (text.prefix(512), ours.ids) == (prefix, wanted.ids)
        assert "label_spans" not in case or ours.labelled == wanted.labelled


def test_logits(variant, cases):
    model, expected = variant
    network = model.network
    for case in expected["prompts"].values():
        prefix_ids, prompt = after_prefix(case, network)
        points = PointBatch.of([pack(cases, case["object"], network)], "cpu")
        packed = Packed.of(prefix_ids, [[prompt]], "cpu")
        hidden = hidden_states(network.llm, network.embed(packed.ids, points), packed.layout, None)
        logits = network.logits(hidden[0, -1:], None)
        np.testing.assert_allclose(logits[0, case["top_ids"]], case["top_logits"], atol=1e-3)


def test_greedy_answers(variant, cases, shared):
    model, expected = variant
    for case in expected["prompts"].values():
        *earlier, question = turns_of(case)
        chat = model.open(cases / f"packs/{case['object']}.pack.npz").chat(
            [tuple(earlier)] if earlier else []
        )
        answer = chat.ask(question, max_new_tokens=16)
        assert (answer.token_ids, answer.text) == (case["greedy_ids"], case["greedy_text"])


def freeze_text_embeddings(network):
    """In Stage 1 the reference detaches the text's embeddings, apart from the two around the point block."""
    around = torch.tensor([network.text.tokenizer.added[token] for token in ("<point_start>", "<point_end>")])

    def detach(_, inputs, output):
        in_block = inputs[0].shape[1] == network.config.k
        return (
            output
            if in_block
            else torch.where(torch.isin(inputs[0], around)[..., None], output, output.detach())
        )

    return network.llm.get_input_embeddings().register_forward_hook(detach)


def test_losses_and_gradients(variant, cases, request):
    model, expected = variant
    network, batch = model.network, expected["training_batch"]
    examples = [expected["training"][name] for name in batch["examples"]]
    prefixes, dialogues = zip(*(after_prefix(example, network) for example in examples), strict=True)
    packed = Packed.of(prefixes[0], [[each] for each in dialogues], "cpu")
    if "embedding_rows_with_gradient" in batch:
        request.addfinalizer(freeze_text_embeddings(network).remove)
    network.requires_grad_(True)
    losses = network(
        packed, PointBatch.of([pack(cases, each["object"], network) for each in examples], "cpu")
    )
    losses.mean().backward()
    network.requires_grad_(False)

    each_loss = losses.detach().split(packed.labelled.sum(dim=1).tolist())
    for example, loss in zip(examples, each_loss, strict=True):
        assert loss.mean().item() == pytest.approx(example["loss"], abs=1e-4)
    assert losses.mean().item() == pytest.approx(batch["loss"], abs=1e-4)
    gradients = {stored_name(name, network.config): each.grad for name, each in network.named_parameters()}
    for name, norm in batch["grad_norms"].items():
        assert gradients[name].norm().item() == pytest.approx(norm, rel=1e-3), name


@pytest.mark.parametrize("name", ["chair", "lamp"])
def test_encoder_reproduces_the_packs(weights, cases, name):
    model = plotllm.load(weights("pointllm"), "cpu")
    expected = json.loads((cases / "objects.json").read_text())[name]
    opened = model.open(np.load(cases / expected["cloud"]), first_center=expected["fps_start"])
    stored = read_pack(cases / expected["pack"], 16)
    np.testing.assert_allclose(opened.respondent.encoding.centers, stored.centers, atol=1e-6)
    np.testing.assert_allclose(opened.respondent.encoding.features, stored.features, atol=1e-4)
    assert stored.regions.labels.tolist() == expected["region_of_patch"]
    assert stored.regions.adjacency.tolist() == expected["region_adjacency"]
    np.testing.assert_allclose(stored.regions.stats, expected["region_stats"], atol=1e-6)


def test_tokenizer_cases(checkpoint, cases):
    tokenizer = plotllm.load(checkpoint("full"), "cpu").network.text.tokenizer
    expected = json.loads((cases / "tokenizer_cases.json").read_text(encoding="utf-8"))
    for case in expected["encode"]:
        assert tokenizer.encode(Markup("<s>" + case["text"])) == case["ids"], case["text"]
    for case in expected["decode"]:
        assert tokenizer.decode(case["ids"]) == case["text"]
