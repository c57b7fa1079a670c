"""Tables and coloured statuses for the terminal. Users' text goes in as `Text`, so it is never read as markup."""

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import zip_longest

from rich.cells import cell_len
from rich.console import Console, ConsoleOptions
from rich.text import Text

from workers.common.text import printable

_GAP = "  "
_LEAST_PROSE = 20
_STYLES = {
    "red": ("failed", "worse", "error", "quarantined", "boot-looping"),
    "green": ("passed", "better", "built", "cached", "ready"),
    "yellow": ("inconclusive", "unknown", "notice", "cancelled", "recovering", "held", "unauthorized", "recovery"),
    "cyan": ("running", "busy"),
}


def plain(text: object, style: str = "") -> Text:
    """Wraps a value as printable `Text`, which Rich does not parse as markup."""
    return Text(printable("" if text is None else str(text)), style)


def status_style(status: str | None) -> str:
    return next((style for style, statuses in _STYLES.items() if status in statuses), "dim")


def status_text(status: str | None) -> Text:
    return plain(status, status_style(status))


class TextTable:
    """A borderless table that wraps its cells only between words.

    If the columns' longest words do not fit side by side, the widest columns move to lines below each row.
    """

    def __init__(
        self, headers: Sequence[str], rows: Sequence[Sequence[Text]], right: Sequence[str], prose: bool
    ) -> None:
        self._prose = len(headers) - 1 if prose else None
        self._headers, self._rows, self._right = [plain(one, "dim") for one in headers], rows, right

    def _widest(self, column: int, split: Callable[[str], list[str]]) -> int:
        cells = (row[column].plain for row in (self._headers, *self._rows))
        return max((cell_len(part) for cell in cells for part in split(cell)), default=0)

    @property
    def width(self) -> int:
        """The width at which nothing wraps."""
        return sum(width + len(_GAP) for width in self._widths(sys.maxsize).values()) - len(_GAP)

    def _widths(self, room: int) -> dict[int, int]:
        """Returns the width of each column that stays in the row. Empty columns have none."""
        used = [at for at in range(len(self._headers)) if any(row[at] for row in self._rows)]
        least = {at: max(1, self._widest(at, str.split)) for at in used}

        def is_over(widths: Mapping[int, int]) -> bool:
            return sum(widths.values()) + len(_GAP) * (len(widths) - 1) > room

        while len(least) > 1 and is_over(least):
            del least[max(list(least)[1:], key=least.__getitem__)]
        widths = {at: min(room, max(least[at], self._widest(at, str.splitlines))) for at in least}
        while is_over(widths):
            roomy = (at for at in widths if widths[at] > least[at])
            widths[max(roomy, key=lambda at: (at == self._prose and widths[at] > _LEAST_PROSE, widths[at]))] -= 1
        return widths

    def _lines(self, console: Console, row: Sequence[Text], widths: Mapping[int, int]) -> Iterator[Text]:
        wrapped = [_wrapped(console, row[at], width) for at, width in widths.items()]
        for parts in zip_longest(*wrapped):
            cells = [part or Text() for part in parts]
            for cell, (at, width) in zip(cells, widths.items(), strict=True):
                cell.align("right" if self._headers[at].plain in self._right else "left", width)
            line = Text(_GAP).join(cells)
            line.rstrip()
            yield line

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[Text]:
        room = options.max_width
        widths = self._widths(room)
        if any(self._headers[at] for at in widths):
            yield from self._lines(console, self._headers, widths)
        for row in self._rows:
            yield from self._lines(console, row, widths)
            for at in (at for at, cell in enumerate(row) if cell and at not in widths):
                text = Text.assemble(self._headers[at], (": " * bool(self._headers[at]), "dim"), row[at])
                indent = _GAP if all(cell_len(word) + len(_GAP) <= room for word in text.plain.split()) else ""
                yield from (Text(indent) + line for line in _wrapped(console, text, room - len(indent)))


def _wrapped(console: Console, text: Text, width: int) -> list[Text]:
    lines = list(text.wrap(console, width, overflow="fold"))
    for line in lines:
        line.rstrip()
    return lines


def table(
    headers: Sequence[str], body: Iterable[Sequence[object]], right: Sequence[str] = (), *, prose: bool = False
) -> TextTable:
    """Builds a table, without its empty columns. `right` names the right-aligned ones. `prose` wraps the last first."""
    rows = [[cell if isinstance(cell, Text) else plain(cell) for cell in row] for row in body]
    return TextTable(headers, rows, right, prose)
