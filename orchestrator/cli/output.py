"""Data goes to stdout, and everything else to stderr."""

import json
import sys
from contextlib import suppress
from typing import Annotated

import typer

from workers.text import printable

JsonFlag = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def tell(message: str) -> None:
    with suppress(OSError):  # a closed terminal must not stop the clean-up
        print(printable(message), file=sys.stderr, flush=True)


def json_text(data: object) -> str:
    from pydantic_core import to_jsonable_python

    return json.dumps(to_jsonable_python(data), indent=2) + "\n"


def print_json(data: object) -> None:
    print(json_text(data), end="", flush=True)
