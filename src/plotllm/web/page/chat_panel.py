"""The chat: questions, streamed answers with their parts as chips, and phrases to find."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import anyio
from nicegui import ui

from plotllm import Selection
from plotllm.inference.results import reading_note
from plotllm.model.prompting import CITATION, PART, cited_slots, list_slots
from plotllm.web import schemas
from plotllm.web.page.desk import Desk
from plotllm.web.page.stage import css_colour
from plotllm.web.page.workbench import Workbench
from plotllm.web.refusals import MAX_CHARACTERS, MISTAKES, explain

LONGEST_ANSWER = 512  # tokens; generous, since there is a stop button
HINT = "Ask about the object, or about the part that is selected. Parts that the answer cites light up."
HINT_WITHOUT_PARTS = "This model has no part tokens. It can only answer questions about the whole object."


@dataclass
class Turn:
    bench: Workbench
    reply: ui.element
    refused: bool = False


class ChatPanel:
    """One answer runs at a time."""

    def __init__(self, desk: Desk, finder: ui.element) -> None:
        """The box for phrases goes into `finder`."""
        self.desk, self._has_parts = desk, desk.service.model.config.part_tokens
        self._running: anyio.CancelScope | None = None
        self._bench: Workbench | None = None
        with finder:
            self.phrase = _text_box("Find a part, such as the backrest").on("keydown.enter", self._find)
            with self.phrase.add_slot("append"):
                ui.button(icon="search", on_click=self._find).props("aria-label=Search")
        finder.set_visibility(self._has_parts)
        with ui.element().classes("scroller").props("tabindex=0 aria-label=Chat") as self.scroller:
            self.log = ui.element().classes("log").props("role=log")
        self.log.props["data-hint"] = HINT if self._has_parts else HINT_WITHOUT_PARTS
        with ui.element().classes("composer"):
            with ui.element().classes("actions"):
                self.describe = ui.button("Describe it", on_click=self._describe)
                self.cite = ui.button("Use in question", on_click=self._cite)
                ui.space()
                self.new_chat = ui.button(icon="add_comment", on_click=self._restart)
                self.new_chat.props('aria-label="New chat" title="New chat"')
            self.question = _text_box("Ask a question").on("keydown.enter", self._ask)
            with self.question.add_slot("append"):
                self.send = ui.button(icon="arrow_upward", on_click=self._ask).props("aria-label=Send")
                self.halt = ui.button(icon="stop", on_click=self.stop).props("aria-label=Stop")
        desk.watchers.append(self.refresh)

    def stop(self) -> None:
        if self._running:
            self._running.cancel()

    def refresh(self) -> None:
        bench = self.desk.bench
        if bench is not None and bench is not self._bench:  # slots mean something else now
            self._bench = bench
            self._restart()
        is_lit = bool(self._has_parts and bench and (bench.cited or bench.editor.selected))
        for button in (self.describe, self.cite, self.new_chat, self.send):
            button.set_enabled(bool(bench) and not self._running)
        for box in (self.phrase, self.question):
            box.set_enabled(bool(bench))
        self.describe.set_text("Describe the part" if is_lit else "Describe it")
        self.cite.set_visibility(is_lit)
        self.send.set_visibility(not self._running)
        self.halt.set_visibility(bool(self._running))

    async def find(self, phrase: str) -> bool:
        """List and light what a phrase means. Return whether the phrase was accepted."""
        with self._turn(f"Find {phrase}") as turn:
            bench = turn.bench
            found = await self.desk.service.think(lambda: bench.chat.find(schemas.Finding(text=phrase).text))
            await self.desk.act(partial(_list, found))
            if not found.slots:
                self._say(turn.reply, found.text or "Not found.")
            elif not turn.reply.is_deleted:
                with turn.reply:
                    self._add_chip(found, found.name, bench.colours([found])[0])
                    ui.label(reading_note(phrase, found.meaning, found.confidence)).classes("note")
                    ui.label(PART.sub("", found.text).strip(" ,") if found.unsure else "").classes("note")
        return not turn.refused

    async def _find(self) -> None:
        if phrase := self._take(self.phrase):
            self._give_back(self.phrase, phrase, await self.find(phrase))

    async def _ask(self) -> None:
        if question := self._take(self.question):
            with self._turn(question) as turn:
                await self._answer(turn, question)
            self._give_back(self.question, question, not turn.refused)

    async def _describe(self) -> None:
        part = await self.desk.act(lambda bench: bench.current if self._has_parts else None)
        if self.desk.bench:
            with self._turn(f"Describe {list_slots(part.slots) if part else 'this object'}") as turn:
                await self._answer(turn, turn.bench.object.describing(part))

    async def _answer(self, turn: Turn, question: str) -> None:
        chat, text = turn.bench.chat, ""
        asking = schemas.Asking(question=question, max_new_tokens=LONGEST_ANSWER)
        selection = chat.selection = await self.desk.act(lambda bench: bench.current)
        async for piece in self.desk.service.stream(chat, asking):
            text += piece
            self._say(turn.reply, text)
        answer = chat.last
        assert answer is not None
        parts = await self.desk.service.think(lambda: answer.parts)
        self._say(turn.reply, answer.text or "(no answer)", parts)
        about = parts or ([] if answer.selection is None else [answer.selection])
        # An answer about the selection leaves it as it is. One about an absent part puts out the light.
        if about and not all(_is_same(each, selection) for each in about):
            await self.desk.act(lambda bench: bench.cite(about))

    async def _cite(self) -> None:
        if part := await self.desk.act(lambda bench: bench.current):
            self.desk.stage.run_method("type", self.question.html_id, list_slots(part.slots))

    def _restart(self) -> None:
        self.stop()
        self.log.clear()
        if self._bench:
            self._bench.chat = self._bench.object.chat()

    def _take(self, box: ui.input) -> str:
        if self._running or not self.desk.bench:
            return ""
        text, box.value = box.value or "", ""
        return text.strip()

    def _give_back(self, box: ui.input, text: str, accepted: bool) -> None:
        if not accepted and not box.value:
            box.value = text

    @contextmanager
    def _turn(self, question: str) -> Iterator[Turn]:
        """Show a question and yield the place of its answer, which then shows any stop or mistake."""
        assert self.desk.bench is not None
        self.stop()
        self.desk.report("")
        with self.log:
            self._say(ui.element().classes("message question"), question)
            turn = Turn(self.desk.bench, ui.element().classes("message answer").props("aria-busy=true"))
        self.log.client.run_javascript(f"getHtmlElement({json.dumps(self.scroller.html_id)}).scrollTop = 0")
        scope = self._running = anyio.CancelScope()
        self.refresh()
        try:
            with scope:
                yield turn
        except MISTAKES as error:
            turn.refused = True
            advice = ". Start a new chat." if "conversation is too long" in str(error) else ""
            self._say(turn.reply.classes("problem"), explain(error) + advice)
        finally:
            if not turn.reply.is_deleted:
                turn.reply.props(remove="aria-busy").classes("stopped" if scope.cancel_called else "")
            if self._running is scope:
                self._running = None
                self.desk.refresh()

    def _say(self, message: ui.element, text: str, parts: Sequence[Selection] = ()) -> None:
        """Each run of part tokens becomes the chip of one of `parts`, or else a chip for each region."""
        if message.is_deleted or (bench := self._bench) is None:  # the chat was restarted, or its page closed
            return
        unplaced, done = list(zip(parts, bench.colours(parts), strict=True)), 0
        with message.clear():
            for run in CITATION.finditer(text) if self._has_parts else []:
                if (slots := cited_slots(run["run"]))[-1] >= bench.object.k:
                    continue
                if (between := text[done : run.start()]).strip() not in ("", ";"):  # chips need no separator
                    ui.label(between)
                known = next((pair for pair in unplaced if pair[0].slots == slots), None)
                if known and (run["name"] or known[0].found):
                    unplaced = [pair for pair in unplaced if pair is not known]
                    self._add_chip(known[0], run["name"], known[1])
                elif run["name"]:
                    self._add_chip(bench.object.select(slots, run["name"]), run["name"], slots[0])
                else:
                    for slot in slots:
                        self._add_chip(bench.object.select([slot]), "", slot)
                done = run.end()
            if text[done:]:
                ui.label(text[done:])

    def _add_chip(self, part: Selection, name: str | None, colour: int) -> None:
        with ui.element("button").classes("chip").style(f"--colour: {css_colour(colour)}") as chip:
            if name:
                ui.label(name).classes("name")
            ui.label(" ".join(map(str, part.slots))).classes("slots")
        chip.props["title"] = " ".join([name or "", *(f"<part_{slot}>" for slot in part.slots)]).strip()
        chip.on("click", lambda: self.desk.act(lambda bench: bench.cite([part])))
        chip.on("mouseenter", lambda: self.desk.act(lambda bench: bench.peek(part)))
        chip.on("mouseleave", lambda: self.desk.act(lambda bench: bench.peek(None)))


def _is_same(cited: Selection, selection: Selection | None) -> bool:
    """A model may know a selection only by its regions."""
    return cited is selection or bool(selection and not cited.found and cited.slots == selection.slots)


def _list(found: Selection, bench: Workbench) -> None:
    bench.to_list()
    bench.editor.add(found if found.slots else [])


def _text_box(purpose: str) -> ui.input:
    box = ui.input(placeholder=purpose).props(f"borderless dense maxlength={MAX_CHARACTERS} autocomplete=off")
    box.props["aria-label"] = purpose
    return box.classes("box")
