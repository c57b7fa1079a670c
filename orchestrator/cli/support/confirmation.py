"""Asks before a command deletes or replaces what is stored."""

import sys
from typing import Annotated

import typer

from orchestrator.cli.support.output import tell
from workers.common.errors import UsageError

YesFlag = Annotated[bool, typer.Option("--yes", help="Go ahead without asking.")]


def confirm(what_goes: str, question: str, yes: bool) -> None:
    """Shows `what_goes` on stderr, and returns only if the user agrees. Call it before changing anything."""
    tell(what_goes)
    if yes:
        return
    if not (sys.stdin and sys.stdin.isatty()):
        raise UsageError("nothing was changed, because there is no terminal to ask on; add --yes to go ahead")
    print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise UsageError("nothing was changed")
