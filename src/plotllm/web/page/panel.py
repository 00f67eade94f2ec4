"""The side panel: a box to find parts, the chat, and what can be done with the selection."""

from nicegui import ui

from plotllm.model.prompting import list_slots
from plotllm.web.limits import MAX_CHARACTERS
from plotllm.web.page.conversation import Conversation
from plotllm.web.page.selection import Selection
from plotllm.web.service import Service

HINT = "Ask about the object, or click some of its regions. Parts that the model cites light up."
HINT_WITHOUT_PARTS = "This model has no part tokens. It can only answer questions about the whole object."


class Panel:
    def __init__(self, service: Service, selection: Selection) -> None:
        self.selection, self.has_parts = selection, service.model.config.part_tokens
        self.phrase = _text_box("Find a part, such as the backrest").classes("finder")
        self.phrase.on("keydown.enter", self._find).set_visibility(self.has_parts)
        with self.phrase.add_slot("prepend"):
            ui.icon("search")
        with ui.element().classes("scroller"):
            log = ui.element().classes("log").props("role=log")
        log.props["data-hint"] = HINT if self.has_parts else HINT_WITHOUT_PARTS
        self.chat = Conversation(service, selection, log)
        with ui.element().classes("composer"):
            self._add_actions()
            self._add_question()
        selection.on_change = self.chat.on_change = self.refresh
        self.refresh()

    def refresh(self) -> None:
        count, ready = len(self.selection.slots), bool(self.chat.object_id)
        idle = ready and not self.chat.busy
        for button in (self.describe, self.name_parts, self.cite, self.restart, self.send):
            button.set_enabled(idle)
        for box in (self.phrase, self.question):
            box.set_enabled(ready)
        self.describe.set_text(f"Describe {count} region{'s' * (count > 1)}" if count else "Describe it")
        self.name_parts.set_visibility(self.has_parts and not count)
        self.cite.set_visibility(self.has_parts and count > 0)
        self.deselect.set_visibility(count > 0)
        self.send.set_visibility(not self.chat.busy)
        self.stop.set_visibility(self.chat.busy)

    def _add_actions(self) -> None:
        with ui.element().classes("actions"):
            self.describe = ui.button(on_click=self.chat.describe)
            self.name_parts = ui.button("Name all parts", on_click=self.chat.name_parts)
            self.cite = ui.button("Use in question", on_click=self._cite)
            self.deselect = ui.button("Clear", on_click=self.selection.clear)
            ui.space()
            self.restart = ui.button(icon="add_comment", on_click=self.chat.restart)
            self.restart.props('aria-label="New chat" title="New chat"')

    def _add_question(self) -> None:
        self.question = _text_box("Ask a question").on("keydown.enter", self._ask)
        with self.question.add_slot("append"):
            self.send = ui.button(icon="arrow_upward", on_click=self._ask).props("aria-label=Send")
            self.stop = ui.button(icon="stop", on_click=self.chat.stop).props("aria-label=Stop")

    async def _ask(self) -> None:
        if question := self._take(self.question):
            await self.chat.ask(question)

    async def _find(self) -> None:
        if phrase := self._take(self.phrase):
            await self.chat.find(phrase)

    def _take(self, box: ui.input) -> str:
        if self.chat.busy:
            return ""
        text, box.value = box.value or "", ""
        return text.strip()

    def _cite(self) -> None:
        self.question.value = (
            f"{(self.question.value or '').strip()} {list_slots(self.selection.slots)} ".lstrip()
        )
        self.question.run_method("focus")


def _text_box(purpose: str) -> ui.input:
    box = ui.input(placeholder=purpose).props(f"borderless dense maxlength={MAX_CHARACTERS} autocomplete=off")
    box.props["aria-label"] = purpose
    return box.classes("box")
