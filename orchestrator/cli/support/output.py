"""Output helpers for commands. Data goes to stdout, and everything else to stderr."""

import io
import json
import os
import sys
from collections.abc import Callable
from typing import Annotated, TextIO

import typer
from pydantic_core import to_jsonable_python
from rich.console import Console

from workers.common.text import printable

JsonFlag = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def tell(message: str) -> None:
    """Prints a message for the user on stderr."""
    try:
        print(printable(message), file=sys.stderr, flush=True)
    except OSError:  # a closed terminal must not stop the clean-up
        _discard(sys.stderr)


def _discard(stream: TextIO) -> None:
    with open(os.devnull, "w") as nowhere:  # noqa: PTH123
        os.dup2(nowhere.fileno(), stream.fileno())


def json_text(data: object) -> str:
    return json.dumps(to_jsonable_python(data), indent=2) + "\n"


def write(text: str) -> None:
    """Writes to stdout. A closed pipe, as after `| head`, is ignored so that it cannot change the exit status."""
    try:
        sys.stdout.write(text)
        sys.stdout.flush()
    except BrokenPipeError:
        _discard(sys.stdout)


def print_json(data: object) -> None:
    write(json_text(data))


def show(draw: Callable[[Console], object]) -> None:
    """Calls `draw` with a rich console, and writes what it drew to stdout."""
    terminal, text = Console(), io.StringIO()
    draw(Console(file=text, force_terminal=terminal.is_terminal, width=terminal.width))
    write(text.getvalue())
