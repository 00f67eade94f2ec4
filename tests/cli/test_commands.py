import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
import trimesh
from files.made import glb_json
from miniature import blob
from PIL import Image
from processes import kill_when

import plotllm
from plotllm.examples import write_example


@pytest.fixture
def plotllm_command(plotllm_command):
    """These commands are the same for every model, and the bundled one is the quickest."""
    return lambda *words, **options: plotllm_command(
        *words, *([] if "--model" in words else ["--model", "bundled"]), **options
    )


@pytest.fixture(scope="module")
def chair(tmp_path_factory):
    return write_example("chair", tmp_path_factory.mktemp("example"))


@pytest.fixture(scope="module")
def opened(chair):
    return plotllm.load("bundled").open(chair)


def node_names(path):
    return {node["name"] for node in glb_json(path)["nodes"] if "mesh" in node}


def rows_of(text):
    return [json.loads(line) for line in text.splitlines()]


def test_help_imports_no_torch():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "plotllm", "--help"], capture_output=True, text=True
    )
    assert done.returncode == 0 and "describe" in done.stdout
    assert not {"torch", "numpy"} & {line.split("|")[-1].strip() for line in done.stderr.splitlines()}


def test_ask_says_what_answered_and_what_it_assumed(plotllm_command, chair, opened):
    status, out, err = plotllm_command("ask", chair, "What is <part_3>?")
    assert (status, out) == (0, opened.ask("What is <part_3>?").text + "\n")
    assert "model: bundled" in err and "assuming +Y is up" in err
    status, out, err = plotllm_command("describe", chair, "--parts", "4, <part_1>", "--json", "--up", "+Y")
    assert json.loads(out)["text"] == opened.describe([1, 4]) and json.loads(out)["model"] == "bundled"
    assert "assuming" not in err


def test_find_saves_every_format(plotllm_command, chair, opened, tmp_path):
    outs = [
        word for suffix in ("png", "glb", "ply", "json") for word in ("--out", tmp_path / f"back.{suffix}")
    ]
    status, out, _ = plotllm_command("find", chair, "the backrest", "--json", *outs)
    expected = opened.find("the backrest")
    assert status == 0 and json.loads(out)["slots"] == expected.slots
    assert (
        json.loads((tmp_path / "back.json").read_text())["parts"][0]["indices"]
        == np.flatnonzero(expected.mask).tolist()
    )
    assert node_names(tmp_path / "back.glb") == {"the backrest", "rest"}
    assert len(trimesh.load(tmp_path / "back.ply", process=False).faces) == len(opened.labels)
    assert len(Image.open(tmp_path / "back.png").getcolors(1 << 24)) > 100


def test_find_takes_several_phrases(plotllm_command, chair, opened, tmp_path):
    status, out, _ = plotllm_command(
        "find", chair, "seat", "legs", "wing", "--out", tmp_path / "x.glb", "--separate"
    )
    assert status == 0 and [line.split(":")[0] for line in out.splitlines()] == ["seat", "legs", "wing"]
    assert "wing: not found" in out
    assert sorted(file.name for file in tmp_path.glob("[!.]*")) == ["x-legs.glb", "x-seat.glb", "x.glb"]


def test_regions_cover_the_object(plotllm_command, chair, opened, tmp_path):
    status, out, _ = plotllm_command("regions", chair, "--json", "--out", tmp_path / "regions.glb")
    assert [region["count"] for region in json.loads(out)["regions"]] == np.bincount(opened.labels).tolist()
    assert status == 0 and node_names(tmp_path / "regions.glb") == {f"part_{slot}" for slot in range(16)}


def test_chat_keeps_its_history_until_told(plotllm_command, chair, opened):
    chat, questions = opened.chat(), ["Where is the seat?", "What is it for?"]
    expected = [chat.ask(question).text for question in questions] + [opened.ask(questions[1]).text]
    typed = f"{questions[0]}\n\n{questions[1]}\n/new\n{questions[1]}\n/quit\nUnheard?\n"
    assert plotllm_command("chat", chair, stdin=typed)[1].splitlines() == expected
    assert [
        row["text"] for row in rows_of(plotllm_command("chat", chair, "--json", stdin=typed)[1])
    ] == expected


def test_a_released_checkpoint_answers_about_a_pack(plotllm_command, checkpoint, cases, tmp_path):
    case = json.loads((cases / "variants/grouping_only.json").read_text())["prompts"]["caption"]
    options = (
        "--model",
        checkpoint("grouping_only"),
        "--group-patches",
        "--max-new-tokens",
        16,
        "--device",
        "cpu",
    )
    status, out, _ = plotllm_command(
        "describe", cases / "packs/chair.pack.npz", *options, "--out", tmp_path / "x.png"
    )
    assert (status, out) == (0, case["greedy_text"] + "\n")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["ask", "absent.glb", "What?"], "absent.glb: no such file"),
        (["ask", "CHAIR", "What is <part_16>?"], "no <part_16>"),
        (["ask", "CHAIR", "What?", "--up", "w"], "up must be"),
        (["ask", "CHAIR", "What?", "--model", "./nowhere"], "no model folder"),
        (["describe", "CHAIR", "--parts", "one"], "slot numbers"),
        (["find", "CHAIR"], "files first"),
        (["find", "the leg", "CHAIR"], "files first"),
        (["find", "CHAIR", "leg", "--out", "x.gif"], ".png"),
        (["find", "CHAIR", "CHAIR", "leg", "--out", "x.png"], ".jsonl"),
        (["regions", "CHAIR", "--out", "CHAIR"], "input"),
    ],
)
def test_a_mistake_exits_with_2_and_one_message(plotllm_command, chair, arguments, message):
    before = chair.read_bytes()
    status, out, err = plotllm_command(*(chair if word == "CHAIR" else word for word in arguments))
    assert (status, out, err.count("error:")) == (2, "", 1) and message in err.splitlines()[-1]
    assert chair.read_bytes() == before


@pytest.fixture
def library(tmp_path):
    folder = tmp_path / "library"
    (folder / "sub").mkdir(parents=True)
    for number, name in enumerate(["a.npy", "sub/b.NPY", "sub/c.npy"]):
        with (folder / name).open("wb") as file:
            np.save(file, blob(number))
    (folder / "README.txt").write_text("not a shape")
    return folder


def test_a_folder_gives_json_lines_and_carries_on_past_a_bad_file(plotllm_command, library, tiny_folder):
    (library / "bad.glb").write_text("<html>")
    status, out, err = plotllm_command("find", library, "a", "b", "--model", tiny_folder)
    rows = rows_of(out)
    assert [os.path.relpath(row["file"], library) for row in rows] == [
        "a.npy",
        "bad.glb",
        "sub/b.NPY",
        "sub/c.npy",
    ]
    assert status == 1 and "HTML" in rows[1]["error"] and "bad.glb" in err
    assert rows[0]["results"][1]["slots"] == plotllm.load(tiny_folder).open(blob(0)).find("b").slots


def test_a_batch_resumes_and_never_mixes_results(plotllm_command, library, tiny_folder, tmp_path):
    for number in range(60):
        shutil.copy(library / "a.npy", library / f"copy{number}.npy")
    out = tmp_path / "results.jsonl"
    command = "describe", library, "--model", tiny_folder, "--max-new-tokens", 8
    kill_when(lambda: out.exists() and out.read_bytes().count(b"\n") > 2, *command, "--out", out)
    out.write_bytes(out.read_bytes()[:-20])
    np.save(library / "a.npy", blob(7))
    status, _, err = plotllm_command(*command, "--out", out)
    assert status == 0 and "63 of 63" in err and "earlier" in err
    assert sorted(out.read_text().splitlines()) == sorted(plotllm_command(*command)[1].splitlines())

    for content in (out.read_text(), "my notes", '{"file": "mine"}\n'):
        out.write_text(content)
        assert plotllm_command(*command, "--parts", 1, "--out", out)[0] == 2 and out.read_text() == content


def test_instances_and_doubt(plotllm_command, chair, tmp_path):
    status, out, err = plotllm_command("find", chair, "legs", "wings", "--instances")
    assert [line.split(":")[0] for line in out.splitlines()] == [
        "legs 1",
        "legs 2",
        "legs 3",
        "legs 4",
        "wings",
    ]
    assert status == 0 and "not sure" not in err
    trimesh.creation.torus(1, 0.3).export(tmp_path / "ring.stl")
    status, out, err = plotllm_command("find", tmp_path / "ring.stl", "the handle", "--json")
    assert status == 0 and json.loads(out)["unsure"] and "3D-PLOT-LLM-7B" in err
