"""The regions that are selected, and the strip of numbered regions under the stage."""

from collections.abc import Callable, Sequence

from plotllm.web import schemas
from plotllm.web.page.chips import Chip, draw_chip, light_of, region_chip
from plotllm.web.page.stage import Light, Stage


class Selection:
    def __init__(self, stage: Stage, k: int) -> None:
        self.stage, self.name = stage, ""
        self.colours: dict[int, str] = {}
        self.fine = False
        self.on_change: Callable[[], None] = lambda: None
        self._strip = [
            draw_chip(region_chip(slot), stage, lambda chip: self.toggle(chip.slots[0])) for slot in range(k)
        ]

    @property
    def slots(self) -> list[int]:
        return sorted(self.colours)

    @property
    def part(self) -> schemas.Part:
        return schemas.Part(name=self.name or "selection", slots=self.slots, fine=self.fine)

    def toggle(self, slot: int) -> None:
        """A named part that is corrected keeps its name and colour, and becomes whole regions."""
        if slot in self.colours:
            del self.colours[slot]
        else:
            self.colours[slot] = self.colours[self.slots[0]] if self.name else region_chip(slot).colour
        self._set(self.name if self.colours else "", self.colours)

    def choose(self, chip: Chip) -> None:
        self._set(chip.name, dict.fromkeys(chip.slots, chip.colour), chip.fine)

    def clear(self) -> None:
        self._set("", {})

    def follow(self, chips: Sequence[Chip]) -> None:
        """Light up what an answer cites. It becomes the selection, unless it is several named parts."""
        if len(chips) == 1:
            self.choose(chips[0])
        elif not any(chip.name for chip in chips):
            self._set("", light_of(chips).slots)
        else:
            self.clear()
            self.stage.light(light_of(chips))

    def _set(self, name: str, colours: dict[int, str], fine: bool = False) -> None:
        self.name, self.colours, self.fine = name, colours, fine
        self.stage.light(Light(parts=[(self.part, colours[self.slots[0]])]) if fine else Light(slots=colours))
        for slot, button in enumerate(self._strip):
            button.props["aria-pressed"] = slot in colours
        self.on_change()
