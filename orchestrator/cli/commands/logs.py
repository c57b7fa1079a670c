"""Print a run's build and launch logs, or save the files that it kept."""

from pathlib import Path
from typing import Annotated

import typer

from orchestrator.api_models.runs import RunView
from orchestrator.cli.support.artifact_files import save_artifacts
from orchestrator.cli.support.connection import connect, load_run
from orchestrator.cli.support.options import RunName
from orchestrator.cli.support.output import JsonFlag, print_json, write
from orchestrator.reports.run.rows import case_name, has_own_launches
from workers.client.http import Client
from workers.client.transfers import read_blob
from workers.common.text import decode, printable


def logs(
    run: RunName = "last",
    every: Annotated[
        bool, typer.Option("--all", help="Print every launch, not only failed ones and each side's last.")
    ] = False,
    files: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="Instead, save its artifacts, profiles and answers here.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    with connect() as client:
        if files:
            saved = [str(path) for path in save_artifacts(client, load_run(client, run), files)]
            print_json(saved) if as_json else write(printable("".join(f"{path}\n" for path in saved)))
            return
        found = ({"title": title, "text": _read_log(client, log)} for title, log in _logs(load_run(client, run), every))
        if as_json:
            print_json(list(found))
            return
        for entry in found:
            write(printable(f"=== {entry['title']}\n{entry['text']}\n"))


def _logs(view: RunView, every: bool) -> list[tuple[str, str]]:
    titles = [(f"build {build.name} ({build.side}, {build.target})", build.log) for build in view.builds if build.log]
    for job in view.jobs:
        # The cases of one cell share their launches.
        for case in {tuple(launch.log for launch in case.launches): case for case in job.cases}.values():
            last = {launch.side: launch for launch in case.launches}
            name = case_name(job, case)
            if not has_own_launches(case):  # they ran all of the cell's tests
                name = job.suite + case.label.removeprefix(case.name)
            titles += [
                (f"{name} on {job.phone_label}, launch {number} ({launch.side})", launch.log)
                for number, launch in enumerate(case.launches, 1)
                if every or launch.failure or launch is last[launch.side]
            ]
        titles += [
            (f"{case_name(job, case)} on {job.phone_label}, profiled launch {number} ({launch.side})", launch.log)
            for case in job.cases
            if case.profile
            for number, launch in enumerate(case.profile.launches, 1)
            if every or (case.profile.problem and not launch.artifacts and number == len(case.profile.launches))
        ]
    return titles


def _read_log(client: Client, sha256: str) -> str:
    data = read_blob(client, sha256)
    return "(no longer stored)" if data is None else decode(data)
