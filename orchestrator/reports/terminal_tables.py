"""Tables and coloured statuses for the terminal. Users' text goes in as `Text`, so it is never read as markup."""

from collections.abc import Iterable, Sequence

from rich.table import Table
from rich.text import Text

from workers.common.text import printable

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


def table(headers: Sequence[str], body: Iterable[Sequence[object]], right: Sequence[str] = ()) -> Table:
    """Builds a borderless table, without its empty columns. `right` names the right-aligned columns."""
    cells = [[cell if isinstance(cell, Text) else plain(cell) for cell in row] for row in body]
    used = [index for index in range(len(headers)) if any(row[index] for row in cells)]
    result = Table(box=None, pad_edge=False, header_style="dim", show_header=any(headers))
    for index in used:
        result.add_column(
            plain(headers[index]), justify="right" if headers[index] in right else "left", overflow="fold"
        )
    for row in cells:
        result.add_row(*(row[index] for index in used))
    return result
