"""List imports of history, or undo one."""

from typing import Annotated

import typer

from orchestrator.api_models.history import ImportView
from orchestrator.cli.support.connection import connect
from orchestrator.cli.support.options import name_option
from orchestrator.cli.support.output import JsonFlag, print_json, show, tell, write
from orchestrator.import_export.importing import undo_import
from orchestrator.reports.formatting import day
from orchestrator.reports.terminal_tables import table
from workers.common.text import plural

imports = typer.Typer()


@imports.callback(invoke_without_command=True)
def _list(context: typer.Context, as_json: JsonFlag = False) -> None:
    if context.invoked_subcommand:
        return

    with connect() as client:
        found = [ImportView.model_validate(one) for one in client.pages("/imports")]
    if as_json:
        print_json(found)
    elif found:
        rows = [(one.id, one.status, one.at and day(one.at), one.by, f"{one.samples:,}", one.source) for one in found]
        headers = ("import", "status", "when", "by", "samples", "from")
        show(lambda console: console.print(table(headers, rows, right=("import", "samples"))))
    else:
        tell("Nothing has been imported.")


@imports.command()
def undo(
    number: Annotated[int, typer.Argument(metavar="IMPORT", help="An import's number.")],
    project: Annotated[str | None, name_option("Only what it added to this project.")] = None,
    suite: Annotated[str | None, name_option("Only what it added to this suite.")] = None,
    phone: Annotated[str | None, name_option("Only what it added to this phone.")] = None,
    case: Annotated[str | None, name_option("Only what it added to this case.")] = None,
    metric: Annotated[str | None, name_option("Only what it added to this metric.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Remove the samples that an import added, and any trends, phones and alerts left without samples."""

    filters = {"project": project, "suite": suite, "phone": phone, "case": case, "metric": metric}
    if empty := next((name for name, value in filters.items() if value == ""), None):
        raise typer.BadParameter("it is empty, and would choose everything", param_hint=f"--{empty}")
    with connect() as client:
        counts = undo_import(client, number, filters)
    if as_json:
        print_json(counts)
    else:
        others = [plural(counts[name], name[:-1]) for name in ("trends", "phones", "alerts") if counts[name]]
        samples = f"{counts['samples']:,} sample{'s' * (counts['samples'] != 1)}"
        kept = f" Samples that stay, since a later import had them too: {counts['kept']:,}." * bool(counts["kept"])
        write(f"Removed {', '.join([samples, *others])}.{kept}\n")
