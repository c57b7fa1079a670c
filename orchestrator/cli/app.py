"""The list of commands."""

from typing import Annotated

import typer

from orchestrator.cli import (
    admin,
    alerts,
    bisect,
    dashboard,
    demo,
    doctor,
    exchange,
    imports,
    phones,
    planning,
    projects,
    reading,
    repro,
    running,
    runs,
    services,
    starting,
    trends,
    yardsticks,
)
from orchestrator.cli.overview import Overview
from orchestrator.cli.settings_file import apply_settings_file
from orchestrator.config.settings import configured_adb_port

app = typer.Typer(
    help="Tells whether a change made on-device inference slower, wrong, hotter or less accelerated.",
    no_args_is_help=True,
    cls=Overview,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"phonerack {version('phonerack')}")
        raise typer.Exit


@app.callback()
def _options(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    apply_settings_file(context.command)
    if context.invoked_subcommand != "doctor":  # which reports a wrong port among its checks
        configured_adb_port()


for command in (
    running.run,
    demo.demo,
    starting.init,
    planning.plan,
    starting.schema,
    running.noise,
    runs.report,
    runs.runs,
    runs.logs,
    runs.cancel,
    running.rerun,
    trends.trends,
    dashboard.dashboard,
    repro.repro,
    bisect.bisect,
    yardsticks.accept,
    yardsticks.baseline,
    exchange.export,
    reading.explain,
    reading.inspect,
    phones.virtual,
    services.serve,
    services.worker,
):
    app.command()(command)
app.command("import")(exchange.import_)
app.command(cls=doctor.Command)(doctor.doctor)
app.add_typer(alerts.alerts, name="alerts")
app.add_typer(imports.imports, name="imports")
app.add_typer(phones.devices, name="devices")
app.add_typer(projects.project, name="project")
app.add_typer(admin.token, name="token")
app.add_typer(admin.db, name="db")
