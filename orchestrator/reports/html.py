"""One self-contained HTML file."""

from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from orchestrator.analysis.verdict import findings
from orchestrator.reports import chart, delegation, evidence, rows
from orchestrator.resources import resource
from orchestrator.results import RunView
from workers.blobs import write_atomically
from workers.text import number, plural, spell


def render_html(run: RunView) -> str:
    environment = Environment(
        loader=FileSystemLoader(resource("templates")),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {"words": rows, "chart": chart, "evidence": evidence, "delegation": delegation}
    environment.filters |= {"number": number, "plural": plural, "spell": spell}
    return environment.get_template("report.html").render(run=run, findings=findings(run), rows=rows.metric_rows(run))


def report_path(folder: Path, run: RunView) -> Path:
    return folder / f"run-{run.id}.html"


def save_report(folder: Path, run: RunView) -> None:
    write_atomically(report_path(folder, run), render_html(run))
    run.report = str(report_path(folder, run))
