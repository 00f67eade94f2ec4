"""The caption judge (Appendix D(g)), through any endpoint that speaks OpenAI's chat protocol."""

import json
import os
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from plotllm.errors import PlotLLMError, SettingError
from plotllm.extras import require
from plotllm.inference.endpoint import Endpoint
from plotllm.progress import progress
from plotllm.records import digest, remembered

TEMPLATE = (
    "Evaluate a model-generated caption against a human-generated caption (ground truth) for a 3D model. "
    "Identify the aspects mentioned in the human caption and calculate the percentage of these aspects "
    "correctly mentioned or partially matched in the model caption. Score from 0 to 100, where each aspect "
    "contributes equally to the score. Consider similar concepts for partial score.\n"
    "Provide your score (0-100) and a short justification (less than 15 words) in the format of "
    "'score#reason'\n\n"
    "Human-generated caption: {ground_truth}\nModel-generated caption: {model_output}\n\nYour response:"
)
SAMPLING = {"temperature": 1, "top_p": 1, "max_tokens": 2048}
OPENAI_URL = "https://api.openai.com/v1"
SHORTEST_KEY = 8  # a shorter one is a placeholder, and may be part of a verdict
_FIELD = re.compile(r"\{(ground_truth|model_output)\}")
# A line's first number, whole: never the tail of 62.5, -5 or 80/100.
_SCORE = re.compile(r"^[^\d\n]*(?<![\w.−–-])(\d{1,3}(?:\.\d+)?) *%? *#", re.ASCII | re.MULTILINE)


@dataclass(frozen=True)
class Verdict:
    score: float | None  # None for an invalid reply
    reason: str
    prompt_tokens: int = 0
    completion_tokens: int = 0


def read_reply(reply: str) -> tuple[float | None, str]:
    """Return the score and its reason, or None and the whole reply."""
    reply = reply.strip()
    found = _SCORE.search(f"{reply}#" if reply.isdecimal() else reply)
    if not found or (score := float(found[1])) > 100:
        return None, reply
    return int(score) if score.is_integer() else score, reply[found.end() :].strip()


class _NotAChatReply(Exception):
    """A fault of the server and not a verdict, so it is never kept."""


class Judge:
    def __init__(
        self,
        model: str,
        url: str | None = None,
        template: Path | None = None,
        workers: int = 8,
        retries: int = 10,
        key_variable: str | None = None,
    ) -> None:
        self.model, self._workers, self._retries = model, workers, retries
        self.template = TEMPLATE if template is None else _read_template(template)
        self._sampling = SAMPLING
        self._openai = require("openai", "eval")
        # Whoever has pointed OpenAI's library at another server does not expect captions to go to OpenAI.
        self._endpoint = Endpoint(url or os.environ.get("OPENAI_BASE_URL") or OPENAI_URL, model, key_variable)
        self._endpoint.connect()

    @property
    def name(self) -> str:
        """Scores are comparable only under the same name."""
        if self.template == TEMPLATE:
            return self.model
        return f"{self.model} with template {digest(self.template)[:8]}"

    def verdicts(self, label: str, pairs: Sequence[tuple[str, str]], cache: Path) -> list[Verdict]:
        """Judge each (reference, prediction) of the run called `label`. No row is ever paid for twice."""
        url = self._endpoint.url.removesuffix("/") + "/"

        def verdict(number: int) -> Verdict:
            prompt = self._prompt(*pairs[number])
            inputs = [url, self.model, SAMPLING, label, number, prompt]
            try:
                reply, *tokens = remembered(cache, inputs, lambda: self._ask(prompt))
            except _NotAChatReply:
                return Verdict(None, "the server's reply was not a chat completion")
            finally:
                advance(1)
            return Verdict(*read_reply(reply), *tokens)

        with progress("Judging", len(pairs)) as advance, ThreadPoolExecutor(self._workers) as pool:
            return list(pool.map(verdict, range(len(pairs))))

    def _prompt(self, reference: str, prediction: str) -> str:
        # One pass and one line each, so that a caption cannot pose as a part of the template.
        texts = {"ground_truth": reference, "model_output": prediction}
        return _FIELD.sub(lambda found: " ".join(texts[found[1]].split()), self.template)

    def _ask(self, prompt: str) -> list[Any]:
        try:
            response = self._complete(prompt)
        except self._openai.OpenAIError as error:
            is_unauthorised = isinstance(error, self._openai.AuthenticationError)
            advice = "\nIf it needs a key, name that with --judge-key-variable" if is_unauthorised else ""
            raise PlotLLMError(
                f"the judge failed: {self._endpoint.without_key(str(error))[:300]}{advice}\n"
                "Its verdicts so far are kept, so the same command goes on from here"
            ) from None
        try:
            body = json.loads(response.content)
            reply, usage = body["choices"][0]["message"]["content"] or "", body.get("usage") or {}
            tokens = [int(usage.get(name) or 0) for name in ("prompt_tokens", "completion_tokens")]
            return [self._endpoint.without_key(reply, SHORTEST_KEY), *tokens]
        except (ValueError, LookupError, TypeError, AttributeError):
            raise _NotAChatReply from None

    def _complete(self, prompt: str) -> Any:
        """Leave out the settings that the endpoint rejects by name, as it does for reasoning models.

        Those get no other limit: their thinking counts towards it, and an answer that is cut off is empty.
        """
        while True:
            sent = self._sampling
            try:
                return self._endpoint.send(
                    self._retries, messages=[{"role": "user", "content": prompt}], **sent
                )
            except (self._openai.BadRequestError, self._openai.UnprocessableEntityError) as error:
                accepted = {name: value for name, value in sent.items() if name not in str(error)}
                if accepted == sent:
                    raise
                self._sampling = accepted


def _read_template(path: Path) -> str:
    try:
        template = path.read_text(encoding="utf-8")
    except (OSError, ValueError) as error:
        raise SettingError(f"cannot read the judge's template {path}: {error}") from error
    if len(set(_FIELD.findall(template))) < 2:
        raise SettingError(f"the judge's template {path} needs both {{ground_truth}} and {{model_output}}")
    return template
