"""Run a demo that finds three planted faults on virtual phones."""

import dataclasses
from pathlib import Path
from typing import Annotated

import typer

from orchestrator.api_models.runs import ExitStatus
from orchestrator.cli.commands.dashboard import show_dashboard
from orchestrator.cli.support.output import JsonFlag, tell
from orchestrator.cli.support.session import Session, open_session, print_result
from orchestrator.config.project import Project, load_project
from orchestrator.config.settings import Settings
from orchestrator.demo.repository import BASE, HEAD, demo_repository, other_commits
from orchestrator.submit.prepare import RunRequest

_PHONES = 2


def _measure_history(session: Session, project: Project, folder: Path) -> None:
    trends = session.client.pages("/trends", query={"project": project.name})
    known = {point["commit"] for trend in trends for point in trend["points"]}
    commits = [(commit, parent) for commit, parent in other_commits(folder) if commit not in known]
    for number, (commit, parent) in enumerate(commits, 1):
        tell(f"history: commit {number} of {len(commits)}")
        if session.run(project, RunRequest(commit, parent), quiet=True).status == "cancelled":
            return


def demo(
    history: Annotated[
        bool, typer.Option(help="Measure the demo's other commits too, for trends and an alert.")
    ] = True,
    serve: Annotated[bool, typer.Option("--serve", help="Then serve the dashboard, until Ctrl-C.")] = False,
    as_json: JsonFlag = False,
) -> None:
    settings = dataclasses.replace(Settings.from_environment(), url=None)
    folder = demo_repository(settings.home / "demo")
    project = load_project(folder / "phonerack.yml")
    tell(f"The demo's commit {HEAD} is slower, wrong and less accelerated, so its run should fail.\nCode: {folder}")
    with open_session(settings, _PHONES) as session:
        if history:
            _measure_history(session, project, folder)
        run = session.run(project, RunRequest(HEAD, BASE))
    print_result(run, as_json)
    if run.status not in ("passed", "failed"):
        raise typer.Exit(ExitStatus.INCONCLUSIVE)
    if serve:
        show_dashboard(settings)
    elif history:
        tell("To look around: `phonerack trends`, `phonerack alerts` or `phonerack dashboard`.")
