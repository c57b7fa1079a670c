"""How pages and the terminal word times, commits, phones and changes."""

import re
from datetime import UTC, datetime, timedelta

import humanize

from orchestrator.api_models.history import ChangeView, ChartSummary
from workers.common.text import number, shorten

INQUIRIES = {
    "suspected": "not yet confirmed",
    "confirming": "being confirmed",
    "confirmed": "confirmed in pairs",
    "bisecting": "being bisected",
    "bisected": "bisected",
    "unconfirmed": "did not repeat in pairs",
}
DECISIONS = {"accepted": "Accepted", "dismissed": "Dismissed", "open": "Reopened"}


def percent(change: float | None) -> str:
    return "" if change is None else f"{change:+.1%}" if abs(change) < 10 else f"{number(1 + change)} times"


def short_commit(commit: str | None) -> str:
    """Imported history may have a version's name in its place."""
    commit = commit or ""
    return commit[:7] if re.fullmatch(r"[0-9a-f]{12,64}", commit) else shorten(commit, 24)


def day(moment: datetime) -> str:
    return moment.astimezone(UTC).date().isoformat()


def stamp(moment: datetime) -> str:
    return f"{day(moment)} {moment.astimezone(UTC):%H:%M} UTC"


def ago(moment: datetime, now: datetime) -> str:
    return day(moment) if abs(now - moment) >= timedelta(days=14) else humanize.naturaltime(now - moment)


def chart_name(chart: ChartSummary) -> str:
    """A cell with one case calls it "run", which tells nothing."""
    return chart.suite + chart.label.removeprefix("run") if chart.case == "run" else chart.label


def size_of(change: ChangeView) -> str:
    """A change from zero has no percentage."""
    return percent(change.change) or f"{number(change.before)} to {number(change.after)}"
