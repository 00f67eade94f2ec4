"""Our own layers compute what transformers does with the same weights."""

import numpy as np
import pytest
import torch
from transformers import AutoModel, AutoTokenizer

from plotllm.parts.looking import DINO, MINILM, SIGLIP
from plotllm.parts.towers import IMAGENET_DEVIATION, IMAGENET_MEAN

TEXTS = ["the rear wheel", "pommel"]


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield


def picture(size):
    pixels = np.random.default_rng(0).integers(0, 256, (1, size, size, 3), np.uint8)
    return pixels, torch.from_numpy(pixels).permute(0, 3, 1, 2) / 255


def test_siglip(general):
    ours, theirs, (pixels, unit) = general.eyes.towers.siglip, AutoModel.from_pretrained(SIGLIP), picture(224)
    ids = AutoTokenizer.from_pretrained(SIGLIP)(
        TEXTS, padding="max_length", max_length=64, return_tensors="pt"
    )
    expected = theirs(input_ids=ids["input_ids"], pixel_values=2 * unit - 1)
    torch.testing.assert_close(ours.read(TEXTS), expected.text_embeds, atol=1e-4, rtol=0)
    torch.testing.assert_close(
        ours.look(pixels, np.ones((1, 14, 14), bool)).summaries, expected.image_embeds, atol=1e-4, rtol=0
    )


def test_dino(general):
    pixels, unit = picture(252)
    mean, deviation = (torch.tensor(each)[:, None, None] for each in (IMAGENET_MEAN, IMAGENET_DEVIATION))
    expected = AutoModel.from_pretrained(DINO)(pixel_values=(unit - mean) / deviation).last_hidden_state[0]
    tokens = general.eyes.towers.dino.look(pixels, np.ones((1, 18, 18), bool))
    torch.testing.assert_close(tokens.features[tokens.rows.ravel()], expected[1:], atol=2e-3, rtol=0)


def test_minilm(general):
    model, tokenizer = AutoModel.from_pretrained(MINILM), AutoTokenizer.from_pretrained(MINILM)
    means = [model(**tokenizer(text, return_tensors="pt")).last_hidden_state[0].mean(dim=0) for text in TEXTS]
    expected = torch.nn.functional.normalize(torch.stack(means), dim=1)
    torch.testing.assert_close(general.eyes.towers.minilm.read(TEXTS), expected, atol=1e-4, rtol=0)
