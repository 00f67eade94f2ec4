"""The HTTP API under load on loopback, and what keeping an object encoded saves."""

import random
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import httpx2
import numpy as np
import psutil

from plotllm.examples import EXAMPLES, write_example

CLIENTS, REQUESTS = 16, 500
# The kind of request, its route and its body. "upload" also deletes the object that it makes.
MIX: list[tuple[str, str, dict[str, Any]]] = [
    *(("find", "find", {"text": text}) for text in ("the backrest", "a wing", "the handle", "the legs")),
    *(("describe", "describe", {"slots": slots}) for slots in ([3], [1, 4], None)),
    *(("ask", "ask", {"question": text}) for text in ("What is this?", "What is <part_7> for?")),
    ("ask", "ask", {"question": "What is <part_2>?", "temperature": 1, "seed": 5}),
    ("stream", "ask", {"question": "Name all the parts.", "stream": True}),
    ("stream", "ask", {"question": "And <part_9>?", "history": [["Hello", "Hello."]], "stream": True}),
    *(("export", "export", {"format": each, "parts": [{"slots": [0, 5]}]}) for each in ("glb", "json")),
    ("upload", "", {}),
]


class Server(NamedTuple):
    url: str
    process: psutil.Popen


@dataclass(frozen=True)
class Load:
    seconds: dict[str, list[float]]  # by kind of request
    wrong: int  # responses that differ from the serial ones
    memory_before: int  # resident bytes
    memory_after: int


@contextmanager
def serving(*arguments: object, **process_options: Any) -> Iterator[Server]:
    """Run `plotllm view` on a free port."""
    command = [sys.executable, "-m", "plotllm", "view", "--port=0", "--no-browser", *map(str, arguments)]
    with psutil.Popen(command, stdout=subprocess.PIPE, text=True, **process_options) as process:
        try:
            if not (url := process.stdout.readline().strip()):
                raise RuntimeError("the server did not start")
            yield Server(url, process)
        finally:
            process.terminate()


class Client:
    """One user, with a connection and an object of their own. Any error status raises."""

    def __init__(self, http: httpx2.Client, file: Path) -> None:
        self.http, self.file = http, file
        self.id = self._upload()["id"]

    def send(self, route: str, body: dict[str, Any]) -> object:
        if route:
            return self.http.post(f"api/objects/{self.id}/{route}", json=body).raise_for_status().content
        info = self._upload()
        self.http.delete(f"api/objects/{info.pop('id')}").raise_for_status()
        return info

    def _upload(self) -> dict[str, Any]:
        files = {"files": (self.file.name, self.file.read_bytes())}
        return self.http.post("api/objects", files=files).raise_for_status().json()


@contextmanager
def _client(server: Server, file: Path) -> Iterator[Client]:
    with httpx2.Client(base_url=server.url, timeout=300, trust_env=False) as http:
        client = Client(http, file)
        yield client
        http.delete(f"api/objects/{client.id}").raise_for_status()


def load_test(server: Server, files: list[Path]) -> Load:
    serial = {}
    for file in files:
        with _client(server, file) as client:
            serial[file] = [client.send(route, body) for _, route, body in MIX]

    def user(total: int, number: int) -> list[tuple[str, float, bool]]:
        file, results = files[number % len(files)], []
        with _client(server, file) as client:
            for choice in random.Random(number).choices(
                range(len(MIX)), k=len(range(number, total, CLIENTS))
            ):
                (kind, route, body), start = MIX[choice], time.perf_counter()
                right = client.send(route, body) == serial[file][choice]
                results.append((kind, time.perf_counter() - start, right))
        return results

    with ThreadPoolExecutor(CLIENTS) as pool:
        list(pool.map(partial(user, 3 * CLIENTS), range(CLIENTS)))  # the server starts its threads
        before = server.process.memory_info().rss
        results = [each for some in pool.map(partial(user, REQUESTS), range(CLIENTS)) for each in some]
    seconds = defaultdict(list)
    for kind, taken, _ in results:
        seconds[kind].append(taken)
    return Load(seconds, sum(not right for *_, right in results), before, server.process.memory_info().rss)


def _reuse(server: Server, file: Path) -> dict[str, list[float]]:
    """Time one client's questions about an object that it has uploaded, and with an upload for each."""
    kept, anew = [], []
    with _client(server, file) as client:
        for _, route, body in [each for each in MIX if each[0] in ("find", "describe", "ask")] * 3:
            start = time.perf_counter()
            answer = client.send(route, body)
            kept.append(time.perf_counter() - start)
            start = time.perf_counter()
            if Client(client.http, file).send(route, body) != answer:
                raise RuntimeError("an object that was uploaded again answered differently")
            anew.append(time.perf_counter() - start)
    return {"question, object kept": kept, "question, uploaded anew": anew}


def _latencies(clients: int, seconds: dict[str, list[float]]) -> Iterator[dict[str, object]]:
    for kind, taken in sorted(seconds.items()):
        median, slow = (1000 * np.percentile(taken, [50, 95])).tolist()
        yield {"what": kind, "clients": clients, "requests": len(taken), "median ms": median, "95% ms": slow}


def run() -> tuple[list[dict[str, object]], float]:
    with tempfile.TemporaryDirectory() as folder, serving("--model=bundled", "--dtype=float32") as server:
        files = [write_example(name, Path(folder)) for name in EXAMPLES]
        load, reuse = load_test(server, files), _reuse(server, files[0])
    if load.wrong:
        raise RuntimeError(f"{load.wrong} responses under load differ from the serial ones")
    memory: list[dict[str, object]] = [
        {"what": "memory before the load", "MB": load.memory_before / 1e6},
        {"what": "memory after the load", "MB": load.memory_after / 1e6},
    ]
    kept, anew = map(sum, reuse.values())
    return [*_latencies(CLIENTS, load.seconds), *memory, *_latencies(1, reuse)], anew / kept
