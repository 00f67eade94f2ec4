"""A client of a running server, and files to send it."""

import io
import json
import select
import socket
import time

import httpx2
import numpy as np
from miniature import blob
from PIL import Image

TOKEN = "a-token-for-the-tests"
SQUARE_OBJ = (
    b"mtllib square.mtl\nusemtl paint\nv 0 0 0\nv 1 0 0\nv 1 1 0\nv 0 1 0\nvt 0 0\nvn 0 0 1\n"
    b"f 1/1/1 2/1/1 3/1/1 4/1/1\n"
)


class Site(httpx2.Client):
    def __init__(self, server, scratch, token):
        self.server, self.scratch, self.origin = server, scratch, server.url.rpartition("/")[0]
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        super().__init__(base_url=self.origin, headers=headers, timeout=120, trust_env=False)

    def upload(self, files, **form):
        return self.post("/api/objects", files=[("files", each) for each in files.items()], data=form)

    def open(self, files, **form):
        """Return the new object's path."""
        return f"/api/objects/{self.upload(files, **form).raise_for_status().json()['id']}"

    def status(self):
        return self.get("/api/status").json()

    def start(self, path, body):
        """Send a request, and return its socket without waiting for the response."""
        text = json.dumps(body)
        headers = {
            **self.headers,
            "Host": "localhost",
            "Content-Type": "application/json",
            "Content-Length": len(text),
        }
        lines = [f"POST {path} HTTP/1.1", *(f"{name}: {value}" for name, value in headers.items()), "", text]
        connection = socket.create_connection((self.base_url.host, self.base_url.port))
        connection.sendall("\r\n".join(lines).encode())
        return connection

    def await_running(self, answers):
        eventually(lambda: self.status()["answers_running"] == answers)

    def stored(self):
        return {file.name for file in self.scratch.glob("plotllm-*/*/*/*")}


def unanswered(connection):
    return not select.select([connection], [], [], 0)[0]


def eventually(condition):
    deadline = time.monotonic() + 60
    while time.monotonic() < deadline:
        if condition():
            return
        time.sleep(0.02)
    raise AssertionError("it never came true")


def cloud(seed=0, points=2000):
    stream = io.BytesIO()
    np.save(stream, blob(seed, points))
    return stream.getvalue()


def magenta_png():
    stream = io.BytesIO()
    Image.new("RGB", (4, 4), (255, 0, 255)).save(stream, "PNG")
    return stream.getvalue()


def square(texture="maps/paint.png"):
    """Two faces, whose material names `texture`."""
    return {"square.obj": SQUARE_OBJ, "square.mtl": f"newmtl paint\nmap_Kd {texture}\n".encode()}
