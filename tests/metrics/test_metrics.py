import json
import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from miniature import byte_vocabulary
from tokenizers import Tokenizer
from transformers import PreTrainedTokenizerFast, RobertaConfig, RobertaModel

from plotllm import PlotLLMError
from plotllm.data.part_layout import Overlap
from plotllm.metrics.captions import CaptionScorer, named_parts, rouge, same_words, word_f1
from plotllm.metrics.overlap import exact_match, jaccard, mask_iou, oracle_slots, slot_tokens, union_iou


@pytest.fixture(scope="module")
def reference(reference_folder):
    return json.loads((reference_folder / "metric_cases.json").read_text())


def test_slot_scores_equal_the_reference(reference):
    for case in reference["slots"]:
        pair = slot_tokens(case["prediction"]), slot_tokens(case["gold"])
        found = {"jaccard": jaccard(*pair), "exact_match": exact_match(*pair)}
        assert found == pytest.approx(case["expected"]), case["name"]


def test_caption_scores_equal_the_reference(reference):
    cases, tolerance = reference["captions"], reference["absolute_tolerance"]
    texts = [case["prediction"] for case in cases], [case["reference"] for case in cases]
    found = CaptionScorer()(*texts)
    found |= {"word_f1": list(map(word_f1, *texts)), "exact_norm_match": list(map(same_words, *texts))}
    for number, case in enumerate(cases):
        for metric, expected in case["expected"].items():
            # Where the release stops with an error, we score 0.
            close = pytest.approx(float(expected or 0), abs=tolerance.get(metric, tolerance["other"]))
            assert float(found[metric][number]) == close, (case["name"], metric)


@given(st.text(" .ab\n", max_size=12), st.text(" .ab\n", max_size=12))
def test_any_text_gets_a_score_in_range(prediction, reference):
    scores = CaptionScorer(["bleu", "rouge", "meteor"])([prediction], [reference])
    assert len(scores) == 8 and all(0 <= value <= 100 for [value] in scores.values())


def test_rouge_takes_a_very_long_sentence():
    limit = sys.getrecursionlimit()
    assert rouge("chair " + "word " * 5000, "chair")["rouge-l"] == pytest.approx(200 / 3)
    assert sys.getrecursionlimit() == limit


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("The legs of a table.", {"leg"}),
        ("The door frame of the door.", {"door frame"}),
        ("A Door and its frame", {"door", "frame"}),
        ("The jaw of pliers.", set()),
        ("An elegant doorway.", set()),
    ],
)
def test_named_parts(text, named):
    assert named_parts(text, ["leg", "door", "frame", "door frame", "table", "pliers"]) == named


@given(st.integers(0, 999), st.sets(st.integers(0, 6)), st.sets(st.integers(0, 4), min_size=1))
def test_counts_give_what_masks_of_points_give(seed, predicted, gold):
    rng = np.random.default_rng(seed)
    slots = np.arange(40) % 5
    parts = np.append(rng.integers(-1, 2, 39), 1)
    overlap = Overlap.count(slots, parts, 5)
    counts, column = (overlap.shared, overlap.slot_sizes), overlap.parts.tolist().index(1)
    chosen, wanted = np.isin(slots, list(predicted)), np.isin(slots, list(gold))
    assert (
        mask_iou(predicted, column, *counts) == (chosen & (parts == 1)).sum() / (chosen | (parts == 1)).sum()
    )
    assert union_iou(predicted, gold, overlap.slot_sizes) == (chosen & wanted).sum() / (chosen | wanted).sum()
    votes = [((parts[slots == k] == 1).sum(), (parts[slots == k] == 0).sum()) for k in range(5)]
    assert oracle_slots(column, *counts) == [
        k for k, (own, other) in enumerate(votes) if own > other and own >= 4
    ]


def write_roberta(folder, pooler):
    pieces = Tokenizer.from_buffer(byte_vocabulary().data)
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=pieces, pad_token="</s>")
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    torch.manual_seed(0)
    config = RobertaConfig(
        vocab_size=len(tokenizer), max_position_embeddings=514, initializer_range=0.5, **sizes
    )
    model = RobertaModel(config, add_pooling_layer=pooler).eval()
    model.save_pretrained(folder), tokenizer.save_pretrained(folder)
    return lambda text: model(**tokenizer(text, return_tensors="pt")).pooler_output[0].detach()


def test_simcse_is_the_cosine_of_pooler_outputs_and_truncates(tmp_path):
    pooled = write_roberta(tmp_path, pooler=True)
    found = CaptionScorer(["simcse"], simcse=str(tmp_path))(["a red chair", "", "x" * 900], ["a lamp"] * 3)
    cosines = [
        torch.cosine_similarity(pooled(text), pooled("a lamp"), 0)
        for text in ("a red chair", "##", "x" * 512)
    ]
    assert found == {"simcse_similarity": pytest.approx([100 * each.item() for each in cosines], abs=1e-3)}


def test_a_missing_or_unfit_model_is_an_error_with_its_fix(tmp_path):
    write_roberta(tmp_path, pooler=False)
    with pytest.raises(PlotLLMError, match=r"(?s)pooler.*--simcse-model"):
        CaptionScorer(["simcse"], simcse=str(tmp_path))
    with pytest.raises(PlotLLMError, match="--sbert-model"):
        CaptionScorer(["sbert"], sbert=str(tmp_path / "absent"))
    with pytest.raises(PlotLLMError, match="among bleu"):
        CaptionScorer(["blue"])


def test_missing_wordnet_is_an_error_with_its_fix():
    # In a process of its own, since NLTK keeps WordNet once it has loaded it.
    code = (
        "import nltk; nltk.data.path.clear(); from plotllm.metrics.captions import meteor; meteor('a', 'b')"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "PlotLLMError: METEOR needs WordNet" in done.stderr and "scripts/wordnet.py" in done.stderr
