"""Draws the result of `phonerack pick` in the terminal."""

from collections.abc import Sequence

from rich.console import Console
from rich.padding import Padding

from orchestrator.analysis.picking.cells import PhoneModel
from orchestrator.analysis.picking.figures import FILE_SIZE
from orchestrator.api_models.picks import Pick, PickRow
from orchestrator.reports.run.rows import VIRTUAL_NOTE
from orchestrator.reports.terminal_tables import plain, table
from workers.common.text import number, some

_STYLES = {"best": "bold green", "close": "green", "beaten": "", "ruled_out": "dim"}
_MOST_ROWS = 40
_NARROWEST_REASON = 28


def print_picks(console: Console, picks: Sequence[Pick], limited: Sequence[str]) -> None:
    """Prints each phone model's choice and cells. `limited` names the figures that have a limit."""
    for one in picks:
        _print_pick(console, one, limited)
        console.print()
    if any(one.virtual for one in picks):
        console.print(plain(VIRTUAL_NOTE, "dim"))


def _print_pick(console: Console, pick: Pick, limited: Sequence[str]) -> None:
    place = PhoneModel(pick.model, pick.soc, pick.virtual).label
    place += f" ({some(pick.phones, 4)}; the worst counts)" if len(pick.phones) > 1 else ""
    if pick.best:
        console.print(plain(f"Best on {place}: {pick.best.label}", "bold green"))
    else:
        console.print(plain(f"Nothing qualifies on {place}.", "bold red"))
    if pick.close:
        console.print(plain(f"Too close to call: {some([row.label for row in pick.close], 4)}"))
    rows, names = pick.rows[:_MOST_ROWS], list(dict.fromkeys([pick.figure, *limited, FILE_SIZE]))
    if len(names) > 3 and FILE_SIZE not in (pick.figure, *limited):
        names.remove(FILE_SIZE)  # the reasons need the room
    body = [[plain(row.label, _STYLES[row.outcome]), *(_value(row, name) for name in names)] for row in rows]
    headers, reasons = ["cell", *names], ["; ".join(one.message for one in row.reasons) or "best" for row in rows]
    if table(headers, body).width + _NARROWEST_REASON <= console.width:
        explained = [[*cells, why] for cells, why in zip(body, reasons, strict=True)]
        console.print(table([*headers, ""], explained, names, prose=True))
    else:
        console.print(table(headers, body, names))
        losers = [(row.label, why) for row, why in zip(rows, reasons, strict=True) if row.reasons]
        console.print(Padding(table(("", ""), losers), (1, 0, 0, 0), expand=False) if losers else "", end="")
    if len(pick.rows) > len(rows):
        console.print(f"and {len(pick.rows) - len(rows)} more in --json", style="dim")
    for note in pick.notes:
        console.print(plain(note, "yellow"))


def _value(row: PickRow, name: str) -> str:
    return number(row.figures[name]) + " (throttled)" * (name in row.throttled) if name in row.figures else ""
