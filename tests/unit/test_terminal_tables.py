"""The tables that every command prints."""

import io
from collections import Counter

from hypothesis import given, settings
from hypothesis import strategies as st
from rich.cells import cell_len
from rich.console import Console

from orchestrator.reports.terminal_tables import table

WORD = st.text("ab-_/=.[中", min_size=1, max_size=12) | st.integers(13, 80).map("x".__mul__)
CELL = st.lists(WORD, max_size=4).map(" ".join)


def drawn(headers, rows, right=(), width=80):
    Console(file=(text := io.StringIO()), width=width).print(table(headers, rows, right))
    return text.getvalue()


@settings(max_examples=60)
@given(st.integers(1, 9).flatmap(lambda count: st.lists(st.tuples(*[CELL] * count), min_size=1, max_size=3)))
def test_no_word_is_broken_or_lost_at_80_columns(rows):
    text = drawn([f"HEAD{at}" for at in range(len(rows[0]))], rows, right=["HEAD1"])
    assert all(cell_len(line) <= 80 for line in text.splitlines())
    words = Counter(word for word in text.split() if not word.startswith("HEAD"))
    assert words == Counter(word for row in rows for cell in row for word in cell.split())


def test_a_column_that_has_no_room_goes_below_its_row():
    rows = [("worse", "version=smol-v2-instruct", "", "5", "-41% (-43, -39)"), ("same", "v1", "", "10.5", "+0.1%")]
    assert drawn(("", "case", "empty", "head", "change"), rows, ["head"], width=36).splitlines() == [
        "       head  change",
        "worse     5  -41% (-43, -39)",
        "  case: version=smol-v2-instruct",
        "same   10.5  +0.1%",
        "  case: v1",
    ]
