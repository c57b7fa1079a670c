"""Show what a run would do, and how long it would take.

Nothing is built, pushed, uploaded, downloaded or recorded.

The estimates come from the last five runs of each suite and build, and are wide without those. They leave out a farm's
queue. The exit status is 0 even if nothing would run.
"""

import tempfile
from pathlib import Path

from orchestrator.api_models.plans import Forecast
from orchestrator.cli.support.connection import candidate_phones, connect
from orchestrator.cli.support.options import (
    Base,
    BaseModels,
    ConfigFile,
    Dirty,
    HeadModels,
    Phones,
    Rev,
    Suites,
    Virtual,
)
from orchestrator.cli.support.output import JsonFlag, print_json, show, tell
from orchestrator.config.project import Project, find_config, load_project
from orchestrator.config.settings import Settings
from orchestrator.reports.plan import print_forecast
from orchestrator.submit.dry_run import DryUploader, dry_builder
from orchestrator.submit.prepare import RunRequest
from workers.virtual.profiles import choose_profiles

_OWNER = "plan"  # a run with an owner is local, so its commits are not packed


def plan(
    rev: Rev = None,
    base: Base = None,
    model: HeadModels = None,
    base_model: BaseModels = None,
    suite: Suites = None,
    phone: Phones = None,
    virtual: Virtual = None,
    config: ConfigFile = None,
    dirty: Dirty = False,
    as_json: JsonFlag = False,
) -> None:
    request = RunRequest(
        rev, base, suite or (), phone or (), dirty, models={"head": model or (), "base": base_model or ()}
    )
    forecast = _forecast(load_project(config or find_config()), request, virtual)
    if as_json:
        print_json(forecast)
    else:
        show(lambda console: print_forecast(console, forecast))


def _forecast(project: Project, request: RunRequest, virtual: int | None) -> Forecast:
    settings, profiles = Settings.from_environment(), choose_profiles(virtual)
    with tempfile.TemporaryDirectory(prefix="phonerack-") as scratch:
        builder = dry_builder(project, request, settings, Path(scratch))
        for warning in (told := list(builder.warnings)):
            tell(f"warning: {warning}")
        with connect(settings, profiles, dry_run=True) as client:
            uploader = DryUploader(client, settings.hash_cache, tell)
            submission = builder.submission(uploader, _OWNER, lambda: candidate_phones(client))
            for warning in submission.warnings:
                if warning not in told:
                    tell(f"warning: {warning}")
            forecast = Forecast.model_validate_json(client.call("POST", "/plans", submission))
    return forecast.model_copy(update={"downloads": uploader.downloads})
