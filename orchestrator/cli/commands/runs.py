"""List the latest runs."""

from typing import Annotated

import typer

from orchestrator.api_models.runs import RunSummary
from orchestrator.cli.support.connection import connect
from orchestrator.cli.support.output import JsonFlag, print_json, show, tell
from orchestrator.config.settings import Settings
from orchestrator.reports.run.rows import revisions
from orchestrator.reports.terminal_tables import status_text, table


def runs(
    limit: Annotated[int, typer.Option(min=1, max=10**6, metavar="N", help="How many to list.")] = 20,
    as_json: JsonFlag = False,
) -> None:
    with connect(settings := Settings.from_environment()) as client:
        found = [RunSummary.model_validate(item) for item in client.pages("/runs", limit)]
    if as_json:
        print_json(found)
    elif found:
        rows = [
            (
                run.id,
                status_text(run.status),
                f"{run.started_at.astimezone():%F %H:%M}",
                run.project,
                "" if run.trigger == "cli" else run.trigger.replace("_", " "),
                revisions(run),
            )
            for run in found
        ]
        headers = ("run", "status", "started", "project", "kind", "revision")
        show(lambda console: console.print(table(headers, rows, ["run"])))
    else:
        tell(f"There are no runs yet. Try `phonerack {'run' if settings.url else 'demo'}`.")
