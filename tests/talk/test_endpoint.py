"""A scripted OpenAI-compatible server on the loopback address stands in for a larger model."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from typer.testing import CliRunner

import plotllm
from plotllm import examples
from plotllm.cli import app
from plotllm.inference.tools import NAMES


def call(name, arguments):
    return {"content": None, "tool_calls": [{"id": "a", "function": {"name": name, "arguments": arguments}}]}


def reporting(request):
    facts = json.loads(request["messages"][-1]["content"])
    return {"content": f"There are {facts['count']} {facts['part']} {facts['tokens']}."}


def deltas(message):
    for word in (message.get("content") or "").split():
        yield {"content": f" {word}"}
    for index, each in enumerate(message.get("tool_calls", [])):
        name, arguments = each["function"].values()
        yield {"tool_calls": [{"index": index, "id": each["id"], "function": {"name": name}}]}
        for piece in (arguments[:5], arguments[5:]):
            yield {"tool_calls": [{"index": index, "function": {"arguments": piece}}]}


class Scripted(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.seen.append((self.headers, request))
        step = self.server.script.pop(0)
        step = step(request) if callable(step) else step
        status, kind = 200, "application/json"
        if isinstance(step, tuple):
            status, body = step[0], json.dumps(step[1])
        elif request["stream"]:
            events = [json.dumps({"choices": [{"index": 0, "delta": each}]}) for each in deltas(step)]
            kind, body = "text/event-stream", "".join(f"data: {each}\n\n" for each in [*events, "[DONE]"])
        else:
            body = json.dumps({"choices": [{"index": 0, "message": {"role": "assistant", **step}}]})
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Location", "/elsewhere")
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def listening():
    with ThreadingHTTPServer(("127.0.0.1", 0), Scripted) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        server.url = f"http://127.0.0.1:{server.server_port}/v1"
        yield server
        server.shutdown()


@pytest.fixture
def server(listening, monkeypatch):
    for name in ("OPENAI_API_KEY", "OPENAI_ORG_ID", "OPENAI_ADMIN_KEY"):
        monkeypatch.setenv(name, "for-openai-alone")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Private: for-openai-alone")
    listening.seen, listening.script = [], []
    yield listening
    assert not listening.script and not any("for-openai" in str(headers) for headers, _ in listening.seen)


@pytest.fixture(scope="module")
def remote(listening):
    model = plotllm.load(device="cpu", endpoint=plotllm.Endpoint(listening.url, "large"))
    return model.open(examples.chair(), up="y")


def test_it_gets_the_tools_and_its_answers_get_their_masks(server, remote):
    legs, chat = remote.find("the legs"), remote.chat()
    assert remote.parts() and not server.seen
    server.script += [call("count", '{"part": "the legs"}'), reporting]
    answer = chat.ask("How many legs?")
    assert answer.text.startswith("There are 4 legs") and answer.token_ids == [] and not answer.corrected
    assert list(map(str, answer.tools)) == ['count("the legs")']
    assert np.array_equal(answer.parts[0].mask, legs.mask)
    headers, request = server.seen[0]
    assert [each["function"]["name"] for each in request["tools"]] == list(NAMES)
    assert request["model"] == "large" and "Authorization" not in headers and "image" not in str(request)

    chat.selection = legs.instances[0]
    server.script += [call("count", '{"part": "the selection"}'), reporting]
    pieces = list(chat.stream("And these?"))
    assert len(pieces) > 3 and "".join(pieces) == chat.last.text and "There are 1 leg " in chat.last.text
    assert [each["content"] for each in server.seen[2][1]["messages"][1:3]] == list(chat.history[0])


def test_it_is_told_of_its_mistakes_and_cannot_go_on_for_ever(server, remote):
    mistakes = [("delete", "{}"), ("find", "{"), ("find", '{"file": "a"}'), ("find", '{"part": "<part_99>"}')]
    server.script += [*(call(*each) for each in mistakes), {"content": "Sorry <part_99>."}]
    answer = remote.ask("Anything?")
    assert not answer.slots and not answer.parts and not answer.tools
    assert all("error" in request["messages"][-1]["content"] for _, request in server.seen[1:])
    server.script += [call("parts", "")] * 8
    with pytest.raises(plotllm.PlotLLMError, match="8 rounds"):
        remote.ask("Anything?")


def test_a_rejected_setting_is_dropped_and_other_failures_are_clear(server, remote):
    server.script += [(400, {"error": {"message": "no", "param": "temperature"}}), {"content": "A chair."}]
    assert remote.ask("What is it?").text == "A chair." and "temperature" not in server.seen[1][1]
    for failure in [(404, {"error": {"message": "no such model"}}), (200, "a page"), (307, {})]:
        server.script.append(failure)
        with pytest.raises(plotllm.PlotLLMError, match=r"the endpoint http.* failed"):
            remote.ask("What is it?")


def test_the_command_sends_the_named_key_and_views_and_shows_no_key(server, tmp_path, monkeypatch):
    monkeypatch.setenv("LARGE_KEY", "s3cret")
    examples.mug().export(tmp_path / "mug.glb")
    options = ["--endpoint", server.url, "--endpoint-model", "large", "--endpoint-key-variable", "LARGE_KEY"]
    server.script += [{"content": "A mug."}, (401, {"error": {"message": "s3cret is wrong"}})]
    arguments = ["chat", str(tmp_path / "mug.glb"), *options, "--endpoint-images", "--json"]
    result = CliRunner().invoke(app, arguments, input="What is it?\nSure?\n")
    assert json.loads(result.stdout)["text"] == "A mug." and "[key] is wrong" in str(result.exception)
    headers, request = server.seen[0]
    assert headers["Authorization"] == "Bearer s3cret" and "s3cret" not in result.output
    assert request["messages"][-1]["content"][1]["image_url"]["url"].startswith("data:image/png;base64,")
    assert "mug.glb" not in str(request)


def test_bad_settings_are_refused_before_anything_is_sent(server):
    for url, variable, message in [
        (server.url, "OPENAI_API_KEY", "only to OpenAI"),
        (server.url, "sk-pasted-by-mistake", "not the key itself"),
        (server.url.replace("//", "//me:sk-pasted@"), None, "password"),
        (server.url.removeprefix("http://"), None, "must be a URL"),
    ]:
        with pytest.raises(plotllm.PlotLLMError, match=message) as raised:
            plotllm.Endpoint(url, "large", variable)
        assert "sk-pasted" not in str(raised.value)
    with pytest.raises(plotllm.PlotLLMError, match="general"):
        plotllm.load("bundled", endpoint=plotllm.Endpoint(server.url, "large"))
