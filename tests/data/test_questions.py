import json
import shutil

import numpy as np
import pytest
import trimesh
from hypothesis import given
from hypothesis import strategies as st
from small_data import dialogue, named_scenes, read, write, write_part_shards, write_partverse

import plotllm
from plotllm.data.annotations import read_rows
from plotllm.data.features import open_features, pair
from plotllm.data.part_layout import Overlap
from plotllm.data.shapes import ShapeFolder
from plotllm.files import read_shape
from plotllm.files.names import plain_name


def lines_of(folder):
    return [json.loads(line) for line in next(folder.glob("alignment_k*.jsonl")).read_text().splitlines()]


def test_a_slot_goes_to_the_part_with_the_highest_iou():
    slots = np.repeat([0, 0, 1, 2, 3, 3], [60, 40, 100, 100, 99, 1])
    parts = np.repeat([7, 3, 7, 7, -1, 5], [60, 40, 100, 100, 99, 1])
    found = {each.part: each for each in Overlap.count(slots, parts, 4).assign()}
    assert {part: each.slots for part, each in found.items()} == {3: [0], 5: [], 7: [1, 2]}
    assert (found[3].union_iou, found[3].kept) == (0.4, False)
    assert (found[7].union_iou, found[7].kept) == (200 / 260, True)


@given(seed=st.integers(0, 999))
def test_answers_never_overlap_and_state_their_true_iou(seed):
    rng = np.random.default_rng(seed)
    slots, parts = np.sort(rng.integers(8, size=300)), np.sort(rng.integers(-1, rng.integers(6), size=300))
    found = Overlap.count(slots, parts, 8).assign()
    won = [slot for each in found for slot in each.slots]
    assert len(won) == len(set(won))
    for each in found:
        inside, truth = np.isin(slots, each.slots), parts == each.part
        assert each.union_iou == (inside & truth).sum() / (inside | truth).sum()


@pytest.mark.parametrize(
    ("name", "plain"),
    [
        ("Wheel_backLeft.001_Cube", "wheel back left"),
        ("Cube.003", ""),
        ("Rücken-2", "rücken"),
        ("LEG_l", "leg"),
    ],
)
def test_plain_names(name, plain):
    assert plain_name(name) == plain


@pytest.mark.parametrize("suffix", ["glb", "obj"])
def test_group_names_line_up_with_faces(tmp_path, suffix):
    _, scene = next(named_scenes(1))
    scene.export(tmp_path / f"chair.{suffix}")
    shape = read_shape(tmp_path / f"chair.{suffix}")
    groups, group = shape.groups()
    names = np.array([plain_name(each[0]) if each else "" for each in groups])[group]
    for mesh in scene.dump():
        middle = shape.anchors[names == mesh.metadata["node"]].mean(axis=0)
        np.testing.assert_allclose(middle, mesh.triangles_center.mean(axis=0), atol=1e-4)
    assert np.linalg.norm(shape.anchors[shape.cloud_rows()] - shape.cloud.xyz, axis=1).max() < 0.1


def test_named_meshes_become_questions(plotllm_command, tiny_folder, named_meshes, tmp_path):
    meshes = shutil.copytree(named_meshes, tmp_path / "meshes")
    trimesh.creation.icosphere().export(meshes / "nameless.stl")
    out, base = tmp_path / "qa", write(tmp_path / "base.json", [dialogue("chair0", "Q", "A")] * 17)
    status, printed, _ = plotllm_command(
        "build-qa", meshes, "--model", tiny_folder, "--out", out, "--held-out", 2, "--base", base
    )
    train, c2s, s2c = (read(out / name) for name in ("train_pairs.json", "eval_c2s.json", "eval_s2c.json"))
    held = read(out / "heldout_object_ids.json")
    assert status == 0 and json.loads(printed)["train_rows"] == len(train)
    assert len(held) == 2 and "chair0" not in held and not set(held) & {row["object_id"] for row in train}
    assert len(c2s) == 2 * len(s2c) and {row["object_id"] for row in c2s} == set(held)
    assert "no named part" in read(out / "questions.json")["left_out"]["nameless"]
    assert [len(read(out / f"train_stage2_pv{share}.json")) - 17 for share in (0, 16, 30, 50)] == [
        0,
        3,
        5,
        round(len(train) / 2),
    ]
    best = [row["meta"]["union_iou"] for row in read(out / "train_stage2_pv16.json") if "meta" in row]
    assert best == [max(row["meta"]["union_iou"] for row in train)] * 3

    # The slots of a question are those that a user gets on opening the file.
    opened = plotllm.load(tiny_folder, "cpu").open(meshes / "chair0.glb")
    row = next(row for row in train if row["object_id"] == "chair0")
    question, answer = (turn["value"] for turn in row["conversations"])
    groups, group = opened.shape.groups()
    truth = np.array([f'"The {names[0]}."' in question for names in groups])[group][opened.shape.cloud_rows()]
    chosen = np.isin(opened.cloud_labels, row["meta"]["bcp_group_ids"])
    assert (truth & chosen).sum() / (truth | chosen).sum() == pytest.approx(row["meta"]["union_iou"], abs=0.1)
    assert answer == ",".join(f"<part_{slot}>" for slot in row["meta"]["bcp_group_ids"])
    assert plotllm_command("build-qa", meshes, "--model", tiny_folder, "--out", out)[0] == 2


def test_raw_partverse_is_aligned_and_filtered(plotllm_command, tiny_folder, tmp_path):
    truth = write_partverse(tmp_path, 4)
    shutil.copy(tmp_path / "objaverse_data/mug1_8192.npy", tmp_path / "objaverse_data/chair3_8192.npy")
    command = (
        "build-qa",
        tmp_path / "partverse",
        "--clouds",
        tmp_path / "objaverse_data",
        "--model",
        tiny_folder,
    )
    assert plotllm_command(*command, "--out", tmp_path / "qa", "--held-out", 0)[0] == 0
    assert "from its cloud" in read(tmp_path / "qa/questions.json")["left_out"]["chair3"]
    for line in lines_of(tmp_path / "qa"):
        shares = np.bincount(truth[line["object_id"]])[line["overlap"]["parts"]] / 8192
        np.testing.assert_allclose(np.sum(line["overlap"]["shared"], axis=0) / 1024, shares, atol=0.13)
    chair = next(line for line in lines_of(tmp_path / "qa") if line["object_id"] == "chair0")
    assert np.arcsin(chair["similarity_R"][0][1]) == pytest.approx(0.1, abs=0.04)
    short, long, reverse = read_rows(tmp_path / "qa/train_pairs.json")[:3]
    name = reverse.turns[1].removeprefix("A ")
    assert short.turns[0] == f'Text: "A {name}" Output only matching <part_n> tokens, comma-separated.'
    assert f'"A long {name}"' in long.turns[0] and reverse.turns[0].startswith("Describe region <part_")


def test_part_shards_keep_their_own_split(plotllm_command, tiny_folder, tmp_path):
    shards = write_part_shards(tmp_path / "parts")
    assert (
        plotllm_command("build-qa", shards, "--model", tiny_folder, "--out", tmp_path / "qa", "--k", 9)[0]
        == 0
    )
    assert read(tmp_path / "qa/heldout_object_ids.json") == ["own/airplane5", "own/chair3", "own/mug4"]
    assert {line["k"] for line in lines_of(tmp_path / "qa")} == {9}


def test_our_questions_hold_only_for_their_own_partition(
    plotllm_command, tiny_folder, named_meshes, tmp_path
):
    plotllm_command("build-qa", named_meshes, "--model", tiny_folder, "--out", tmp_path / "qa")
    plotllm_command(
        "prepare", named_meshes, "--model", tiny_folder, "--out", tmp_path / "turned", "--up", "x"
    )
    rows, featuriser = (
        read_rows(tmp_path / "qa/train_pairs.json"),
        plotllm.load(tiny_folder, "cpu").network.featuriser,
    )
    own, turned, shapes = (
        open_features(path, featuriser)
        for path in (tmp_path / "qa/features", tmp_path / "turned", named_meshes)
    )
    assert set(pair(rows, [turned, own], 6)) == {own} and set(pair(rows, [shapes], 6)) == {shapes}
    with pytest.raises(plotllm.PlotLLMError, match=f"{len(rows)} rows cite slots of another partition"):
        pair(rows, [turned], 6)


def test_partverse_qa_holds_only_for_the_released_packs(plotllm_command, checkpoint, cases, tmp_path):
    plotllm_command(
        "prepare", cases / "clouds", "--model", checkpoint("full"), "--out", tmp_path / "ours", "--packs"
    )
    row = dialogue("chair", "Where?", "<part_1>", kind="partverse_caption2slots", meta={"bcp_k": 16})
    rows = read_rows(write(tmp_path / "rows.json", [row]))
    featuriser = plotllm.load(checkpoint("full"), "cpu").network.featuriser
    released, *others = (
        open_features(path, featuriser) for path in (cases / "packs", tmp_path / "ours", cases / "clouds")
    )
    assert pair(rows, [*others, released], 16) == [released]
    for sources, k in ((others, 16), ([released], 8)):
        with pytest.raises(plotllm.PlotLLMError, match="another partition"):
            pair(rows, sources, k)


def test_grin_rows_lose_their_markup(tmp_path):
    row = dialogue("", "Describe.", "An oak <P> seat </p>[seg] and <p>a <p>leg</p>[SEG]</p>.", id="0c_1f3__4")
    del row["object_id"]
    (parsed,) = read_rows(write(tmp_path / "valid_embodied.json", [row]))
    assert (parsed.object_id, parsed.turns) == ("0c_1f3_4", ("Describe.", "An oak seat and a leg."))


def test_every_malformed_row_is_listed(tmp_path):
    rows = [dialogue("a", "Q", "A"), dialogue("b", "Q"), {"object_id": "c"}, dialogue("d", "Q", 4), 7]
    with pytest.raises(
        plotllm.PlotLLMError, match=r"4 malformed rows: row 1: turns.*row 2 has no.*row 3.*row 4"
    ):
        read_rows(write(tmp_path / "rows.json", rows))


def test_each_shape_is_read_once_and_a_resumed_build_is_the_same(
    plotllm_command, tiny_folder, named_meshes, tmp_path, monkeypatch
):
    reads, plain_read = [], ShapeFolder.read
    monkeypatch.setattr(ShapeFolder, "read", lambda self, name: reads.append(name) or plain_read(self, name))
    command = "build-qa", named_meshes, "--model", tiny_folder, "--out"
    assert plotllm_command(*command, tmp_path / "fresh")[0] == 0
    assert sorted(reads) == sorted(ShapeFolder(named_meshes).ids)
    shutil.copytree(tmp_path / "fresh/features", tmp_path / "resumed/features")
    assert plotllm_command(*command, tmp_path / "resumed")[0] == 0
    for file in (tmp_path / "fresh").glob("*.json*"):
        assert file.read_text() == (tmp_path / "resumed" / file.name).read_text()
