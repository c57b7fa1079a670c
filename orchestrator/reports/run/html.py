"""Renders a run as one self-contained HTML file."""

import base64
import hashlib
import json
import re
from functools import cache
from pathlib import Path

from markupsafe import Markup

from orchestrator.api_models.runs import RunView
from orchestrator.reports.charts.trade_offs import trade_offs
from orchestrator.reports.run.next_steps import command_line, next_steps
from orchestrator.reports.run.profiles import drawn, profiles_of
from orchestrator.reports.run.rows import gravity
from orchestrator.reports.run.sections import Report
from orchestrator.reports.run.serials import without_serials
from orchestrator.reports.templating import FLAME_SCRIPTS, assets, render
from workers.common.blobs import write_atomically

_NOT_ASCII = re.compile(r"[^\x00-\x7f]")


def report_context(run: RunView) -> dict[str, object]:
    """Returns the template variables of a run's report, for both the HTML file and the dashboard."""
    run = without_serials(run)
    shown = drawn(profiles_of(run))
    sections = Report(run, run.reason or "").sections()
    launched = [(job, case) for job in run.jobs for case in job.cases if case.launches]
    troubled = [(job, case) for job, case in launched if case.status in ("failed", "inconclusive")]
    ending = {
        "steps": next_steps(run),
        "repro": launched and command_line(run, "repro", run.id),
        "troubled": sorted(troubled, key=lambda place: gravity(*place)),
    }
    return {"run": run, "sections": sections, "profiles": shown, "has_flames": any(one for _, one in shown), **ending}


def render_html(run: RunView) -> str:
    context, page = report_context(run), trade_offs(run)
    names = [*(FLAME_SCRIPTS if context["has_flames"] else ()), *(["trade-offs.js"] if page else [])]
    return render("report.html", **context, trade_offs=page, scripts=list(map(_inline_script, names)))


@cache
def _inline_script(name: str) -> tuple[Markup, str]:
    """A script, with the hash by which the page's policy allows it and no other."""
    # In ASCII, since a report can be written with character entities, which a script does not read.
    text = _NOT_ASCII.sub(lambda found: json.dumps(found[0])[1:-1], assets()[name].decode())
    return Markup(text), base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()


def report_path(folder: Path, run: RunView) -> Path:
    return folder / f"run-{run.id}.html"


def save_report(folder: Path, run: RunView) -> None:
    """Writes the run's HTML report into the folder, and sets `run.report` to its path."""
    write_atomically(report_path(folder, run), render_html(run), private=True)
    run.report = str(report_path(folder, run))
