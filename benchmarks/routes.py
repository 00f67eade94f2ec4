"""Every route of the HTTP API with the default model, for one client, on a small and a large mesh.

The baseline is the `find` command, which starts a process and opens the file for each question.
"""

import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import httpx2

from benchmarks.commands import SIZES, divided_bicycle, measure
from benchmarks.server import serving
from tests.small_data import write_named_meshes


def run() -> tuple[list[dict[str, object]], float]:
    times: dict[str, dict[str, float]] = {}
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for label, size in SIZES.items():
            divided_bicycle(size.splits).export(folder / f"{label}.glb")
        write_named_meshes(folder / "meshes", SIZES["small"].meshes)
        measure(["-m", "plotllm", "index", "meshes", "--out", "index"], folder)
        baseline, _ = measure(["-m", "plotllm", "find", "small.glb", "the wheels"], folder)
        with (
            serving(folder / "index") as server,
            httpx2.Client(base_url=f"{server.url}api/", timeout=300, trust_env=False) as http,
        ):
            _session(http, folder / "small.glb")  # the models load
            for label in SIZES:
                for route, seconds in _session(http, folder / f"{label}.glb").items():
                    times.setdefault(route, {})[f"{label} ms"] = 1000 * seconds
    rows: list[dict[str, object]] = [{"route": route, **each} for route, each in times.items()]
    return rows, 1000 * baseline / times["find"]["small ms"]


def _session(http: httpx2.Client, file: Path) -> dict[str, float]:
    """Use each route once, in the order in which a client would."""
    seconds = {}

    def send(name: str, method: str, path: str, **request: Any) -> httpx2.Response:
        start = time.perf_counter()
        response = http.request(method, path, **request).raise_for_status()
        seconds[name] = time.perf_counter() - start
        return response

    uploaded = send("upload", "POST", "objects", files={"files": (file.name, file.read_bytes())})
    path = f"objects/{uploaded.json()['id']}"
    send("regions", "GET", path)
    found = send("find", "POST", f"{path}/find", json={"text": "the wheels"}).json()
    for name, body in _questions({key: found[key] for key in ("name", "slots", "fine")}):
        send(name, "POST", f"{path}/{name.split()[0]}", json=body)
    send("surface", "GET", f"{path}/surface")
    send("turn", "PATCH", path, json={"up": "z"})
    send("delete", "DELETE", path)
    send("status", "GET", "status")
    hits = send("search", "POST", "library/search", json={"text": "a chair", "has": ["backrest"]}).json()
    send("thumbnail", "GET", hits[0]["thumbnail"].removeprefix("/api/"))
    return seconds


def _questions(part: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    yield "parts", {}
    yield "measure", part
    yield "similar", {"indices": [0]}
    yield "describe", {}
    yield "ask", {"question": "How many wheels does it have?"}
    for kind in ("glb", "json", "png"):
        yield f"export {kind}", {"format": kind, "parts": [part]}
