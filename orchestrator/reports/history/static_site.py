"""Writes the trend charts as a static site, which opens from disk or from any web server."""

import itertools
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from pathlib import Path

from orchestrator.api_models.history import TrendView
from orchestrator.reports.history.cards import MOST_DRAWN, card_of
from orchestrator.reports.history.timeline import chart_data, lay_out
from orchestrator.reports.templating import assets, render
from workers.common.errors import UsageError

_FLAME_GRAPH_STYLE = "'sha256-PjPkXjWPssRCMzB6p5SnF25xrwIH7ThbVHWlE+SG1DE='"  # d3-flame-graph adds it to the page
POLICY = (
    f"default-src 'none'; script-src 'self'; style-src 'self' {_FLAME_GRAPH_STYLE}; img-src 'self';"
    " connect-src 'self'; form-action 'self'; base-uri 'none'"
)
_MARK = ".phonerack-site"
_TABLE_ROWS = 200


def _claim(folder: Path) -> None:
    """Marks the folder as a Phonerack site. Refuses a folder in which someone else's files would be overwritten."""
    if not (folder / _MARK).exists() and any((folder / name).exists() for name in ("index.html", "trends", "static")):
        raise UsageError(f"{folder} holds files that a site would replace; choose a new or empty folder")
    (folder / "trends").mkdir(parents=True, exist_ok=True)
    (folder / _MARK).touch()


def _last_changed(trend: TrendView) -> list[datetime]:
    return [trend.last_change.time] if trend.last_change else []


def write_site(folder: Path, charts: Iterable[Sequence[TrendView]], farm_url: str | None) -> int:
    """Writes the site, and returns the number of charts. Points link to their runs if `farm_url` is given."""
    _claim(folder)
    frame = {"served": False, "policy": POLICY, "written_at": datetime.now(UTC), "farm": farm_url and f"{farm_url}/"}
    for name, content in assets().items():
        (folder / "static" / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / "static" / name).write_bytes(content)
    cards, written = [], set()
    for trends in (trends for trends in charts if any(trend.points for trend in trends)):
        timeline, path = lay_out(trends), folder / "trends" / f"{trends[0].chart}.html"
        points = list(itertools.islice(timeline.latest(), _TABLE_ROWS + 1))
        table = {"points": points[:_TABLE_ROWS], "has_more": len(points) > _TABLE_ROWS}
        about = {"subject": trends[0], "timeline": timeline, "data": chart_data(timeline), "phones": []}
        about["commits"] = {}
        path.write_text(render("pages/trend.html", root="../", **frame, **about, **table), encoding="utf-8")
        drawn = sorted(trends, key=_last_changed, reverse=True)[:MOST_DRAWN]
        cards.append(card_of(trends[0], lay_out(drawn), trends))
        written.add(path)
    (folder / "index.html").write_text(render("pages/site.html", root="", cards=cards, **frame), encoding="utf-8")
    for stale in set(folder.glob("trends/*.html")) - written:
        if stale.stem.isdecimal():
            stale.unlink()
    return len(cards)
