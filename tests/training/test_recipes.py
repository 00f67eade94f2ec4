"""Every committed recipe runs, at miniature size, on data in the public layouts."""

import shutil

import pytest
import torch
from safetensors.torch import load_file
from small_data import dialogue, write

import plotllm
from plotllm.data.packs import read_pack
from plotllm.training.recipe_files import built_in_names, read_chain
from plotllm.training.run import train

# The released variant that each recipe must produce.
SAME = [
    "pointllm",
    "grouping_only",
    "markers_only",
    "vocab_only",
    "vocab_only_stage1",
    "no_msr",
    "stats_only",
]
SAME += ["adjacency_only", "vocab_refine", "both_refine", "k8", "stage1"]
VARIANTS = {name: name for name in SAME} | {"pointllm_grin": "pointllm"}
PAPER = [
    name
    for name in built_in_names()
    if not name.startswith(("bundled", "finetune", "masks", "general", "teach", "talk"))
]


@pytest.fixture(scope="module")
def data(shared, cases, tmp_path_factory):
    root = tmp_path_factory.mktemp("data")
    for folder, names in (("objaverse_data", ["a", "b"]), ("compat_data", ["0c_1f3_4"])):
        (root / folder).mkdir()
        for name, cloud in zip(names, sorted(shared.glob("data/objaverse/*.npy")), strict=False):
            shutil.copyfile(cloud, root / folder / f"{name}_8192.npy")
    shutil.copytree(cases / "packs", root / "PartVerse-QA/packs_k16")
    corrupt = dialogue("6760e543e1d645d5aaacd3803bcae524", "What?", "Noise.")
    write(
        root / "anno_data/PointLLM_brief_description_660K_filtered.json",
        [dialogue("a", "What?", "A toy."), corrupt],
    )
    base = [dialogue("b", "What?", "A toy.", "Whose?", "Mine.", kind="multi_round")]
    write(root / "anno_data/PointLLM_complex_instruction_70K.json", base)
    grin = dialogue("0c_1f3_4", "Describe.", "An oak seat.", kind="compat_papgd_train")
    write(root / "anno/compat_grin_train.json", [grin])
    eight = {"bcp_k": 8, "partition": read_pack(cases / "packs/chair.pack.npz", 8).regions.fingerprint}
    for folder, meta in (("PartVerse-QA", {"bcp_k": 16}), ("PartVerse-QA-k8", eight)):
        c2s = dialogue("chair", "Where?", "<part_1>,<part_4>", kind="partverse_caption2slots", meta=meta)
        s2c = dialogue("chair", "Describe <part_1>.", "A leg.", kind="partverse_slots2caption", meta=meta)
        files = {"train_pairs": [c2s, s2c], "eval_c2s": [c2s], "eval_s2c": [s2c]}
        for name, rows in (
            files | {f"train_stage2_pv{share}": [*base, c2s] for share in (16, 30, 50, 75)}
        ).items():
            write(root / folder / f"{name}.json", rows)
    return root


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    yield folder
    shutil.rmtree(folder)


def train_small(name, checkpoint, data, runs):
    chain = read_chain(name)
    start = checkpoint("init" if chain[0].recipe.start.endswith("init") else "pointllm")
    changes = [f"{link.name}:{change}" for link in chain for change in ("epochs=2", "validations=1")]
    return train(name, data, runs, [*changes, f"{chain[0].name}:start={start}"], "cpu")


@pytest.mark.parametrize("name", [name for name in PAPER if name in VARIANTS or not name.endswith("_stage1")])
def test_paper_recipes(name, checkpoint, data, runs):
    variant = VARIANTS.get(name, "full")
    released = plotllm.load(checkpoint(variant), "cpu", group_patches=variant == "grouping_only")
    assert plotllm.load(train_small(name, checkpoint, data, runs), "cpu").config == released.config


def test_every_stage_1_recipe_is_reached_above():
    assert {link.name for name in PAPER if not name.endswith("_stage1") for link in read_chain(name)} == set(
        PAPER
    )


def test_the_stages_train_what_the_release_trains(checkpoint, make_checkpoint, data, runs):
    second = load_file(train_small("stage2", checkpoint, data, runs) / "model.safetensors")
    first, init = load_file(runs / "stage1/model/model.safetensors"), make_checkpoint.make_state("init")
    for name in ("model.embed_tokens.weight", "lm_head.weight", "model.layers.1.mlp.up_proj.weight"):
        assert torch.equal(first[f"llm.{name}"][: len(init[name])], init[name])
    moved = (
        first["llm.model.embed_tokens.weight"][32000:] - init["model.embed_tokens.weight"].mean(dim=0)
    ).abs()
    assert (moved.amax(dim=1) > 1e-4).tolist() == [False, True, True]  # <point_start> and <point_end>
    assert first["block.markers"].any() and len(second["llm.lm_head.weight"]) == 32019
    assert torch.equal(second["block.projector.0.weight"], first["block.projector.0.weight"].bfloat16())
    name = "llm.model.layers.1.mlp.up_proj.weight"
    assert not torch.equal(second[name], first[name].bfloat16())


def test_four_bit_fine_tuning_exports_to_the_released_layout(
    plotllm_command, checkpoint, cases, data, tmp_path
):
    changes = [f"start={checkpoint('full')}", "data.features=['packs_k16']", "validations=1"]
    folder = train("finetune_7b", data / "PartVerse-QA", tmp_path, changes, "cpu")
    assert plotllm_command("export", folder, "--out", tmp_path / "released")[0] == 0
    assert plotllm.load(tmp_path / "released").fingerprint() == plotllm.load(folder).fingerprint()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("epoks = 3", "epoks: unknown key"),
        ("optimiser.rat = 1", "optimiser.rat: unknown key"),
        ("model.marker = true", "marker: unknown key"),
        ("language = 'most'", "language"),
        ("start = 'recipe:mine'", "starts from itself"),
        ("start = 'recipe:stage0'", "no recipe 'stage0'"),
        ("= 3", "cannot read the recipe"),
        ("", "data is missing"),
    ],
)
def test_mistakes_in_a_recipe_are_named(plotllm_command, tmp_path, text, message):
    (tmp_path / "mine.toml").write_text(f"extends = 'stage2'\n{text}")
    status, _, err = plotllm_command("train", tmp_path / "mine.toml", "--out", tmp_path / "runs")
    assert status == 2 and message in err and not (tmp_path / "runs").exists()
