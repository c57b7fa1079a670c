"""One run on a local farm: start it, submit, follow, report."""

import json
import time

from orchestrator.cli import interrupts
from orchestrator.cli.output import print_json, show, tell
from orchestrator.cli.progress import showing_progress
from orchestrator.config.project import Project
from orchestrator.config.settings import Settings
from orchestrator.local.farm import LocalFarm, local_farm
from orchestrator.planning.submission import Submission
from orchestrator.reports.html import save_report
from orchestrator.reports.terminal import print_run
from orchestrator.results import Progress, RunStatus, RunView
from orchestrator.submit.prepare import Preparer, Request
from orchestrator.submit.uploads import Uploader
from workers.agent.client import Refused
from workers.errors import UsageError
from workers.virtual.rack import choose_profiles

_POLL_S = 0.2


def run_locally(project: Project, request: Request, virtual: int | None, as_json: bool) -> RunStatus:
    settings = Settings.from_environment()
    profiles = [] if virtual is None else choose_profiles(virtual)
    preparer = Preparer(project, request, settings)
    for warning in preparer.warnings:
        tell(f"warning: {warning}")
    with local_farm(settings, profiles, tell) as farm:
        uploader = Uploader(farm.client, settings.hash_cache, tell)
        submission = preparer.submission(uploader, farm.worker, farm.phones)
        farm.wait_until_ready()
        interrupts.defer()
        run = _follow(farm, _submit(farm, submission))
    save_report(settings.reports, run)
    if as_json:
        print_json(run)
    else:
        show(lambda console: print_run(console, run))
    return run.status


def _submit(farm: LocalFarm, submission: Submission) -> int:
    try:
        return int(json.loads(farm.client.call("POST", "/runs", submission, repeatable=False))["id"])
    except Refused as refused:
        raise UsageError(refused.detail) from refused


def _follow(farm: LocalFarm, run_id: int) -> RunView:
    with showing_progress() as show_progress:
        while True:
            if interrupts.arrived():
                farm.client.call("POST", f"/runs/{run_id}/cancel")
            progress = Progress.model_validate_json(farm.client.call("GET", f"/runs/{run_id}/progress"))
            show_progress(progress)
            if progress.status != "running":
                return RunView.model_validate_json(farm.client.call("GET", f"/runs/{run_id}"))
            farm.check()
            time.sleep(_POLL_S)
