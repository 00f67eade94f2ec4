import httpx2
import pytest
from typer.testing import CliRunner
from web.sites import TOKEN, cloud
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from plotllm import PlotLLMError
from plotllm.cli import app

SOCKET = "/_nicegui_ws/socket.io/?EIO=4&transport=websocket"
UPGRADE = {
    "Connection": "Upgrade",
    "Upgrade": "websocket",
    "Sec-WebSocket-Version": "13",
    "Sec-WebSocket-Key": "A" * 22 + "==",
}


def greeting(site, **options):
    with connect(site.origin.replace("http", "ws") + SOCKET, proxy=None, **options) as socket:
        return socket.recv()


def test_it_listens_on_loopback_only(site):
    listening = [each for each in site.server.process.net_connections() if each.status == "LISTEN"]
    assert [each.laddr.ip for each in listening] == ["127.0.0.1"]


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "other.test"},
        {"Host": "localhost.other.test:80", "Origin": "http://localhost.other.test:80"},
        {"Origin": "http://other.test"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
    ],
)
def test_foreign_hosts_and_origins_are_refused(site, headers):
    for path in ("/", "/api/status", "/docs"):
        assert site.get(path, headers=headers).status_code == 403
    assert site.get(SOCKET, headers=UPGRADE | headers).status_code == 403


def test_its_own_names_are_accepted(site, slow_site):
    assert "sid" in greeting(site, origin=site.origin)
    for host in ("localhost:8080", "[::1]:8080", "LOCALHOST"):
        assert site.get("/api/status", headers={"Host": host, "Origin": f"http://{host}"}).is_success
    assert slow_site.get(
        "/api/status", headers={"Host": "viewer.test", "Origin": "https://viewer.test"}
    ).is_success


def test_a_token_guards_everything(slow_site):
    with httpx2.Client(base_url=slow_site.origin, trust_env=False) as stranger:
        for path in ("/", "/?token=wröng", "/api/status", "/docs", "/openapi.json"):
            assert stranger.get(path).status_code == 401
            assert stranger.get(path, headers={"Authorization": f"Bearer {TOKEN}x"}).status_code == 401
        with pytest.raises(InvalidStatus):
            greeting(slow_site)
        assert stranger.get(slow_site.server.url).headers["location"] == "/"
        assert stranger.get("/api/status").json()["model"] == "endless"  # by the cookie
    assert "sid" in greeting(slow_site, additional_headers={"Authorization": f"Bearer {TOKEN}"})


def test_large_bodies_are_refused(site, slow_site):
    response = slow_site.upload({"large.npy": cloud(points=30_000)})
    assert response.status_code == 413 and "limit of 1 MB" in response.json()["detail"]
    start = b'--b\r\nContent-Disposition: form-data; name="files"; filename="large.npy"\r\n\r\n'
    headers = {"Content-Type": "multipart/form-data; boundary=b"}
    unannounced = iter([start, bytes(1_100_000)])
    assert slow_site.post("/api/objects", content=unannounced, headers=headers).status_code == 413
    assert site.post("/api/objects/any/ask", json={"question": "a" * 1_100_000}).status_code == 413


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--host=0.0.0.0"], "needs --token"),
        (["--host="], "needs --token"),
        (["--allow-host=viewer.test"], "needs --token"),
        (["--token=short"], "16 or more"),
        (["--up=x"], "needs FILE"),
        (["--disk-mb=1"], "at least --upload-mb"),
        (["missing.glb"], "missing.glb: no such file"),
    ],
)
def test_the_command_refuses_to_start(arguments, message):
    error = CliRunner().invoke(app, ["view", "--port=0", *arguments], env={"PLOTLLM_TOKEN": None}).exception
    assert isinstance(error, PlotLLMError) and message in str(error)


def test_a_port_in_use_is_explained(site):
    error = CliRunner().invoke(app, ["view", f"--port={site.base_url.port}"]).exception
    assert isinstance(error, PlotLLMError) and "another --port" in str(error)
