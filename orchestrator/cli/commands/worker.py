"""Offer this host's phones and toolchains to a farm.

A phone that fails a check is reconnected, then rebooted, and then given to --recover for up to 5 min. That command gets
PHONE_ALIAS, PHONE_SERIAL, PHONE_STATE and ANDROID_SERIAL.

On SIGTERM or Ctrl-C the worker takes no more work, and waits for --drain. A second signal stops it. It exits 3 if it
could not hand in every result.
"""

import re
import socket
import sys
from contextlib import ExitStack
from datetime import timedelta
from pathlib import Path
from typing import Annotated

import typer

from orchestrator.api_models.runs import ExitStatus
from orchestrator.cli.support.options import DAY, span, time_option
from orchestrator.cli.support.output import tell
from orchestrator.config.settings import Settings
from orchestrator.hosting.find_coordinator import home_marker
from orchestrator.hosting.worker_host import (
    configured_adb,
    sole_worker,
    virtual_phones_process,
    wait_for_virtual_phones,
)
from workers.agent.settings import SILENT_S, WorkerSettings, is_in_touch
from workers.agent.worker import WorkerAgent, exit_at_once
from workers.common.blobs import make_private_folder
from workers.common.errors import UsageError
from workers.common.logging import log_to
from workers.device.adb_server import is_address, private_server
from workers.device.recovery import Remedies
from workers.protocol import WORKER_NAME
from workers.virtual.profiles import choose_profiles


def worker(
    name: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            envvar="PHONERACK_NAME",
            help="The worker's name, unique in the farm. Default: the host's name.",
        ),
    ] = None,
    recover: Annotated[
        str | None,
        typer.Option(
            metavar="COMMAND",
            envvar="PHONERACK_RECOVER",
            help="A command to run when all other ways to recover a phone fail.",
        ),
    ] = None,
    boot_timeout: Annotated[
        timedelta,
        time_option(envvar="PHONERACK_BOOT_TIMEOUT", least_s=1, most=DAY, help="How long a phone may take to restart."),
    ] = span("3m"),
    connect: Annotated[
        list[str] | None,
        typer.Option(
            metavar="HOST:PORT", envvar="PHONERACK_CONNECT", help="Keep this wireless phone connected. Repeatable."
        ),
    ] = None,
    builds: Annotated[bool, typer.Option(envvar="PHONERACK_BUILDS", help="Whether this host takes builds.")] = True,
    trust_builds: Annotated[
        bool,
        typer.Option(
            "--trust-builds",
            envvar="PHONERACK_TRUST_BUILDS",
            help="Start even if a config's commands could read the coordinator's home folder.",
        ),
    ] = False,
    untrusted: Annotated[
        bool, typer.Option("--untrusted", envvar="PHONERACK_UNTRUSTED", help="Take only runs of code from forks.")
    ] = False,
    cache_gb: Annotated[
        int,
        typer.Option(
            min=1,
            max=10**6,
            metavar="N",
            envvar="PHONERACK_CACHE_GB",
            help="The size of this host's cache of builds and models, in GB.",
        ),
    ] = 50,
    drain: Annotated[
        timedelta,
        time_option(envvar="PHONERACK_DRAIN", most=DAY, help="How long a shutdown waits for cells and builds to end."),
    ] = span("10m"),
    virtual: Annotated[int | None, typer.Option(metavar="N", help="Offer N virtual phones, and no real one.")] = None,
    check: Annotated[
        bool, typer.Option("--check", help="Exit 0 if this worker is running and reaches the coordinator.")
    ] = False,
) -> None:
    settings, name = Settings.from_environment(), _worker_name(name)
    folder = settings.worker_folder(name)
    if check:
        _check(name, folder)
        return

    if not (settings.url and settings.token):
        raise UsageError("`phonerack worker` needs PHONERACK_URL, and a worker's token in PHONERACK_TOKEN")
    if untrusted and (settings.broker_url or settings.database_url):
        raise UsageError("a stranger's code will run here: unset PHONERACK_BROKER_URL and PHONERACK_DATABASE_URL")
    if wrong := [address for address in connect or () if not is_address(address)]:
        raise UsageError(f"--connect takes HOST:PORT, not '{wrong[0]}'")
    profiles = choose_profiles(virtual)
    own = WorkerSettings(
        name=name,
        url=settings.url,
        token=settings.token,
        broker_url=None if untrusted else settings.require_broker("worker"),
        trusted=not untrusted,
        adb_port=configured_adb().address,
        folder=folder,
        blobs=folder / "blobs",
        mirrors=settings.mirrors,
        unattended=True,
        builds=builds,
        # A virtual phone runs a config's commands on this host too.
        kept_from_coordinator=bool(builds or profiles or untrusted) and not trust_builds,
        addresses=connect or [],
        remedies=Remedies(reboot=True, command=recover, boot_s=boot_timeout.total_seconds()),
        cache_bytes=cache_gb * 10**9,
        drain_s=drain.total_seconds(),
    )
    own.require_apart_from(home_marker(settings))
    make_private_folder(folder)
    log_to(sys.stderr)
    with ExitStack() as stack:
        stack.enter_context(sole_worker(folder))
        if profiles:
            adb = stack.enter_context(private_server(folder / "adb.log"))
            own = own.model_copy(update={"adb_port": adb.address, "private_adb": True})
            phones = virtual_phones_process(adb, folder / "virtual", profiles, folder / "virtual.log")
            wait_for_virtual_phones(stack.enter_context(phones), adb, len(profiles))
        (running := WorkerAgent(own)).run()
    exit_at_once(ExitStatus.INCONCLUSIVE if running.unsent else 0)


def _worker_name(given: str | None) -> str:
    name = given or socket.gethostname().partition(".")[0]
    if not re.fullmatch(WORKER_NAME, name):
        raise UsageError(f"'{name}' cannot name a worker: give --name up to 63 of A-Z, a-z, 0-9 and . _ -")
    return name


def _check(name: str, folder: Path) -> None:
    if not is_in_touch(folder):
        tell(f"The coordinator has not answered {name} in the last {SILENT_S} s.")
        raise typer.Exit(1)  # the only failure status that Docker's health checks allow
