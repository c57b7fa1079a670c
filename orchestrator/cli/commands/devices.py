"""List phones, or name, tag, hold, release or forget one."""

import json
from datetime import timedelta
from typing import Annotated

import typer

from orchestrator.api_models.farm import DeviceView, WorkerView
from orchestrator.cli.support.connection import connect, segment
from orchestrator.cli.support.options import span, time_option
from orchestrator.cli.support.output import JsonFlag, print_json, show, tell
from orchestrator.config.settings import Settings
from orchestrator.hosting.find_coordinator import find_farm
from orchestrator.reports.terminal_tables import status_text, table

devices = typer.Typer()
PhoneName = Annotated[str, typer.Argument(metavar="PHONE", help="The phone's alias, serial or id.")]


@devices.callback(invoke_without_command=True)
def list_devices(context: typer.Context, as_json: JsonFlag = False) -> None:
    if context.invoked_subcommand:
        return

    settings = Settings.from_environment()
    on_farm = bool(find_farm(settings))
    with connect(settings, phones=[]) as client:
        found = [DeviceView.model_validate(item) for item in client.pages("/devices")]
        for worker in map(WorkerView.model_validate, client.pages("/workers")):
            if worker.needs_upgrade:
                tell(f"The worker {worker.name} takes no work until it is upgraded to the coordinator's version.")
    if as_json:
        print_json(found)
    elif found:
        _print(found, on_farm)
    elif on_farm:
        tell("The farm has no phones. Start `phonerack worker` on a host that has some.")
    else:
        tell("No phone is attached. Connect one with USB debugging on, or start `phonerack virtual`.")


def _print(found: list[DeviceView], on_farm: bool) -> None:
    def reading(value: object, unit: str) -> str:
        return "" if value is None else f"{value}{unit}"

    rows = [
        (
            phone.alias,
            status_text(phone.state),
            status_text(phone.health) if phone.health in ("recovering", "quarantined") else "",
            phone.worker if on_farm else "",
            phone.soc,
            "" if on_farm else "+".join(str(len(cluster.cores)) for cluster in phone.clusters),
            "" if on_farm else phone.android,
            reading(phone.temperature_c, " °C"),
            reading(phone.battery_percent, "%"),
            " ".join(phone.tags),
        )
        for phone in found
    ]
    headers = ("phone", "state", "health", "worker", "SoC", "cores", "Android", "temp.", "battery", "tags")
    show(lambda console: console.print(table(headers, rows)))
    for phone in found:
        if phone.problem:
            tell(phone.problem)


def _change(phone: str, action: str, body: dict[str, object] | None = None) -> DeviceView:
    with connect(phones=[]) as client:
        sent = json.dumps(body).encode() if body else None
        return DeviceView.model_validate_json(client.call("POST", f"/devices/{segment(phone)}/{action}", sent))


@devices.command()
def name(phone: PhoneName, alias: Annotated[str, typer.Argument(metavar="NAME", help="Its new alias.")]) -> None:
    """Name a phone. Its history follows."""
    view = _change(phone, "name", {"name": alias})
    tell(f"{phone} is now called {view.alias}. Change any config or script that selects it by its former alias.")


@devices.command()
def tag(
    phone: PhoneName,
    tags: list[str],
    remove: Annotated[bool, typer.Option("--remove", help="Take these tags off instead.")] = False,
) -> None:
    """Tag a phone, for a suite's `phones: {tag: ...}`."""
    view = _change(phone, "tags", {"remove" if remove else "add": tags})
    tell(f"{view.alias}: {', '.join(view.tags) or 'no tags'}")


@devices.command()
def hold(
    phone: PhoneName,
    length: Annotated[
        timedelta, time_option("--for", help="How long to hold it.", least_s=1, most=timedelta(days=30))
    ] = span("1h"),
    reason: Annotated[str | None, typer.Option(metavar="TEXT", help="Why it is held. Shown in its status.")] = None,
) -> None:
    """Reserve a phone for a person: it gets no jobs until the time is up."""
    view = _change(phone, "hold", {"seconds": length.total_seconds(), "reason": reason or None})
    first = "Your hold follows that" if view.leased_by else "It is ending a cell"
    tell(f"{view.problem}." + (f" {first}: wait until it is listed as held." if view.state == "busy" else ""))


@devices.command()
def release(phone: PhoneName) -> None:
    """End a lease or a hold, or have a quarantined phone checked now."""
    view = _change(phone, "release")
    tell(f"{view.alias} is released" + (", once it passes its health check." if view.quarantined_until else "."))


@devices.command()
def forget(phone: PhoneName) -> None:
    """Remove a retired phone from the list. Its results stay."""
    tell(f"{_change(phone, 'forget').alias} is forgotten, until it is attached again.")
