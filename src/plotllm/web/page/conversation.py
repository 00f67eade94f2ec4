"""The chat: questions, streamed answers, and phrases to find."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

import anyio
from nicegui import ui

from plotllm.inference.results import reading_note
from plotllm.model.prompting import PART, UNSURE, list_slots
from plotllm.web import schemas
from plotllm.web.page.chips import Chip, draw_chip, split_citations
from plotllm.web.page.selection import Selection
from plotllm.web.page.stage import colour
from plotllm.web.problems import MISTAKES, explain
from plotllm.web.service import Service

LONGEST_ANSWER = 512  # tokens; generous, since there is a stop button


class Conversation:
    """One page's turns about one object, drawn into `log`. One answer runs at a time."""

    def __init__(self, service: Service, selection: Selection, log: ui.element) -> None:
        self.service, self.selection, self.log = service, selection, log
        self.object_id = ""
        self.history: list[tuple[str, str]] = []
        self.on_change: Callable[[], None] = lambda: None
        self._running: anyio.CancelScope | None = None
        self._citable = service.model.config.k * service.model.config.part_tokens

    @property
    def busy(self) -> bool:
        return self._running is not None

    def stop(self) -> None:
        if self._running:
            self._running.cancel()

    def restart(self) -> None:
        self.stop()
        self.history = []
        self.log.clear()
        self.selection.clear()

    async def ask(self, question: str) -> None:
        with self._turn(question) as reply:
            await self._stream(
                reply, schemas.Asking(question=question, history=self.history, max_new_tokens=LONGEST_ANSWER)
            )

    async def describe(self) -> None:
        slots = self.selection.slots
        with self._turn(f"Describe {list_slots(slots) if slots else 'this object'}") as reply:
            describing = schemas.Describing(slots=slots or None, max_new_tokens=LONGEST_ANSWER)
            await self._stream(reply, await self.service.describing(self.object_id, describing))

    async def find(self, phrase: str) -> None:
        with self._turn(f"Find {phrase}") as reply:
            found = await self.service.find(self.object_id, schemas.Finding(text=phrase))
            if not found.slots:
                self.selection.clear()
            chip = Chip(found.name, found.slots, colour(0), found.fine)
            remark = reading_note(phrase, found.meaning, found.confidence)
            doubt = PART.sub("", found.text).strip(" ,") if found.unsure else ""
            self._answer(reply, [chip, remark, doubt] if found.slots else [found.text or "Not found."])

    async def name_parts(self) -> list[schemas.Part]:
        parts: list[schemas.Part] = []
        with self._turn("Name all the parts") as reply:
            parts = await self.service.parts(self.object_id)
            chips = [
                Chip(part.name, part.slots, colour(number), part.fine) for number, part in enumerate(parts)
            ]
            self._answer(
                reply,
                chips
                or [
                    UNSURE
                    if (await self.service.info(self.object_id)).unsure
                    else "The model named no parts."
                ],
            )
        return parts

    async def _stream(self, reply: ui.element, asking: schemas.Asking) -> None:
        text = ""
        async for event in self.service.ask(self.object_id, asking):
            if isinstance(event, schemas.Piece):
                text += event.piece
                self._fill(reply, split_citations(text, self._citable))
            else:
                self.history.append((event.question, event.text))
                fine = {part.name for part in event.parts if part.fine}
                self._answer(reply, list(split_citations(event.text or "(no answer)", self._citable, fine)))

    @contextmanager
    def _turn(self, question: str) -> Iterator[ui.element]:
        """Show a question and yield the place of its answer, which then shows any stop or mistake."""
        self.stop()
        with self.log:
            self._fill(ui.element().classes("message question"), split_citations(question, self._citable))
            reply = ui.element().classes("message answer").props("aria-busy=true")
        scope = self._running = anyio.CancelScope()
        self.on_change()
        try:
            with scope:
                yield reply
        except MISTAKES as error:
            advice = ". Start a new chat." * ("conversation is too long" in str(error))
            self._fill(reply.classes("problem"), [explain(error) + advice])
        finally:
            if not reply.is_deleted:
                reply.props(remove="aria-busy").classes("stopped" if scope.cancel_called else "")
            if self._running is scope:
                self._running = None
                self.on_change()

    def _answer(self, reply: ui.element, items: Sequence[str | Chip]) -> None:
        self._fill(reply, items)
        chips = [item for item in items if isinstance(item, Chip)]
        if chips and not reply.is_deleted:
            self.selection.follow(chips)

    def _fill(self, message: ui.element, items: Iterable[str | Chip]) -> None:
        if message.is_deleted:  # the chat was restarted, or its page closed
            return
        with message.clear():
            for item in items:
                if isinstance(item, Chip):
                    draw_chip(item, self.selection.stage, self.selection.choose)
                elif item:
                    ui.label(item)
