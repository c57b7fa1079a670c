"""Fits the sections of a report into a number of bytes, by leaving out whole items."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from workers.common.text import plural

# Every unfolded section gets this many items before any gets more, so that no long list pushes out the others.
_SHARES = (1, 5, 25)


@dataclass
class ReportBlock:
    """A report section that is filled item by item, while there is room. A lower `rank` is more important."""

    noun: str
    rank: int
    opening: str
    items: Sequence[Any]
    draw: Callable[[Any], str]
    closing: str = ""
    folded: bool = False
    shown: list[str] = field(default_factory=list)

    @property
    def text(self) -> str:
        return "\n".join([self.opening, *self.shown]) + self.closing if self.shown else ""

    def grow(self, most: int, room: int) -> int:
        """Renders items until `most` are shown or the next does not fit in `room` bytes. Returns the bytes left."""
        for item in self.items[len(self.shown) : most]:
            line = self.draw(item)
            cost = utf8_size(f"\n{line}" if self.shown else f"\n\n{self.opening}\n{line}{self.closing}")
            if cost > room:
                break
            self.shown.append(line)
            room -= cost
        return room


def utf8_size(text: str) -> int:
    return len(text.encode())


def _left_out(sections: Sequence[ReportBlock]) -> str:
    counts = [(len(section.items) - len(section.shown), section.noun) for section in sections]
    parts = [plural(count, noun) for count, noun in counts if count]
    return f"Left out for lack of room: {', '.join(parts)}." if parts else ""


def fit(top: str, sections: Sequence[ReportBlock], bottom: str, most_bytes: int) -> str | None:
    """Joins the top, as many items as fit, and the bottom. Returns None if it is too long even with no items."""

    def page() -> str:
        return "\n\n".join(filter(None, [top, *(one.text for one in sections), _left_out(sections), bottom])) + "\n"

    # With nothing shown, the note of what was left out is at its longest.
    room = most_bytes - utf8_size(page())
    if room < 0:
        return None
    ranked = sorted(sections, key=lambda section: section.rank)
    for share in _SHARES:
        for section in ranked:
            room = section.grow(0 if section.folded else share, room)
    for section in ranked:
        room = section.grow(len(section.items), room)
        if len(section.shown) < len(section.items):
            break
    return page()
