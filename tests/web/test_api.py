import io
import json
import signal
import sys
import zipfile

import numpy as np
import pytest
import trimesh
from files.made import zipped
from web.conftest import running
from web.sites import cloud, eventually, magenta_png, square


@pytest.fixture(scope="module")
def path(site, chair_file):
    return site.open({"chair.glb": chair_file.read_bytes()})


def test_an_upload_has_the_librarys_regions(site, path, chair):
    info = site.get(path).json()
    assert (info["file"], info["up"], info["unit"], info["notices"]) == ("chair.glb", "y", "faces", [])
    assert info["regions"] == chair.to_dict()["regions"]


def test_answers_are_the_librarys(site, path, chair):
    found = chair.find("the backrest")
    expected = {"name": found.name, "slots": found.slots, "text": found.text, "fine": True, "unsure": False}
    expected |= {"meaning": "backrest", "confidence": found.confidence}
    assert site.post(f"{path}/find", json={"text": "the backrest"}).json() == expected | found.measures()
    assert site.post(f"{path}/describe", json={"slots": [4, 1]}).json()["text"] == chair.describe([1, 4])
    assert site.post(f"{path}/describe", json={}).json()["text"] == chair.describe()
    assert site.post(f"{path}/parts").json() == [
        {"name": each.name, "slots": each.slots, "fine": True} for each in chair.parts()
    ]

    options, history = {"temperature": 3, "seed": 7, "max_new_tokens": 9}, [("What is this?", "A chair.")]
    answer = site.post(
        f"{path}/ask", json={"question": "And <part_2>?", "history": history, **options}
    ).json()
    expected = chair.chat(history).ask("And <part_2>?", **options)
    assert (answer["text"], answer["slots"]) == (expected.text, expected.slots)


def test_a_question_can_be_about_a_selection(site, path):
    selection = site.post(f"{path}/parts").json()[0]
    answer = site.post(f"{path}/ask", json={"question": "What is it for?", "selection": selection}).json()
    assert selection["name"] in answer["text"] and answer["tools"] == []


def test_a_stream_adds_up_to_the_answer(site, path):
    asking = {"question": "Name all the parts."}
    lines = site.post(f"{path}/ask", json=asking | {"stream": True}).text.splitlines()
    *pieces, answer = map(json.loads, lines)
    assert len(pieces) > 1
    assert "".join(each["piece"] for each in pieces) == answer["text"]
    assert answer == site.post(f"{path}/ask", json=asking).json()


def test_an_export_has_the_fine_mask_and_its_instances(site, path, chair):
    found, legs = site.post(f"{path}/find", json={"text": "the legs"}).json(), chair.find("the legs")
    body = {"format": "json", "parts": [{key: found[key] for key in ("name", "slots", "fine")}]}
    for instances, expected in ((False, [legs]), (True, legs.instances)):
        parts = site.post(f"{path}/export", json=body | {"instances": instances}).json()["parts"]
        assert [part["indices"] for part in parts] == [
            np.flatnonzero(each.mask).tolist() for each in expected
        ]


def test_a_piece_is_measured_extended_and_exported(site, path, chair):
    foot = [0.21, 0.15, 0.21]
    leg = site.post(f"{path}/measure", json={"at": foot}).json()
    assert leg["indices"] == np.flatnonzero(chair.piece_at(foot).mask).tolist()
    assert leg["size"] == pytest.approx([0.432, 0.042, 0.042], abs=0.005)
    legs = site.post(f"{path}/similar", json={"indices": leg["indices"], "name": "legs"}).json()
    assert [each["area"] for each in legs["instances"]] == pytest.approx([leg["area"]] * 4, rel=0.01)

    body = {"parts": [{"at": foot, "similar": True, "name": "legs"}], "rest": False}
    saved = site.post(f"{path}/export", json=body).content
    assert trimesh.load(io.BytesIO(saved), "glb").area == pytest.approx(legs["area"], rel=0.001)
    again = site.post(f"{site.open({'legs.glb': saved})}/export", json={"format": "json"}).json()
    assert [part["name"] for part in again["parts"]] == ["legs"]
    archive = site.post(f"{path}/export", json=body | {"format": "stl", "instances": True, "separate": True})
    assert len(zipfile.ZipFile(io.BytesIO(archive.content)).namelist()) == 5


def test_an_export_can_be_turned_upright(site):
    path = site.open({"post.stl": trimesh.creation.box((1, 2, 5)).export(file_type="stl")}, up="z")
    saved = site.post(f"{path}/export", json={"parts": [{"slots": [0]}], "upright": True}).content
    assert trimesh.load(io.BytesIO(saved), "glb").extents == pytest.approx([1, 5, 2])


def test_a_pack_names_no_server_path(site, chair_file, tmp_path, plotllm_command):
    plotllm_command("prepare", chair_file.parent, "--model=bundled", "--out", tmp_path, "--packs")
    path = site.open({"chair.pack.npz": next(tmp_path.rglob("*.pack.npz")).read_bytes()})
    saved = site.post(f"{path}/export", json={"format": "json", "parts": [{"slots": [0]}]}).json()
    assert site.get(path).json()["file"] == saved["info"]["file"] == "chair.pack.npz"


def test_exports_hold_the_parts_and_no_server_path(site, path, chair):
    def export(kind, **body):
        content = site.post(f"{path}/export", json={"format": kind, **body}).raise_for_status().content
        assert str(site.scratch).encode() not in content
        return content

    parts, mask = [{"name": "../back", "slots": [1, 4]}], chair.select([1, 4]).mask
    assert json.loads(export("json", parts=parts))["parts"][0]["indices"] == np.flatnonzero(mask).tolist()
    scene = trimesh.load(io.BytesIO(export("glb", parts=parts)), "glb")
    area = sum(mesh.area for name, mesh in scene.geometry.items() if "back" in name)
    assert area == pytest.approx(chair.shape.welded.areas[mask].sum(), rel=0.05)
    assert len(trimesh.load(io.BytesIO(export("ply", parts=parts)), "ply").faces) == len(mask)
    assert [part["name"] for part in json.loads(export("json"))["parts"]] == [
        each.name for each in chair.parts()
    ]


def test_the_up_axis_can_be_given_and_corrected(site, model):
    points = np.load(io.BytesIO(cloud()))
    path = site.open({"blob.npy": cloud()}, up="-x")
    assert site.get(path).json()["regions"] == model.open(points, up="-x").to_dict()["regions"]
    site.patch(path, json={"up": "y"}).raise_for_status()
    assert site.get(path).json()["regions"] == model.open(points, up="y").to_dict()["regions"]


def test_deleting_frees_the_files_and_the_memory(site):
    before = site.status()["memory_used_mb"]
    path = site.open({"brief.npy": cloud()})
    assert "brief.npy" in site.stored() and site.status()["memory_used_mb"] > before
    assert site.delete(path).status_code == 204
    assert "brief.npy" not in site.stored() and site.status()["memory_used_mb"] <= before
    assert site.get(path).status_code == 404


def test_side_files_come_only_from_the_same_upload(site, tmp_path):
    whole = site.open(square() | {"maps/paint.png": magenta_png()})
    assert site.get(whole).json()["notices"] == []
    assert magenta_png() in site.post(f"{whole}/export", json={"parts": []}).content

    (private := tmp_path / "private.png").write_bytes(magenta_png())
    theirs = next(site.scratch.glob("plotllm-*/*/*/paint.png"))
    for reference in (private, theirs, f"../../{theirs.parents[1].name}/upload/paint.png"):
        path = site.open(square(reference))
        (notice,) = site.get(path).json()["notices"]
        assert notice.startswith("square.obj: texture") and "missing" in notice
        assert magenta_png() not in site.post(f"{path}/export", json={"parts": []}).content


def test_archives_and_names_with_unicode_spaces(site, slow_site):
    name = "Scan 9.41\u202fAM\u3000a.zip"
    path = site.open({name: zipped(square() | {"maps/paint.png": magenta_png()})})
    assert site.get(path).json()["file"] == name
    assert magenta_png() in site.post(f"{path}/export", json={"parts": []}).content
    response = slow_site.upload({"big.zip": zipped({"a.stl": bytes(2_000_000)})})
    assert response.status_code == 413 and "unpacks to 2 MB" in response.json()["detail"]


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGHUP")
def test_a_closed_terminal_leaves_no_uploads(tmp_path, tiny_folder):
    with running(tmp_path, "--model", tiny_folder) as site:
        site.open({"a.npy": cloud()})
        site.server.process.send_signal(signal.SIGHUP)
        eventually(lambda: not list(site.scratch.glob("plotllm-*")))
        assert site.stored() == set()


@pytest.mark.parametrize("name", ["../../moved.npy", "/any/where/moved.npy", "..\\..\\moved.npy"])
def test_a_file_name_is_not_a_path(site, name):
    path = site.open({name: cloud()})
    assert site.get(path).json()["file"] == "moved.npy"
    assert (
        list(site.scratch.rglob("*moved.npy")) == list(site.scratch.glob("plotllm-*/tmp*/*/moved.npy")) != []
    )
    site.delete(path)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"bad.glb": b"not a model"}, "bad.glb: "),
        ({"bad.ply": b""}, "bad.ply: is empty"),
        ({"bad.blend": b"x"}, "convert it"),
        ({"bad.pack.npz": b"x"}, "bad.pack.npz"),
        ({"bad.png": b"x", "bad.mtl": b"x"}, "holds no 3D file"),
        ({"bad.obj": b"x", "bad2.stl": b"x"}, "several 3D files (bad.obj, bad2.stl)"),
        ({"a/bad.obj": b"x", "b/BAD.obj": b"x"}, "same name"),
        ({"..": b"x"}, "not a usable file name"),
        ({"bad" * 100 + ".obj": b"x"}, "not a usable file name"),
        ({f"bad{number}.png": b"x" for number in range(101)}, "100"),
        ({}, "files: Field required"),
    ],
)
def test_a_bad_upload_gets_one_message_and_is_not_kept(site, files, message):
    response = site.upload(files)
    assert response.is_client_error and message in response.json()["detail"]
    assert str(site.scratch) not in response.text
    assert not [name for name in site.stored() if name.startswith("bad")]


@pytest.mark.parametrize(
    ("route", "body", "message"),
    [
        ("ask", '{"question": "  "}', "some text"),
        ("ask", '{"question": "What is <part_99>?", "stream": true}', "no <part_99>"),
        ("ask", json.dumps({"question": "a" * 2001}), "at most 2000"),
        ("ask", json.dumps({"question": "a", "history": [["a b " * 9999, "c"]]}), "too long"),
        ("ask", '{"question": "\\ud800"}', "question"),
        ("ask", '{"question": "a", "history": [["\\ud800", "b"]]}', "nicode"),
        ("ask", '{"question": "a", "\\ud800": 1}', "nicode"),
        ("ask", '{"question": "a", "temperature": NaN}', "temperature"),
        ("ask", '{"question": "a", "max_new_tokens": 1025}', "1024"),
        ("ask", '{"question": ', "JSON"),
        ("find", '{"text": "a", "file": "chair.glb"}', "file: Extra"),
        ("describe", '{"slots": []}', "no slots"),
        ("describe", '{"slots": [-1]}', "slots are 0 to"),
        ("export", '{"format": "../glb"}', "format"),
        ("export", '{"parts": [{"slots": [99]}]}', "no <part_99>"),
        ("export", '{"format": "stl", "parts": []}', "nothing to save"),
        ("similar", '{"slots": [1], "at": [0, 0, 0]}', "one of slots, at and indices"),
        ("measure", '{"indices": [99999999]}', "no index 99999999"),
        ("measure", '{"at": [0, NaN, 0]}', "finite"),
        ("paint", "{}", "no such path"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_request_gets_one_message(site, path, route, body, message):
    response = site.post(f"{path}/{route}", content=body, headers={"Content-Type": "application/json"})
    assert response.is_client_error and message in response.json()["detail"]


def test_a_model_without_part_tokens_refuses_to_find(partless_site):
    path = partless_site.open({"blob.npy": cloud()})
    assert partless_site.post(f"{path}/ask", json={"question": "What?", "max_new_tokens": 2}).is_success
    detail = partless_site.post(f"{path}/find", json={"text": "a leg"}).json()["detail"]
    assert detail.startswith("flat has no part tokens")  # the folder's name, not its path
