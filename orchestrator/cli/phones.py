"""`devices` and `virtual`."""

import signal
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from orchestrator.cli.interrupts import Interrupted
from orchestrator.cli.output import JsonFlag, print_json, show, tell
from orchestrator.config.settings import Settings, configured_adb_port
from workers.errors import UsageError
from workers.text import printable, suggest
from workers.virtual.profiles import PROFILES

if TYPE_CHECKING:
    from workers.device.server import AdbServer

devices = typer.Typer(help="List the attached phones, or tag one.")


@contextmanager
def _adb() -> Iterator["AdbServer"]:
    from workers.device.server import AdbServer

    with (
        tempfile.TemporaryDirectory(prefix="phonerack-") as folder,
        AdbServer(configured_adb_port()).running(Path(folder, "adb.log")) as server,
    ):
        yield server


def _attached() -> list[dict[str, Any]]:
    from orchestrator.scheduling.leases import live_attempts
    from orchestrator.store.database import Database
    from orchestrator.store.phones import remember
    from workers.device.survey import survey
    from workers.protocol import PhoneFacts

    with _adb() as server:
        sightings = survey(server)
    found = []
    with Database(Settings.from_environment()) as database, database.writing() as session:
        busy = {attempt.phone_id for attempt in live_attempts(session)}
        for seen in sightings:
            phone = remember(session, seen.facts) if seen.facts else None
            found.append(
                (seen.facts or PhoneFacts(id=seen.adb_serial)).model_dump()
                | seen.sensors.model_dump()
                | {
                    "alias": phone.alias if phone else seen.adb_serial,
                    "tags": phone.tags if phone else [],
                    "adb_serial": seen.adb_serial,
                    "state": "busy" if phone and phone.id in busy else seen.state,
                    "health": "ok" if phone else "unusable",
                    "problem": seen.problem,
                }
            )
    return found


@devices.callback(invoke_without_command=True)
def list_devices(context: typer.Context, as_json: JsonFlag = False) -> None:
    if context.invoked_subcommand:
        return
    from orchestrator.reports.terminal import status_text, table

    found = _attached()
    if as_json:
        print_json(found)
        return
    if not found:
        tell("No phone is attached. Connect one with USB debugging on, or start `phonerack virtual`.")
        return

    def reading(value: object, unit: str) -> str:
        return "" if value is None else f"{value}{unit}"

    rows = [
        (
            phone["alias"],
            status_text(phone["state"]),
            phone["soc"],
            "+".join(str(len(cluster["cores"])) for cluster in phone["clusters"]),
            phone["android"],
            reading(phone["temperature_c"], " °C"),
            reading(phone["battery_percent"], "%"),
            " ".join(phone["tags"]),
        )
        for phone in found
    ]
    headers = ("phone", "state", "SoC", "cores", "Android", "temp.", "battery", "tags")
    show(lambda console: console.print(table(headers, rows)))
    for phone in found:
        if phone["problem"]:
            tell(phone["problem"])


@devices.command()
def tag(
    phone: Annotated[str, typer.Argument(help="Its alias, serial or id.")],
    tags: list[str],
    remove: Annotated[bool, typer.Option("--remove", help="Take these tags off instead.")] = False,
) -> None:
    """Tag a phone, for a suite's `phones: {tag: ...}`."""
    from sqlalchemy import select

    from orchestrator.store.database import Database
    from orchestrator.store.phones import as_candidate
    from orchestrator.store.tables import Phone

    _attached()  # so that a phone that is new has a row
    with Database(Settings.from_environment()) as database, database.writing() as session:
        known = session.scalars(select(Phone)).all()
        named = [row for row in known if as_candidate(row, ready=True).answers_to(phone)]
        if len(named) != 1:
            problem = "several phones are" if named else "no phone is"
            raise UsageError(f"{problem} called '{phone}'; {suggest(phone, [row.alias for row in named or known])}")
        given = set(map(printable, tags))
        named[0].tags = sorted(set(named[0].tags) - given if remove else {*named[0].tags, *given})
        tell(f"{named[0].alias}: {', '.join(named[0].tags) or 'no tags'}")


def virtual(
    count: Annotated[int | None, typer.Argument(metavar="N", help="Default: one of each --profile, or 1.")] = None,
    profile: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help=f"One of {', '.join(PROFILES)}. Repeatable.")
    ] = None,
) -> None:
    """Attach virtual phones to the adb server, until Ctrl-C."""
    from workers.virtual.rack import choose_profiles, virtual_phones

    profiles = choose_profiles((len(profile or []) or 1) if count is None else count, profile or ())
    folder = Settings.from_environment().virtual
    with suppress(Interrupted), _adb() as server, virtual_phones(server, folder, profiles) as phones:
        for phone in phones:
            print(f"{phone.system.serial} at {phone.adb_serial}", flush=True)
        tell(f"Attached to the adb server on port {server.port}. Ctrl-C stops them.")
        while True:
            signal.pause()
