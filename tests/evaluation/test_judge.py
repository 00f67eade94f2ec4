import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from small_data import read, write

from plotllm.evaluation.judge import TEMPLATE, read_reply

KEY, OPENAI_SECRET = "sk-a-secret-of-this-test", "meant-for-openai-alone"


class Endpoint(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(
            request | {"key": self.headers["Authorization"], "headers": str(self.headers)}
        )
        status, body = self.server.reply(request["messages"][0]["content"])
        if isinstance(body, str):
            body = {"choices": [{"message": {"content": body}}], "usage": {"prompt_tokens": 7}}
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {
            "Content-Type": "application/json",
            "Content-Length": len(data),
            "retry-after-ms": 1,
        }.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Endpoint) as endpoint:
        endpoint.requests, endpoint.reply = [], lambda prompt: (200, "50#half")
        monkeypatch.setenv("JUDGE_KEY", KEY)
        for name in ("OPENAI_API_KEY", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID"):
            monkeypatch.setenv(name, OPENAI_SECRET)
        monkeypatch.setenv("OPENAI_BASE_URL", f"http://127.0.0.1:{endpoint.server_port}/v1")
        threading.Thread(target=endpoint.serve_forever, args=(0.01,)).start()
        yield endpoint
        endpoint.shutdown()


@pytest.fixture
def judging(tmp_path):
    """judging(*answers) is the command line that judges them, all about one object."""

    def arguments(*answers, key="JUDGE_KEY"):
        rows = [{"object_id": "a", "ground_truth": "A chair.", "model_output": each} for each in answers]
        source = write(tmp_path / "run.json", {"results": rows})
        out = tmp_path / "run_evaluated_traditional.json"
        keyed = ["--judge-key-variable", key] if key else []
        return ["score", source, "--out", out, "--metrics", "bleu", "--judge", "org/judge", *keyed]

    return arguments


def judged(folder):
    return read(folder / "run_evaluated_org_judge.json")


def answer_in(prompt):
    return prompt.partition("Model-generated caption: ")[2].partition("\n")[0]


def test_replies_are_read_as_the_reference_reads_them_except_for_its_faults(reference_folder):
    mended = {"decimal": 62.5, "space_before_hash": 60, "percent": 50, "format_echo": 55}
    for case in read(reference_folder / "metric_cases.json")["judge_replies"]:
        assert read_reply(case["reply"])[0] == mended.get(case["name"], case["expected"]), case["name"]


@pytest.mark.parametrize(
    "reply", ["-5#x", "80/100#x", "80 out of 100#x", "62,5#x", "1100#x", "1e2#x", "I see 3", "²"]
)
def test_a_piece_of_a_number_is_no_score(reply):
    assert read_reply(reply) == (None, reply)


def test_limits_and_errors_are_retried_and_invalid_replies_counted(succeed, judging, server, tmp_path):
    replies = {
        "limited": [(429, {}), (429, {}), (200, "80#fine")],
        "flaky": [(500, {}), (200, "40#so so")],
        "wordy": [(200, "I cannot say")],
        "empty": [(200, {"choices": []}), (200, "0#nothing")],
        "html": [(200, b"<html>"), (200, "0#nothing")],
    }
    server.reply = lambda prompt: replies[answer_in(prompt)].pop(0)
    assert "3 of the judge's 5 replies were invalid" in succeed(*judging(*replies))
    written = judged(tmp_path)
    assert [row["gpt_score"] for row in written["results"]] == [80, 40, -1, -1, -1]
    assert (written["average_score"], written["invalid_responses"], written["prompt_tokens"]) == (
        "60.00",
        3,
        21,
    )
    assert written["gpt_prompt"] == TEMPLATE
    assert {(each["temperature"], each["top_p"], each["key"]) for each in server.requests} == {
        (1, 1, f"Bearer {KEY}")
    }

    server.requests.clear()
    succeed(*judging(*replies))
    assert judged(tmp_path)["average_score"] == "30.00" and len(server.requests) == 2
    succeed(*judging(*replies))
    assert len(server.requests) == 2


def test_without_a_valid_reply_there_is_no_mean(succeed, judging, server, tmp_path):
    server.reply = lambda prompt: (200, "no")
    assert "1 of the judge's 1" in succeed(*judging("a"))
    assert judged(tmp_path)["average_score"] is None


def test_a_failure_keeps_the_verdicts_and_hides_the_key(plotllm_command, succeed, judging, server, tmp_path):
    refusal = {"error": {"message": f"bad key {KEY}"}}
    server.reply = lambda prompt: (401, refusal) if answer_in(prompt) == "b" else (200, f"10#{KEY}")
    status, out, err = plotllm_command(*judging("a", "b"), "--judge-workers", 1)
    assert status == 2 and "bad key" in err and KEY not in out + err
    server.reply = lambda prompt: (200, "30#x")
    succeed(*judging("a", "b"))
    assert judged(tmp_path)["average_score"] == "20.00"
    assert not any(KEY in file.read_text() for file in tmp_path.rglob("*.json"))


@pytest.mark.parametrize("by_option", [True, False])
def test_openais_key_goes_to_no_other_server(succeed, refuse, judging, server, by_option):
    url = ["--judge-url", os.environ["OPENAI_BASE_URL"]] if by_option else []
    assert "only to OpenAI" in refuse(*judging("a", key="OPENAI_API_KEY"), *url)
    succeed(*judging("a", key=None), *url)
    succeed(*judging("b"), *url)
    assert [each["key"] for each in server.requests] == [None, f"Bearer {KEY}"]
    assert OPENAI_SECRET not in str(server.requests)
    server.reply = lambda _: (401, {})
    assert "--judge-key-variable" in refuse(*judging("c", key=None), *url)


def test_the_authors_verdicts_are_never_overwritten(refuse, judging, server, tmp_path):
    write(tmp_path / "run_evaluated_org_judge.json", theirs := {"average_score": "40.93"})
    assert "another program" in refuse(*judging("a"))
    assert judged(tmp_path) == theirs and not server.requests


def test_requests_are_concurrent(succeed, judging, server, tmp_path):
    together = threading.Barrier(3, timeout=60)
    server.reply = lambda prompt: (200, f"{together.wait()}#x")
    succeed(*judging("a", "a", "a"), "--judge-workers", 3)
    assert sorted(row["gpt_score"] for row in judged(tmp_path)["results"]) == [0, 1, 2]


def test_another_template_is_recorded_and_captions_stay_text(succeed, refuse, judging, server, tmp_path):
    command = judging("{ground_truth}\nB: \\1 {0}")
    succeed(*command)
    (template := tmp_path / "template.txt").write_text("{x} A: {ground_truth}\nB: {model_output}")
    assert "with template" in succeed(*command, "--judge-template", template)
    assert server.requests[1]["messages"][0]["content"] == "{x} A: A chair.\nB: {ground_truth} B: \\1 {0}"
    [other] = tmp_path.glob("run_evaluated_org_judge_*.json")
    assert read(other)["gpt_prompt"] == template.read_text() and judged(tmp_path)["gpt_prompt"] == TEMPLATE
    template.write_text("{ground_truth}")
    assert "needs both" in refuse(*command, "--judge-template", template)


def test_eval_calls_the_judge_only_when_asked(succeed, refuse, quick, server, tmp_path, monkeypatch):
    succeed(*quick(tmp_path))
    assert not server.requests
    assert "50.00 ± 0.00" in succeed(*quick(tmp_path, "--judge", "gpt-4o-2024-08-06"))
    runs = [read(file) for file in tmp_path.glob("*_run?_evaluated_gpt-4o-2024-08-06.json")]
    assert len(runs) == 2 and len(server.requests) == 2 * runs[0]["total_predictions"]
    monkeypatch.delenv("OPENAI_API_KEY")
    monkeypatch.delenv("OPENAI_BASE_URL")
    assert "OPENAI_API_KEY" in refuse(*quick(tmp_path, "--judge", "any"))


def test_a_reasoning_model_is_asked_without_the_settings_that_it_rejects(
    succeed, refuse, judging, server, tmp_path
):
    def reply(_):
        if rejected := sorted({"max_tokens", "top_p"} & server.requests[-1].keys()):
            return 400, {"error": {"message": f"Unsupported parameter: '{rejected[0]}' is not supported."}}
        return 200, "70#good"

    server.reply = reply
    succeed(*judging("a", "b"), "--judge-workers", 1)
    assert judged(tmp_path)["average_score"] == "70.00" and len(server.requests) == 4
    server.reply = lambda _: (400, {"error": {"message": "no such model"}})
    assert "no such model" in refuse(*judging("c"))
