import os
import shutil

import h5py
import numpy as np
import pytest
from files.made import square_obj, write, zipped
from miniature import blob, tiny_model
from processes import kill_when, torchrun

import plotllm
from plotllm.data import prepare
from plotllm.data.ahead import Ahead
from plotllm.data.features import open_features


@pytest.fixture
def clouds(tmp_path):
    (tmp_path / "clouds/deep").mkdir(parents=True)
    for number in range(5):
        np.save(tmp_path / f"clouds/deep/id{number}_8192.npy", blob(number))
    return tmp_path / "clouds"


def assert_matches_opening(folder, model_folder, files):
    model = plotllm.load(model_folder, "cpu")
    stored = open_features(folder, model.network.featuriser)
    for object_id, file in files.items():
        got, expected = stored[object_id], model.open(file).respondent.encoding
        np.testing.assert_allclose(got.features, expected.features, atol=4e-3)
        np.testing.assert_allclose(got.centers, expected.centers, atol=2e-5)
        for field in ("labels", "stats", "adjacency"):
            assert np.array_equal(getattr(got.regions, field), getattr(expected.regions, field))


def files_of(clouds):
    return {file.name.removesuffix("_8192.npy"): file for file in clouds.rglob("*.npy")}


@pytest.mark.parametrize("layout", [[], ["--packs"]])
def test_the_released_encoder_fills_a_store_or_packs(plotllm_command, checkpoint, cases, tmp_path, layout):
    status, out, _ = plotllm_command(
        "prepare", cases / "clouds", "--model", checkpoint("init"), "--out", tmp_path, *layout
    )
    assert (status, out.split(",")[0]) == (0, "2 encoded")
    assert_matches_opening(tmp_path, checkpoint("full"), files_of(cases / "clouds"))
    if layout:
        assert len(plotllm.load(checkpoint("k8")).open(tmp_path / "chair.pack.npz").regions.stats) == 8
    else:
        assert sum(file.stat().st_size for file in tmp_path.iterdir()) <= 2 * 400_000


def test_only_new_changed_and_failed_shapes_are_redone(plotllm_command, tiny_folder, clouds, tmp_path):
    command = "prepare", clouds, "--model", tiny_folder, "--out", tmp_path / "store"
    (clouds / "broken.ply").write_text("ply\nnonsense")
    status, out, err = plotllm_command(*command)
    assert status == 1 and out.startswith("5 encoded, 0 already") and "broken.ply" in err
    (clouds / "broken.ply").unlink()
    np.save(clouds / "deep/id1_8192.npy", blob(11))
    np.save(clouds / "id9_8192.npy", blob(9))
    assert plotllm_command(*command)[1].startswith("2 encoded, 4 already")
    assert_matches_opening(tmp_path / "store", tiny_folder, files_of(clouds))


@pytest.mark.parametrize("layout", [[], ["--packs"]])
def test_forked_workers_give_the_same(plotllm_command, tiny_folder, clouds, tmp_path, monkeypatch, layout):
    monkeypatch.setattr(prepare, "worker_count", lambda *_: 2)  # as on a GPU
    monkeypatch.setattr(prepare, "SHARD_OBJECTS", 2)
    files = files_of(clouds)
    (clouds / "id1b.ply").write_text("ply\nnonsense")
    status, out, err = plotllm_command(
        "prepare", clouds, "--model", tiny_folder, "--out", tmp_path / "store", *layout
    )
    assert status == 1 and out.startswith("5 encoded") and "id1b.ply" in err
    assert_matches_opening(tmp_path / "store", tiny_folder, files)


def test_a_lost_worker_is_reported():
    ahead = Ahead(lambda number: number and os._exit(1), count=2, workers=1)
    ahead.take(0)
    with pytest.raises(plotllm.PlotLLMError, match="resume"):
        ahead.take(1)


def test_a_changed_side_file_is_encoded_again(plotllm_command, tiny_folder, tmp_path):
    command = "prepare", tmp_path / "meshes", "--model", tiny_folder, "--out", tmp_path / "store"
    path = square_obj(tmp_path / "meshes", "Kd 1 0 0")
    write(path.with_suffix(".zip"), zipped({"square.obj": "the download, which gives way"}))
    assert [plotllm_command(*command)[1][:9] for _ in range(2)] == ["1 encoded", "0 encoded"]
    write(path.with_suffix(".mtl"), "newmtl paint\nKd 0 0 1.0")
    assert plotllm_command(*command)[1].startswith("1 encoded")
    assert_matches_opening(tmp_path / "store", tiny_folder, {"square": path})


def test_other_columns_encode_the_text_clouds_again(plotllm_command, tiny_folder, clouds, tmp_path):
    command = "prepare", clouds, "--model", tiny_folder, "--out", tmp_path / "store"
    table = np.hstack([blob(7)[:, :3], blob(8)[:, :3]])
    np.savetxt(clouds / "pair.csv", table, header="x1 y1 z1 x2 y2 z2", comments="")
    assert "--columns x1,y1,z1" in plotllm_command(*command)[2]
    counts = [plotllm_command(*command, "--columns", each)[1][0] for each in ("1,2,3", "1,2,3", "4,5,6")]
    assert counts == ["1", "0", "1"]
    assert_matches_opening(tmp_path / "store", tiny_folder, {"pair": table[:, 3:]})


def test_another_encoder_or_partition_is_refused(plotllm_command, tiny_folder, clouds, tmp_path):
    command = "prepare", clouds, "--out", tmp_path / "store", "--model"
    assert plotllm_command(*command, tiny_folder)[0] == 0
    tiny_model(seed=1).save(tmp_path / "other")
    for arguments, cause in [
        ([tmp_path / "other"], "encoder"),
        ([tiny_folder, "--k", 4], "k 6 (not 4)"),
        ([tiny_folder, "--partition", "paper"], "partition released"),
        ([tiny_folder, "--up", "y"], "up"),
        ([tiny_folder, "--out", clouds], "not a feature store"),
    ]:
        status, _, err = plotllm_command(*command, *arguments)
        assert status == 2 and cause in err.splitlines()[-1]
    with pytest.raises(plotllm.PlotLLMError, match="encoder"):
        open_features(tmp_path / "store", tiny_model(seed=1).network.featuriser)


def test_a_killed_run_resumes_across_ranks(tiny_folder, clouds, tmp_path):
    for number in range(400):
        shutil.copy(clouds / f"deep/id{number % 5}_8192.npy", clouds / f"copy{number}_8192.npy")
    command = "prepare", clouds, "--model", tiny_folder, "--out", tmp_path / "store"
    kill_when(lambda: any(tmp_path.glob("store/*.ids.json")), *command)
    encoded, _, reused, *_ = torchrun(*command).split()
    assert int(encoded) + int(reused) == 405 and min(int(encoded), int(reused)) > 0
    assert_matches_opening(tmp_path / "store", tiny_folder, dict(sorted(files_of(clouds).items())[::20]))


def test_compat_clouds_come_from_hdf5(plotllm_command, tiny_folder, tmp_path):
    points = np.stack([blob(0, 2048), blob(1, 2048)]).astype(np.float32)
    with h5py.File(tmp_path / "valid_fine_2048_10.hdf5", "w") as file:
        file["points"] = points * np.float32([1, 1, 1, 255, 255, 255])
        file["shape_id"], file["style_id"] = np.array([b"0c_1f3", b"0c_1f3"]), np.array([b"4", b"5"])
    command = (
        "prepare",
        tmp_path / "valid_fine_2048_10.hdf5",
        "--model",
        tiny_folder,
        "--out",
        tmp_path / "store",
    )
    assert plotllm_command(*command)[0] == 0
    assert_matches_opening(tmp_path / "store", tiny_folder, {"0c_1f3_4": points[0], "0c_1f3_5": points[1]})
