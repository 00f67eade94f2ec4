"""A larger model behind an OpenAI-compatible endpoint, which answers with the same tools."""

import base64
import json
import os
from collections import defaultdict
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from urllib.parse import urlsplit

from plotllm.engines.decoding import Decoding
from plotllm.errors import ModelError, PromptError, SettingError
from plotllm.extras import require
from plotllm.inference.results import Selection, Selections
from plotllm.inference.speakers import Conversation, Reply, Speaker, Turn
from plotllm.inference.tools import Tools, schemas, tokens
from plotllm.model.prompting import CITATION, check_question, check_slots, cited_slots
from plotllm.settings import is_loopback

OPENAI_KEY, OPENAI = "OPENAI_API_KEY", ("https", "api.openai.com")
MOST_ROUNDS = 8  # of tool calls, for one answer
PATIENCE = 300  # seconds; a local server may have to load its model first
INSTRUCTIONS = """\
You answer questions about one 3D object. Take every fact from the tools, and never guess one.
Name each part that you speak of, and put its tokens after the name exactly as a tool gave them, as in \
"the legs <part_1> <part_4>". If a tool says that a part is not present, say that you see none, whatever the \
question assumes. If it is not sure, say so. If the shape cannot tell, as with weight, material or price, \
say that. Answer in a sentence or two."""


@dataclass(frozen=True)
class Endpoint:
    """An OpenAI-compatible server, such as Ollama's at http://localhost:11434/v1, and a model on it.

    `key_variable` names the environment variable that holds its key, if it needs one. With `images`, each
    question comes with a picture of the object.
    """

    url: str
    model: str
    key_variable: str | None = None
    images: bool = False

    def __post_init__(self) -> None:
        try:
            address = urlsplit(self.url)
            is_valid = address.scheme in ("http", "https") and address.hostname and address.port != 0
        except ValueError:
            is_valid = False
        # These messages quote neither setting, in case a key was put there.
        if not is_valid:
            raise SettingError("the endpoint must be a URL such as http://localhost:11434/v1")
        if address.username or address.password or address.query:
            raise SettingError(
                "the endpoint's URL cannot hold a password or a query; name its key's variable"
            )
        if not self.model.strip():
            raise SettingError("name the endpoint's model, such as qwen3:8b")
        if (self.key_variable or "").upper() == OPENAI_KEY and not self._is_openai:
            raise SettingError(
                f"{OPENAI_KEY} goes only to OpenAI; put this endpoint's key in another variable"
            )
        self._key()

    def _key(self) -> str:
        variable = self.key_variable or (OPENAI_KEY if self._is_openai else None)
        key = os.environ.get(variable, "").strip() if variable else ""
        if variable and not (key and key.isascii() and key.isprintable()):
            which = "the variable that you named" if self.key_variable else variable
            advice = ". Name a variable, not the key itself" if self.key_variable else ""
            raise SettingError(f"{which} holds no key for the endpoint{advice}")
        return key

    @property
    def _is_openai(self) -> bool:
        return urlsplit(self.url)[:2] == OPENAI

    @cached_property
    def _http(self) -> Any:
        is_local = is_loopback(urlsplit(self.url).hostname or "")
        # Neither a redirect nor a proxy may carry to another machine what was meant for this one.
        return require("openai", "assistants").DefaultHttpxClient(
            follow_redirects=False, trust_env=not is_local
        )

    def connect(self) -> None:
        """Fail now if the client library is missing. Nothing is sent."""
        self._http  # noqa: B018

    def send(self, retries: int, **request: Any) -> Any:
        """Return the raw response to one chat request. No key goes with it but this endpoint's own."""
        openai, key = require("openai", "assistants"), self._key()
        client = openai.OpenAI(
            api_key=key or "none",
            base_url=self.url,
            timeout=PATIENCE,
            max_retries=retries,
            http_client=self._http,
        )
        # The library would add headers from OPENAI_* variables, which are meant for OpenAI alone.
        kept = ("accept", "content-type", "user-agent")
        headers = {
            name: openai.Omit()
            for name in client.default_headers
            if name.lower() not in kept and not self._is_openai
        }
        headers["Authorization"] = f"Bearer {key}" if key else openai.Omit()
        return client.chat.completions.with_raw_response.create(
            model=self.model, extra_headers=headers, **request
        )

    def without_key(self, text: str, shortest: int = 1) -> str:
        """Servers quote keys in their errors. A key with fewer than `shortest` characters is left in."""
        key = self._key()
        return text.replace(key, "[key]") if len(key) >= shortest else text

    def complete(self, request: dict[str, Any], settings: dict[str, Any]) -> Generator[Any, None, None]:
        """Yield the message's pieces, or all of it as one. `settings` loses any that the server rejects."""
        openai = require("openai", "assistants")
        try:
            while True:
                try:
                    response = self.send(retries=1, **request, **settings).parse()
                    break
                except openai.BadRequestError as error:
                    if settings.pop(error.param, None) is None:  # reasoning models take no temperature
                        raise
            if not request["stream"]:
                yield response.choices[0].message
                return
            with response:
                yield from (chunk.choices[0].delta for chunk in response if chunk.choices)
        except (
            Exception
        ) as error:  # the library passes on its HTTP client's errors, and does not check replies
            is_ours = isinstance(error, openai.OpenAIError)
            reason = str(error) if is_ours else f"it did not reply as a chat model ({type(error).__name__})"
            raise ModelError(f"the endpoint {self.url} failed: {self.without_key(reason)[:300]}") from None


class EndpointSpeaker(Speaker):
    def __init__(self, endpoint: Endpoint, between_tokens: Callable[[], None] | None) -> None:
        self._endpoint, self._between_tokens = endpoint, between_tokens

    def conversation(self) -> Conversation:
        def checked(turn: Turn) -> Iterator[Reply]:
            check_question(turn.question)
            tools = Tools(turn.whole, turn.selection)
            check_slots(cited_slots(turn.question), tools.whole.k)
            return self._growing(turn, tools)

        return checked

    def _growing(self, turn: Turn, tools: Tools) -> Iterator[Reply]:
        messages, decoding, text = self._messages(turn, tools), turn.decoding, ""
        offered = [{"type": "function", "function": each} for each in schemas()]
        settings = {"temperature": decoding.temperature, "seed": decoding.seed}
        if decoding.max_new_tokens != Decoding().max_new_tokens:  # the default would end a model's thinking
            settings["max_tokens"] = decoding.max_new_tokens
        for _ in range(MOST_ROUNDS):
            said = ""
            calls: dict[int, dict[str, str]] = defaultdict(lambda: {"id": "", "name": "", "arguments": ""})
            request = {"messages": messages, "tools": offered, "stream": turn.streaming}
            with closing(self._endpoint.complete(request, settings)) as pieces:
                for piece in pieces:
                    if self._between_tokens is not None:
                        self._between_tokens()
                    said += piece.content or ""
                    _gather(calls, piece.tool_calls or [])
                    yield Reply(f"{text} {said.strip()}".strip(), [])
            text = f"{text} {said.strip()}".strip()
            if not calls:
                break
            written = [
                {"id": each.pop("id") or f"call_{number}", "type": "function", "function": each}
                for number, each in calls.items()
            ]
            messages.append({"role": "assistant", "content": said, "tool_calls": written})
            for entry, call in zip(written, calls.values(), strict=True):
                result = _result(tools, **call)
                messages.append({"role": "tool", "tool_call_id": entry["id"], "content": result})
        if calls:
            raise ModelError(f"{self._endpoint.model} gave no answer in {MOST_ROUNDS} rounds of tool calls")
        if not text:
            raise ModelError(f"{self._endpoint.model} gave an empty answer")
        parts = _cited(text, tools)
        asked = [use.parts[0] for use in tools.uses if use.arguments and not tools.is_whole(use.parts[0])]
        yield Reply(text, [], tools=tools.uses, parts=parts, topic=parts or asked[-1:])

    def _messages(self, turn: Turn, tools: Tools) -> list[dict[str, Any]]:
        instructions, selection = INSTRUCTIONS, turn.selection
        if selection is not None and selection.slots:
            instructions += (
                f' The user has selected {tokens(selection)}. Tools know it as "the selection". It is '
                'what "this" or "it" means unless a later turn was about another part.'
            )
        messages: list[dict[str, Any]] = [{"role": "system", "content": instructions}]
        for question, answer in turn.history:
            messages += [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]
        content: Any = turn.question
        if self._endpoint.images:
            png = base64.b64encode(Selections(tools.whole, [])._repr_png_()).decode()
            picture = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{png}"}}
            content = [{"type": "text", "text": turn.question}, picture]
        return [*messages, {"role": "user", "content": content}]


def _gather(calls: dict[int, dict[str, str]], pieces: list[Any]) -> None:
    """A stream spreads each call over many pieces, under one index."""
    for number, piece in enumerate(pieces):
        call = calls[number if getattr(piece, "index", None) is None else piece.index]
        call["id"] = piece.id or call["id"]
        if piece.function is not None:
            arguments = piece.function.arguments or ""
            call["name"] += piece.function.name or ""
            call["arguments"] += arguments if isinstance(arguments, str) else json.dumps(arguments)


def _result(tools: Tools, name: str, arguments: str) -> str:
    """The model reads its own mistakes, and may try again."""
    try:
        return json.dumps(tools.call(name, json.loads(arguments or "{}")).result)
    except (PromptError, json.JSONDecodeError) as error:
        return json.dumps({"error": str(error)})


def _cited(text: str, tools: Tools) -> list[Selection]:
    """Give each run of part tokens the mask that a tool found under those very tokens, if one did."""
    # The parts that it asked for by name come before those of a list.
    found = [part for use in sorted(tools.uses, key=lambda each: not each.arguments) for part in use.parts]
    runs = [
        [slot for slot in cited_slots(each["run"]) if slot < tools.whole.k]
        for each in CITATION.finditer(text)
    ]
    return [
        next((part for part in found if part.slots == slots), None) or tools.whole.select(slots)
        for slots in runs
        if slots
    ]
