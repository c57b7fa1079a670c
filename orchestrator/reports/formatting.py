"""Formats times, commits, chart names and changes for web pages and the terminal."""

import re
from datetime import UTC, datetime, timedelta

import humanize

from orchestrator.api_models.history import ChangeView, ChartSummary
from workers.common.text import number, shorten

INQUIRIES = {
    "suspected": "not yet confirmed",
    "confirming": "being confirmed",
    "confirmed": "confirmed side by side",
    "bisecting": "being bisected",
    "bisected": "bisected",
    "unconfirmed": "did not repeat side by side",
}
DECISIONS = {"accepted": "Accepted", "dismissed": "Dismissed", "open": "Reopened"}


def percent(change: float | None) -> str:
    """Formats a relative change as a signed percentage, or as a multiple if it is 1000% or more."""
    return "" if change is None else f"{change:+.1%}" if abs(change) < 10 else f"{number(1 + change)} times"


def short_commit(commit: str | None) -> str:
    """Abbreviates a commit hash. Imported history may have a version name instead, which keeps up to 24 characters."""
    commit = commit or ""
    return commit[:7] if re.fullmatch(r"[0-9a-f]{12,64}", commit) else shorten(commit, 24)


def day(moment: datetime) -> str:
    return moment.astimezone(UTC).date().isoformat()


def stamp(moment: datetime) -> str:
    return f"{day(moment)} {moment.astimezone(UTC):%H:%M} UTC"


def ago(moment: datetime, now: datetime) -> str:
    return day(moment) if abs(now - moment) >= timedelta(days=14) else humanize.naturaltime(now - moment)


def chart_name(chart: ChartSummary) -> str:
    """Returns a chart's display name. A cell's only case is called "run", so the suite's name replaces that."""
    return chart.suite + chart.label.removeprefix("run") if chart.case == "run" else chart.label


def size_of(change: ChangeView) -> str:
    """Formats a change as a percentage, or as "before to after" if it started from zero."""
    return percent(change.change) or f"{number(change.before)} to {number(change.after)}"
