"""The trained part of the views finder: from the cells and some names to a score for each pair.

What it knows of a name is mostly how well SigLIP says that each cell matches it, which is why it works
for words that it was never trained on. It learns which cells belong together, and how names compete.
"""

from dataclasses import dataclass, fields, replace
from typing import NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from plotllm.settings import Settings

WORDS, LOOKS, MEANINGS = 768, 384, 384  # the widths of SigLIP, DINOv2 and MiniLM
MEASURES, PAIRS, PRIORS, RELATIONS = 65, 17, 7, 4
MATCHES = 8  # learnt comparisons of a cell with a name
CLAIMS = 4  # what a name tells the others about each cell
NEVER = -1e4


class HeadConfig(Settings):
    cell_width: int = 96
    name_width: int = 48
    cell_layers: int = 2
    name_layers: int = 3
    heads: int = 4
    dropout: float = 0.3  # of the pretrained features


@dataclass(frozen=True, eq=False)
class Sight:
    """All that the head is told about an object. Every tensor has a row for each cell."""

    measures: Tensor
    xyz: Tensor
    rgb: Tensor
    normals: Tensor
    groups: Tensor
    areas: Tensor
    paths: Tensor  # (C, C)
    words: Tensor  # SigLIP's features, comparable with text
    looks: Tensor  # DINOv2's

    def to(self, device: torch.device | str, dtype: torch.dtype = torch.float32) -> Self:
        tensors = {each.name: getattr(self, each.name) for each in fields(self)}
        moved = {
            name: each.to(device, dtype if each.is_floating_point() else None)
            for name, each in tensors.items()
        }
        return replace(self, **moved)

    def take(self, rows: Tensor, weights: Tensor) -> Self:
        """Keep some cells, each standing for `weights` times its own area."""
        taken = {each.name: getattr(self, each.name)[rows] for each in fields(self)}
        areas = F.normalize(taken["areas"] * weights[rows], p=1, dim=0)
        return replace(self, **taken | {"paths": taken["paths"][:, rows], "areas": areas})

    def pairs(self) -> Tensor:
        """Return (C, C, PAIRS): the ways in which two cells can be alike."""
        same = [(each[:, None] == each).float() for each in self.groups.T]
        centred = self.xyz - self.areas @ self.xyz
        apart, hues, mirrored = (torch.cdist(each, each) for each in (centred, self.rgb, _folded(centred)))
        looks, words = (F.normalize(each - self.areas @ each, dim=1) for each in (self.looks, self.words))
        alike, colour = looks @ looks.T, torch.exp(-25 * hues)
        closeness = [
            torch.exp(-scale * each) for each, scale in ((apart, 3), (self.paths, 2), (self.paths, 9))
        ]
        level = torch.exp(-8 * (centred[:, None, 2] - centred[:, 2]).abs())
        parallel = (self.normals @ self.normals.T).abs()
        others = [colour, torch.exp(-5 * hues), colour * same[0], alike, alike.relu() ** 3, words @ words.T]
        return torch.stack([*same, *closeness, *others, level, parallel, torch.exp(-8 * mirrored)], dim=-1)


class Names(NamedTuple):
    words: Tensor  # (T, WORDS) SigLIP's reading of each
    meanings: Tensor  # (T, MEANINGS) MiniLM's
    priors: Tensor  # (T, PRIORS) what the lexicon expects of it on this kind of object
    rivals: Tensor  # bool (T, T): the names that each must be told apart from


class Grouping(NamedTuple):
    """What the head makes of the cells, whatever is asked."""

    cells: Tensor  # (C, cell_width)
    attention: Tensor  # (heads, C, C)
    together: Tensor  # (C, C) the log odds that two cells are of one part
    areas: Tensor
    words: Tensor  # centred
    keys: Tensor  # (C, MATCHES, ·)
    usual: Tensor  # (C, 3) how each cell matches part names in general: mean, spread and soft maximum


class Verdict(NamedTuple):
    logits: Tensor  # (layers, T, C); the last layer's count
    presence: Tensor  # (T,) the log odds that the object has such a part
    quality: Tensor  # (T,) the logit of the IoU to expect if it has


class Head(nn.Module):
    centres: Tensor  # the mean cell and the mean name, in SigLIP's space
    bank: Tensor  # some part names, centred

    def __init__(self, config: HeadConfig, bank_size: int = 256) -> None:
        super().__init__()
        self.config, cell, name, heads = config, config.cell_width, config.name_width, config.heads
        self.register_buffer("centres", torch.zeros(2, WORDS))
        self.register_buffer("bank", torch.zeros(bank_size, WORDS))
        self.shape_in, self.image_in = _mlp(MEASURES + 3, cell, cell), nn.Linear(WORDS + LOOKS, cell)
        self.pairs_in = _mlp(PAIRS, 16, 2 * heads + 1)
        self.cell_layers = nn.ModuleList(_CellLayer(cell, heads) for _ in range(config.cell_layers))
        self.cell_out = nn.Sequential(
            nn.LayerNorm(cell), nn.Linear(cell, 3 * 16 * heads + 16 * MATCHES + name)
        )
        self.name_in = nn.Linear(WORDS + MEANINGS, 64)
        self.name_out = nn.Sequential(nn.GELU(), nn.Linear(64, 16 * MATCHES + name))
        self.image_keys = nn.Linear(WORDS + LOOKS, 16 * MATCHES, bias=False)
        self.priors_in, self.matches_in = nn.Linear(PRIORS + 3, name), nn.Linear(MATCHES + 4, name)
        self.relations_in = _mlp(RELATIONS + PRIORS, 16, CLAIMS + 2)
        self.name_layers = nn.ModuleList(_NameLayer(name, heads) for _ in range(config.name_layers))
        self.score = nn.Sequential(nn.LayerNorm(name), nn.Linear(name, 1))
        self.judge = _mlp(3 * name + PRIORS + 8, 64, 2)

    def group(self, sight: Sight) -> Grouping:
        heads, words = self.config.heads, sight.words - self.centres[0]
        matches = words @ self.bank.T * 100
        usual = torch.stack([matches.mean(1), matches.std(1), matches.logsumexp(1)], dim=1)
        image = self._blurred(torch.cat([words * 30, sight.looks / 2], dim=1), whole=(1, 1))
        x = self.shape_in(torch.cat([sight.measures, usual / 4], dim=1)) + self.image_in(image) / 2
        biases = self.pairs_in(sight.pairs()).permute(2, 0, 1) * 3
        sizes = sight.areas.log() / 2  # small parts must still be heard
        for layer in self.cell_layers:
            x = layer(x, biases[:heads] + sizes)
        sections = [16 * heads] * 3 + [16 * MATCHES, self.config.name_width]
        queries, keys, kin, matching, cells = self.cell_out(x).split(sections, dim=1)
        together = biases[-1] + 2 - torch.cdist(kin, kin).square() / 16
        logits = _split(queries, heads) @ _split(keys, heads).mT / 4 + biases[heads:-1] + sizes
        # The first two heads keep to what seems to be the same part.
        logits = (
            logits + F.logsigmoid(together) * (torch.arange(heads, device=x.device) < 2)[:, None, None] * 2
        )
        matching = (matching + self.image_keys(image)).unflatten(1, (MATCHES, -1))
        return Grouping(cells, logits.softmax(dim=-1), together, sight.areas, words, matching, usual)

    def forward(self, grouping: Grouping, names: Names) -> Verdict:
        areas, words = grouping.areas, names.words - self.centres[1]
        match = words @ grouping.words.T * 100
        mean = match @ areas
        spread = ((match - mean[:, None]).square() @ areas).sqrt() + 0.05
        overall = torch.stack([mean, spread, match.amax(1)], dim=1) / 3
        usual, scatter, best = grouping.usual.T
        given = [
            match / 3,
            (match - mean[:, None]) / spread[:, None],
            (match - usual) / scatter,
            (match - best) / 4,
        ]

        text = self._blurred(torch.cat([words * 35, names.meanings * 20], dim=1), whole=(len(words), 1))
        queries, own = self.name_out(self.name_in(text)).split([16 * MATCHES, self.config.name_width], dim=1)
        learnt = torch.einsum("tmd,cmd->tcm", queries.unflatten(1, (MATCHES, -1)), grouping.keys) / 4
        x = self.matches_in(torch.cat([torch.stack(given, dim=-1), learnt], dim=-1)) * 2 + grouping.cells / 2
        x = x + (own / 2 + self.priors_in(torch.cat([names.priors, overall], dim=1)))[:, None]

        unit = F.normalize(words, dim=1)
        alike = torch.stack([unit @ unit.T, names.meanings @ names.meanings.T], dim=-1)
        relations = torch.cat([alike, alike.relu() ** 6, names.priors.expand(len(words), -1, -1)], dim=-1)
        relations = (self.relations_in(relations) * 3).masked_fill(~names.rivals[..., None], NEVER)
        logits = []
        for layer in self.name_layers:
            x = layer(x, grouping, relations)
            logits.append(self.score(x)[..., 0] * 2)

        inside = logits[-1].detach().sigmoid() * areas + 1e-9
        share, x = inside.sum(1, keepdim=True), F.layer_norm(x, x.shape[-1:])
        within = [
            (inside * each).sum(1, keepdim=True) / share for each in (*given, logits[-1].detach().sigmoid())
        ]
        pooled = [torch.einsum("tc,tcw->tw", inside / share, x), areas @ x, x.amax(1)]
        facts = [*pooled, names.priors, overall[:, 1:], share.log() / 3, *within]
        presence, quality = self.judge(torch.cat(facts, dim=1)).T
        return Verdict(torch.stack(logits), presence, quality)

    def _blurred(self, features: Tensor, whole: tuple[int, int]) -> Tensor:
        """Drop single features, and sometimes all of them, so that the head cannot just memorise its data."""
        if not self.training:
            return features
        rate = self.config.dropout
        return F.dropout(features, rate) * (torch.rand(whole, device=features.device) > rate)


class _CellLayer(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads, self.norm, self.project = heads, nn.LayerNorm(width), nn.Linear(width, 3 * width)
        self.out, self.mlp = (
            nn.Linear(width, width),
            nn.Sequential(nn.LayerNorm(width), _mlp(width, 2 * width, width)),
        )

    def forward(self, x: Tensor, bias: Tensor) -> Tensor:
        queries, keys, values = (
            _split(each, self.heads) for each in self.project(self.norm(x)).chunk(3, dim=1)
        )
        mixed = torch.baddbmm(bias, queries, keys.mT, alpha=keys.shape[-1] ** -0.5).softmax(dim=-1) @ values
        x = x + self.out(mixed.transpose(0, 1).flatten(1))
        return x + self.mlp(x)


class _NameLayer(nn.Module):
    """Each name at each cell hears from that name at like cells, and from its rivals at that cell."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads, self.norm = heads, nn.LayerNorm(width)
        self.project, self.overall = nn.Linear(width, width + 16 + CLAIMS), nn.Linear(2 * width, 2 * width)
        self.hidden, self.out = nn.Linear(2 * width + 16 + CLAIMS, 2 * width), nn.Linear(2 * width, width)

    def forward(self, x: Tensor, grouping: Grouping, relations: Tensor) -> Tensor:
        count, cells, width = x.shape
        normed = self.norm(x)
        values, told, claims = self.project(normed).split([width, 16, CLAIMS], dim=-1)
        values = (
            values.reshape(count, cells, self.heads, -1).permute(2, 1, 0, 3).reshape(self.heads, cells, -1)
        )
        near = (grouping.attention @ values).view(self.heads, cells, count, -1).permute(2, 1, 0, 3).flatten(2)

        # The strongest rival claim, as a soft maximum; and what the rivals that are most related say.
        strengths = (claims * 3).clamp(-15, 15).exp()
        strongest = torch.einsum("tuk,uck->tck", relations[..., :CLAIMS].clamp(max=15).exp(), strengths)
        contest = (strengths.log() - (strongest + 1e-2).log()) / 4
        listening = F.pad(relations[..., CLAIMS:], (0, 0, 0, 1)).softmax(dim=1)[:, :-1]
        heard = torch.einsum("tuh,uchd->tchd", listening, told.unflatten(-1, (2, -1))).flatten(2)

        overall = self.overall(torch.cat([grouping.areas @ normed, normed.amax(1)], dim=1))
        return x + self.out(
            F.gelu(self.hidden(torch.cat([normed, near, heard, contest], -1)) + overall[:, None])
        )


def _mlp(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, hidden), nn.GELU(), nn.Linear(hidden, outputs))


def _split(x: Tensor, heads: int) -> Tensor:
    return x.unflatten(1, (heads, -1)).transpose(0, 1)


def _folded(centred: Tensor) -> Tensor:
    """Return places at which mirror images, and copies around the up axis, coincide."""
    return torch.stack([centred[:, :2].norm(dim=1), centred[:, 2]], dim=1)
