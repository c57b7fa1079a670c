"""Borrow a phone, and run a command or a shell with adb aimed at it.

It waits its turn, and gives the phone back however the command ends. The exit status is the command's.

Otherwise it is 2 if no phone matches, 3 if the wait ran out or the lease ended first, and 127 if there is no such
program. It is also 3 if an `adb exec-out` was cut off, which adb itself does not report.

The command gets ADB_SERVER_SOCKET and ANDROID_SERIAL, which adb obeys, and the phone's facts as JSON in
PHONERACK_PHONE. A lease has at most 100 forwarded ports and, through a farm, 64 connections. At the time limit a
command is stopped, and a shell only loses its phone.

--json runs nothing. It prints `phone`, `environment` and `until`, and keeps the phone until its stdin closes.
"""

import json
import os
import select
import shutil
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from orchestrator.cli.lease.command import run_command
from orchestrator.cli.lease.from_farm import lease_from_farm
from orchestrator.cli.lease.held import HeldLease, Wanted
from orchestrator.cli.lease.local import lease_here
from orchestrator.cli.support.options import DAY, span, time_option
from orchestrator.cli.support.output import tell, write
from orchestrator.cli.support.settings_file import own_environment
from orchestrator.config.settings import Settings
from orchestrator.hosting.find_coordinator import find_farm
from orchestrator.planning.phone_choice import parse_selectors
from workers.client.http import Client
from workers.common.deadline import POLL_S
from workers.common.errors import LabError, UsageError
from workers.common.text import printable
from workers.gateway.server import adb_gateway, path_with_adb

_NOT_FOUND = 127
_MOST_SELECTORS, _MOST_CHARACTERS = 100, 2000


class Parser(TyperCommand):
    """Leaves everything after the command's first word to the command."""

    def make_context(self, *arguments: Any, **options: Any) -> Any:
        return super().make_context(*arguments, **options, allow_interspersed_args=False)


def lease(
    command: Annotated[list[str] | None, typer.Argument(metavar="COMMAND", help="Default: your shell.")] = None,
    phone: Annotated[
        list[str] | None,
        typer.Option(
            metavar="SELECTOR",
            help="A phone's name, or KEY=VALUE with soc, model, gpu, serial, tag or feature. Repeatable. Default: any.",
        ),
    ] = None,
    length: Annotated[
        timedelta | None, time_option("--for", help="The longest to keep it. Default: 1h.", least_s=1, most=30 * DAY)
    ] = None,
    wait: Annotated[timedelta, time_option(help="The longest to wait for it.", least_s=1, most=30 * DAY)] = span("24h"),
    reason: Annotated[str | None, typer.Option(metavar="TEXT", help="What it is for. A farm shows this.")] = None,
    as_json: Annotated[
        bool,
        typer.Option("--json", help="Run nothing: print the phone and its variables, and keep it until stdin closes."),
    ] = False,
) -> None:
    wanted = Wanted(list(map(printable, phone or [])), length, wait, printable(reason or "") or None)
    _check(wanted, command, as_json)
    broken = set[bytes]()
    with _leased(wanted) as held, adb_gateway(held.open, held.about, broken) as variables:
        if as_json:
            return _keep_until_told(held, variables)
        told = f"{held.phone.alias} is yours until {held.until.astimezone():%F %H:%M %Z}."
        tell(told if command else f"{told} adb reaches only this phone. Type `exit` to give it back.")
        words = command or [os.environ.get("SHELL") or "/bin/sh"]
        try:
            status = run_command(words, own_environment() | variables, held.ended, broken, is_shell=not command)
        except OSError as error:
            raise UsageError(f"cannot run {words[0]}: {error.strerror}") from error
    raise typer.Exit(status)


def _check(wanted: Wanted, command: list[str] | None, as_json: bool) -> None:
    """Finds mistakes before the wait."""
    if len(wanted.phones) > _MOST_SELECTORS or max(map(len, [*wanted.phones, wanted.reason or ""])) > _MOST_CHARACTERS:
        raise UsageError(
            f"the limits are {_MOST_SELECTORS} selectors, and {_MOST_CHARACTERS:,} characters for each text"
        )
    parse_selectors(wanted.phones)
    if command and as_json:
        raise UsageError("--json runs no command")
    if as_json and not sys.stdin:
        raise UsageError("--json keeps the phone until its stdin closes, and that is closed already")
    if command and not shutil.which(command[0], path=path_with_adb()):
        tell(f"phonerack: {command[0]} is not a program that can be run")
        raise typer.Exit(_NOT_FOUND)


@contextmanager
def _leased(wanted: Wanted) -> Iterator[HeldLease]:
    settings = Settings.from_environment()
    if farm := find_farm(settings):
        with Client(*farm) as client, lease_from_farm(client, wanted) as held:
            yield held
    elif "PHONERACK_PHONE" in os.environ:
        raise UsageError("this already runs in a lease, whose phone is the only one that adb shows")
    else:
        with lease_here(settings, wanted) as held:
            yield held


def _keep_until_told(held: HeldLease, variables: Mapping[str, str]) -> None:
    write(json.dumps({"phone": held.about, "environment": variables, "until": held.until.isoformat()}) + "\n")
    while not held.ended.done():
        if select.select([sys.stdin], [], [], POLL_S)[0] and not os.read(sys.stdin.fileno(), 4096):
            return
    raise LabError(f"the lease has ended: {held.ended.result()}")
