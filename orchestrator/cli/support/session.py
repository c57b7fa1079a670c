"""Submits a command's runs, follows their progress and reports their results.

The runs go to an existing farm, or to a local one that is started for the command.
"""

import dataclasses
import json
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from orchestrator.api_models.runs import Progress, RunStatus, RunView
from orchestrator.cli.support import interrupts
from orchestrator.cli.support.connection import as_usage_error, candidate_phones, project_name, segment
from orchestrator.cli.support.invocation import invocation_of
from orchestrator.cli.support.output import print_json, show, tell
from orchestrator.cli.support.progress import showing_progress
from orchestrator.cli.support.report_files import write_reports
from orchestrator.config.project import Project, find_config, load_project
from orchestrator.config.settings import Settings
from orchestrator.hosting.find_coordinator import find_farm
from orchestrator.hosting.local_farm import local_farm
from orchestrator.planning.plan import CandidatePhone
from orchestrator.planning.submission import RerunRequest, Submission
from orchestrator.reports.run.html import save_report
from orchestrator.reports.run.terminal import print_run
from orchestrator.submit.prepare import RunRequest, SubmissionBuilder
from orchestrator.submit.uploads import Uploader
from workers.client.http import Client, Unavailable
from workers.common.errors import LabError
from workers.virtual.profiles import choose_profiles

if TYPE_CHECKING:
    from orchestrator.hosting.local_coordinator import LocalFarm

_LOCAL_POLL_S, _FARM_POLL_S = 0.25, 0.5
_UPLOAD_PATIENCE_S = 60
# Long enough for a coordinator to be upgraded, or its host to be restarted.
_OUTAGE_S = 900


@dataclasses.dataclass(frozen=True)
class Session:
    """A connection to a farm, through which a command starts runs and waits for them.

    `local` is set if the farm was started for this command, and `virtual` if it has that many virtual phones.
    """

    settings: Settings
    client: Client
    local: "LocalFarm | None" = None
    virtual: int | None = None

    @property
    def _place(self) -> dict[str, Any]:
        return {"virtual": self.virtual, "beside_farm": bool(self.local and Settings.from_environment().url)}

    def run(self, project: Project, request: RunRequest, quiet: bool = False) -> RunView:
        """Starts a run and waits for its result. With `quiet`, progress goes to a log only if the run is slow."""
        return self.run_prepared(SubmissionBuilder(project, request, self.settings), quiet)

    def run_prepared(self, builder: SubmissionBuilder, quiet: bool = False) -> RunView:
        """Submits the builder's run and waits for its result.

        An interrupt cancels the run, which is still returned. No other run starts after that.
        """
        interrupts.resume()
        local = self.local
        uploader = Uploader(local.coordinator.blobs if local else self.client, self.settings.hash_cache, tell)
        submission = builder.submission(uploader, local.worker if local else None, self.phones)
        if submission.history and (line := builder.main_line()):
            line.tell(self.client, project_name(self.client, builder.project))
        invocation = invocation_of(builder, self.client, self.settings).model_copy(update=self._place)
        return self._start("/runs", submission.model_copy(update={"invocation": invocation}), quiet)

    def rerun(self, name: str, longer: int = 1) -> RunView:
        owner = self.local.worker if self.local else None
        request = RerunRequest(owner=owner, key=uuid.uuid4().hex, longer=longer, **self._place)
        return self._start(f"/runs/{segment(name)}/rerun", request, quiet=False)

    def _start(self, path: str, request: Submission | RerunRequest, quiet: bool) -> RunView:
        if local := self.local:
            local.wait_until_ready()
        interrupts.defer()
        run_id = int(json.loads(self.client.call("POST", path, request))["id"])
        if local:
            run = _follow(self.client, run_id, lambda: local.pause(_LOCAL_POLL_S), quiet, local.check)
        else:
            if not quiet:
                tell(f"run {run_id} on {self.client.url}")
            run = _follow(self.client, run_id, lambda: time.sleep(_FARM_POLL_S), quiet)
        save_report(self.settings.reports, run)
        return run

    def phones(self) -> list[CandidatePhone]:
        if self.local:
            self.local.wait_until_ready()
        return candidate_phones(self.client, absent_too=not self.local)


@contextmanager
def open_session(settings: Settings, virtual: int | None) -> Iterator[Session]:
    """Connects to the configured farm, or starts a local one if there is none or `virtual` phones are wanted."""
    profiles = choose_profiles(virtual)
    if profiles and settings.url:
        tell("Virtual phones run on this computer, so this run does not go to PHONERACK_URL.")
        settings = dataclasses.replace(settings, url=None)
    with as_usage_error():
        if farm := None if profiles else find_farm(settings):
            with Client(*farm) as client:
                # A wrong address or role shows here, before any model is hashed.
                client.call("POST", "/blobs/missing", b'{"hashes": []}')
                client.patience_s = _UPLOAD_PATIENCE_S
                yield Session(settings, client)
        else:
            with local_farm(settings, profiles, tell, interrupts.arrived) as local:
                yield Session(settings, local.client, local, len(profiles) or None)


def run_project(
    config: Path | None,
    request: RunRequest,
    virtual: int | None,
    as_json: bool,
    files: Mapping[str, Path] | None = None,
) -> RunStatus:
    """Loads the config, performs one run, prints its result and writes its report files."""
    builder = SubmissionBuilder(load_project(config or find_config()), request, Settings.from_environment())
    return run_and_report(builder, virtual, as_json, files or {}).status


def run_and_report(
    builder: SubmissionBuilder, virtual: int | None, as_json: bool, files: Mapping[str, Path]
) -> RunView:
    for warning in builder.warnings:
        tell(f"warning: {warning}")
    with open_session(Settings.from_environment(), virtual) as session:
        run = session.run_prepared(builder)
    print_result(run, as_json)
    write_reports(files, run)
    return run


def print_result(run: RunView, as_json: bool) -> None:
    if as_json:
        print_json(run)
    else:
        show(lambda console: print_run(console, run))


def _follow(
    client: Client, run_id: int, pause: Callable[[], None], quiet: bool, check: Callable[[], None] = lambda: None
) -> RunView:
    """Polls a run and shows its progress until it ends, waiting out a coordinator outage of up to `_OUTAGE_S`."""
    heard_at, told = time.monotonic(), False
    with showing_progress(quiet) as show_progress:
        while True:
            try:
                if interrupts.arrived():
                    client.call("POST", f"/runs/{run_id}/cancel", patience_s=3)
                progress = Progress.model_validate_json(client.call("GET", f"/runs/{run_id}/progress", patience_s=0))
                show_progress(progress)
                if progress.status != "running":
                    return RunView.model_validate_json(client.call("GET", f"/runs/{run_id}", patience_s=0))
                heard_at, told = time.monotonic(), False
            except Unavailable as error:
                check()  # a local farm may raise a more specific error
                if interrupts.arrived() or time.monotonic() - heard_at > _OUTAGE_S:
                    raise LabError(f"{error}; run {run_id} may go on, until `phonerack cancel {run_id}`") from error
                if not told:
                    tell(f"{error}; waiting for it")
                told = True
            check()
            pause()
