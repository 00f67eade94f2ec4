"""Budgets, closed connections and many clients."""

from contextlib import ExitStack

import trimesh
from trimesh.transformations import translation_matrix
from web.sites import cloud, unanswered

from benchmarks.server import REQUESTS, load_test

ENDLESS = {"question": "Well?", "max_new_tokens": 1024}


def test_leaving_the_memory_is_invisible(slow_site, chair_file):
    def open_and_ask(up):
        path = slow_site.open({"chair.glb": chair_file.read_bytes()}, up=up)
        assert slow_site.status()["memory_used_mb"] <= 15
        return path, ask(path)

    def ask(path):
        answer = slow_site.post(f"{path}/ask", json=ENDLESS | {"max_new_tokens": 4}).raise_for_status()
        return answer.json(), slow_site.get(path).json()

    answers = dict(map(open_and_ask, ["x", "y", "z", "-x"]))  # over 5 MB each
    assert {path: ask(path) for path in answers} == answers


def test_leaving_the_disk_is_reported(slow_site):
    first, *_, last = (slow_site.open({f"{number}.npy": cloud(number, 15_000)}) for number in range(3))
    response = slow_site.get(first)
    assert response.status_code == 404 and "upload it again" in response.json()["detail"]
    assert "0.npy" not in slow_site.stored()
    assert slow_site.get(last).is_success


def test_an_object_beyond_the_memory_budget_is_refused(slow_site):
    scene = trimesh.Scene({"ball": trimesh.creation.icosphere(5)})
    for number in range(40):  # instances keep the file small
        scene.graph.update(f"copy{number}", matrix=translation_matrix([number, 0, 0]), geometry="ball")
    response = slow_site.upload({"dense.glb": scene.export(file_type="glb")})
    assert response.status_code == 413 and "--memory-mb" in response.json()["detail"]


def test_closed_connections_stop_their_answers(slow_site):
    """An answer that started earlier is still running afterwards, so the others cannot have finished."""
    path = slow_site.open({"blob.npy": cloud()})

    with slow_site.start(f"{path}/ask", ENDLESS | {"max_new_tokens": 128}) as earlier:
        slow_site.await_running(1)
        with ExitStack() as others:
            others.enter_context(slow_site.start(f"{path}/ask", ENDLESS | {"stream": True})).recv(1)
            for route, body in (("ask", ENDLESS), ("describe", {}), ("find", {"text": "a"}), ("export", {})):
                others.enter_context(slow_site.start(f"{path}/{route}", body))
            slow_site.await_running(6)
            assert slow_site.get(path).is_success  # others are served meanwhile
        slow_site.await_running(1)
        assert unanswered(earlier)
    slow_site.await_running(0)


def test_many_clients_get_the_serial_answers_in_flat_memory(site, chair_file, tmp_path):
    (blob := tmp_path / "blob.npy").write_bytes(cloud())
    held = site.status()["memory_used_mb"]
    load = load_test(site.server, [chair_file, blob])
    assert sum(map(len, load.seconds.values())) == REQUESTS
    assert load.wrong == 0
    assert load.memory_after < 1.15 * load.memory_before
    assert site.status()["memory_used_mb"] <= held
