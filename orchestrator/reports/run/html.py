"""Renders a run as one self-contained HTML file."""

from pathlib import Path

from orchestrator.api_models.runs import RunView
from orchestrator.reports.run.sections import Report
from orchestrator.reports.run.serials import without_serials
from orchestrator.reports.templating import render
from workers.common.blobs import write_atomically


def report_context(run: RunView) -> dict[str, object]:
    """Returns the template variables of a run's report, for both the HTML file and the dashboard."""
    run = without_serials(run)
    return {"run": run, "sections": Report(run, run.reason or "").sections()}


def render_html(run: RunView) -> str:
    return render("report.html", **report_context(run))


def report_path(folder: Path, run: RunView) -> Path:
    return folder / f"run-{run.id}.html"


def save_report(folder: Path, run: RunView) -> None:
    """Writes the run's HTML report into the folder, and sets `run.report` to its path."""
    write_atomically(report_path(folder, run), render_html(run), private=True)
    run.report = str(report_path(folder, run))
