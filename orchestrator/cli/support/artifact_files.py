"""Saves the files that a run kept, such as profiles and a suite's artifacts, into a folder."""

import re
from collections.abc import Iterator
from pathlib import Path

from orchestrator.api_models.runs import CaseView, RunView
from orchestrator.cli.support.output import tell
from orchestrator.cli.support.report_files import write_bytes
from workers.client.http import Client
from workers.client.transfers import read_blob
from workers.common.errors import UsageError


def _artifacts(case: CaseView) -> Iterator[tuple[str, str]]:
    for number, launch in enumerate(case.launches, 1):
        yield from ((f"launch-{number}-{launch.side}-{name}", sha256) for name, sha256 in launch.artifacts.items())
    if case.profile:
        yield from ((f"profile.{name}", sha256) for name, sha256 in case.profile.artifacts.items())
        for number, one in enumerate(case.profile.launches, 1):
            yield from ((f"profiled-{number}-{one.side}-{name}", sha256) for name, sha256 in one.artifacts.items())


def save_artifacts(client: Client, run: RunView, folder: Path) -> Iterator[Path]:
    """Writes them into a folder for each case, and yields their paths."""
    wanted: dict[tuple[str, str, str], Path] = {}
    cases = [(job, case) for job in run.jobs for case in job.cases]
    for number, (job, case) in enumerate(cases, 1):
        place = re.sub(r"[^\w.=-]+", "-", f"{number} {job.suite} {job.short_label(case)} {job.phone}", flags=re.ASCII)
        for name, sha256 in _artifacts(case):  # the cases of one cell share their launches
            wanted.setdefault(
                (str(case.launches[0].started_at), name, sha256), folder / f"run-{run.id}" / place[:100] / name
            )
    if not wanted:
        raise UsageError(f"run {run.id} kept no files; name some in a suite's `artifacts`, or give `run --profile`")
    # Or the next run in this checkout would count them as uncommitted work, and stay out of the trends.
    write_bytes(folder / f"run-{run.id}" / ".gitignore", b"*\n")
    for (_, _, sha256), path in wanted.items():
        if (data := read_blob(client, sha256)) is None:
            tell(f"warning: {path.name} is no longer stored")
        else:
            write_bytes(path, data)
            yield path
