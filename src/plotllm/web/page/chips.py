"""Text in which the cited parts are coloured chips."""

from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass

from nicegui import ui

from plotllm.model.prompting import CITATION, cited_slots
from plotllm.web import schemas
from plotllm.web.page.stage import Light, Stage, colour


@dataclass(frozen=True)
class Chip:
    name: str
    slots: Sequence[int]
    colour: str
    fine: bool = False  # the model has a mask for `name`

    @property
    def part(self) -> schemas.Part:
        return schemas.Part(name=self.name, slots=list(self.slots), fine=self.fine)


def light_of(chips: Sequence[Chip]) -> Light:
    coarse = sorted((chip for chip in chips if not chip.fine), key=lambda chip: -len(chip.slots))
    return Light(
        slots={
            slot: chip.colour for chip in coarse for slot in chip.slots
        },  # as in exports, the smallest wins
        parts=[(chip.part, chip.colour) for chip in chips if chip.fine],
    )


def region_chip(slot: int) -> Chip:
    return Chip("", [slot], colour(slot))


def split_citations(text: str, k: int, fine: Container[str] = ()) -> Iterator[str | Chip]:
    """A named run of part tokens is one chip in a colour of its own; a bare token has its region's."""
    done = named = 0
    for found in CITATION.finditer(text):
        slots = cited_slots(found["run"])
        if slots[-1] >= k:
            continue
        if (between := text[done : found.start()]).strip() != ";":  # chips need no separator
            yield between
        if found["name"]:
            yield Chip(found["name"], slots, colour(named), found["name"] in fine)
            named += 1
        else:
            yield from map(region_chip, slots)
        done = found.end()
    yield text[done:]


def draw_chip(chip: Chip, stage: Stage, choose: Callable[[Chip], None]) -> ui.element:
    with ui.element("button").classes("chip").style(f"--colour: {chip.colour}") as button:
        if chip.name:
            ui.label(chip.name).classes("name")
        ui.label(" ".join(map(str, chip.slots))).classes("slots")
    button.props["title"] = " ".join(f"<part_{slot}>" for slot in chip.slots)
    button.on("click", lambda: choose(chip))
    button.on("mouseenter", js_handler=stage.in_browser(f"preview({light_of([chip]).model_dump_json()})"))
    return button.on("mouseleave", js_handler=stage.in_browser("preview(null)"))
