"""Keep virtual phones attached for other commands, until Ctrl-C."""

import shlex
import signal
import sys
from contextlib import suppress
from typing import Annotated

import typer

from orchestrator.cli.support.interrupts import Interrupted
from orchestrator.cli.support.output import tell
from orchestrator.config.settings import Settings
from orchestrator.hosting.worker_host import adb_for_virtual_phones
from workers.virtual.attach import virtual_phones
from workers.virtual.profiles import PROFILES, choose_profiles


def virtual(
    count: Annotated[
        int | None, typer.Argument(metavar="N", help="How many phones. Default: one of each --profile, or 1.")
    ] = None,
    profile: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help=f"One of {', '.join(PROFILES)}. Repeatable.")
    ] = None,
) -> None:
    profiles = choose_profiles((len(profile or []) or 1) if count is None else count, profile or ())
    folder = Settings.from_environment().virtual
    with suppress(Interrupted), adb_for_virtual_phones() as server, virtual_phones(server, folder, profiles) as phones:
        for phone in phones:
            print(f"{phone.system.serial} at {phone.adb_serial}", flush=True)
        if server.port:
            tell(f"Attached to the adb server on {server}. Ctrl-C stops them.")
            tell("Whoever reaches that server can run commands as you. Name none, and a private one is used.")
        else:
            tell("Attached to the adb server that this home's commands now use. Ctrl-C stops them.")
            tell("For adb itself, a repro script or a worker:")
            print(f"export ADB_SERVER_SOCKET={shlex.quote(str(server.address))}", file=sys.stderr, flush=True)
        while True:
            signal.pause()
