"""Prints a list of runs in the terminal: a line for each, and one for its note."""

from collections.abc import Sequence

from rich.console import Console
from rich.text import Text

from orchestrator.api_models.runs import ListedRun
from orchestrator.reports.run.rows import revisions
from orchestrator.reports.terminal_tables import plain, status_text, table
from workers.common.text import shorten, some

_USUAL_CONFIGS = (None, "phonerack.yml", "phonerack.yaml")
_MOST_SUITES, _MOST_NOTE = 3, 200


def _what(run: ListedRun, with_project: bool) -> Text:
    """What was run, in one cell, so that a narrow terminal wraps it between words."""
    kind = "" if run.trigger == "cli" else run.trigger.replace("_", " ")
    config = "" if run.config in _USUAL_CONFIGS else run.config
    facts = (run.project if with_project else "", kind, some(run.suites, _MOST_SUITES), config)
    text = plain(revisions(run)).append_text(plain(f"  {'; '.join(filter(None, facts))}", "dim"))
    if run.hidden:
        text.append("  hidden", "yellow")
    if run.note:
        text.append("\n").append_text(plain(shorten(" ".join(run.note.split()), _MOST_NOTE), "italic"))
    return text


def print_runs(console: Console, runs: Sequence[ListedRun]) -> None:
    projects = {run.project for run in runs}
    rows = [
        (run.id, status_text(run.status), f"{run.started_at.astimezone():%F %H:%M}", _what(run, len(projects) > 1))
        for run in runs
    ]
    last = "revision, project and suites" if len(projects) > 1 else f"revision and suites of {runs[0].project}"
    console.print(table(("run", "status", "started", last), rows, ["run"], prose=True))
