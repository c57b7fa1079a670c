"""List regression alerts, and accept or dismiss them."""

import json
from typing import Annotated

import typer

from orchestrator.api_models.history import AlertView
from orchestrator.cli.support.connection import connect
from orchestrator.cli.support.output import JsonFlag, print_json, show, tell
from orchestrator.reports.history.alerts import print_alert, print_alerts
from workers.client.http import Client
from workers.common.errors import UsageError
from workers.common.text import plural

alerts = typer.Typer()
Number = Annotated[int, typer.Argument(metavar="ALERT", help="An alert's number.")]
Reason = Annotated[str | None, typer.Option(metavar="TEXT", help="Why. It is stored and shown with the alert.")]


def _wait_for_analysis(client: Client) -> None:
    """Waits until every trend is analysed, or until the backlog stops shrinking, as during an import."""
    before = None
    while (behind := json.loads(client.call("GET", "/trends/behind"))["behind"]) and behind < (before or behind + 1):
        if before is None:
            tell(f"Looking for changes in {plural(behind, 'more trend')}.")
        before = behind


@alerts.callback(invoke_without_command=True)
def _list(
    context: typer.Context,
    project: Annotated[str | None, typer.Option(metavar="NAME", help="Only this project's alerts.")] = None,
    everything: Annotated[bool, typer.Option("--all", help="List closed alerts too.")] = False,
    as_json: JsonFlag = False,
) -> None:
    if context.invoked_subcommand:
        return

    with connect() as client:
        _wait_for_analysis(client)
        found = client.pages("/alerts", query={"project": project, "status": None if everything else "open"})
    if as_json:
        print_json(found)
    elif found:
        show(lambda console: print_alerts(console, [AlertView.model_validate(one) for one in found]))
    else:
        tell("There is no alert." if everything else "No alert is open.")


def _ask(method: str, path: str, body: dict[str, str | None] | None, as_json: bool) -> None:
    with connect() as client:
        _wait_for_analysis(client)
        alert = AlertView.model_validate_json(client.call(method, path, json.dumps(body).encode() if body else None))
    print_json(alert) if as_json else show(lambda console: print_alert(console, alert))


@alerts.command("show")
def show_alert(alert: Number, as_json: JsonFlag = False) -> None:
    """Show an alert's symptoms, what is known of its cause, and what was decided."""
    _ask("GET", f"/alerts/{alert}", None, as_json)


@alerts.command()
def accept(alert: Number, reason: Reason = None, as_json: JsonFlag = False) -> None:
    """Accept a change as intended, and make its level the baseline."""
    if not (reason and reason.strip()):
        raise UsageError("give a --reason: it is stored, and shown to whoever reads this later")
    _ask("POST", f"/alerts/{alert}/decide", {"status": "accepted", "reason": reason}, as_json)


@alerts.command()
def dismiss(alert: Number, reason: Reason = None, as_json: JsonFlag = False) -> None:
    """Close an alert, and leave the baseline as it is."""
    _ask("POST", f"/alerts/{alert}/decide", {"status": "dismissed", "reason": reason}, as_json)


@alerts.command()
def reopen(alert: Number, reason: Reason = None, as_json: JsonFlag = False) -> None:
    """Open a dismissed alert again."""
    _ask("POST", f"/alerts/{alert}/decide", {"status": "open", "reason": reason}, as_json)
