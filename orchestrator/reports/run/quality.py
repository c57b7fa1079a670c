"""Builds the tables of a run's scores on datasets, and of the answers that flipped."""

from collections.abc import Iterator

from orchestrator.api_models.runs import CaseView, JobView, RunView
from orchestrator.reports.run import rows
from orchestrator.reports.run.shapes import Cell, Status, Table
from workers.common.text import shorten
from workers.protocol import Quality, QualityChange

_FLIPS_SHOWN, _LONGEST_QUOTE = 10, 120


def _scored(run: RunView) -> Iterator[tuple[JobView, CaseView, Quality]]:
    return ((job, case, case.quality) for job in run.jobs for case in job.cases if case.quality)


def _worst_first(run: RunView) -> list[tuple[JobView, CaseView, Quality, QualityChange | None]]:
    found = [(*place, change) for place in _scored(run) for change in place[2].changes or (None,)]
    order = {"worse": 0, "inconclusive": 1, "better": 2}
    return sorted(
        found, key=lambda one: (order.get(one[3].verdict, 3), one[3].gained - one[3].lost) if one[3] else (4, 0)
    )


def score_table(run: RunView) -> Table:
    found = _worst_first(run)
    others = {change.against for *_, change in found if change}
    only = next(iter(others)) if len(others) == 1 else None  # then it can head its own column

    def cells(job: JobView, case: CaseView, quality: Quality, change: QualityChange | None) -> tuple[Cell, ...]:
        return (
            Status(change.verdict, not change.decides) if change else "",
            *(job.phone_label, rows.case_name(job, case), quality.scorer, f"{quality.items:,}"),
            *((change.against * (not only), f"{change.base:.1f}%") if change else ("", "")),
            "{:.1f}% ({:.0f}, {:.0f})".format(quality.score, *quality.interval),
            "{:+.1f} ({:+.0f}, {:+.0f})".format(change.change, *change.interval) if change else "",
        )

    headers = ("", "phone", "case", "scorer", "items", "against", only or "other", "head (95%)", "points (95%)")
    return Table(headers, [cells(*one) for one in found], numeric=("items", *headers[6:]), extra=["scorer"])


def flip_table(run: RunView) -> Table:
    """The first flips of each comparison. The case and the other side are named only if there are several."""
    found = [(job, case, change) for job, case, _, change in _worst_first(run) if change and change.flips]
    others, names = {change.against for *_, change in found}, {rows.case_name(job, case) for job, case, _ in found}
    only = next(iter(others)) if len(others) == 1 else None
    items: list[tuple[Cell, ...]] = [
        (
            Status("worse" if flip.lost else "better", change.verdict != "worse"),
            *(job.phone_label, rows.case_name(job, case) * (len(names) > 1), change.against * (not only)),
            str(flip.line),
            *(shorten(" ".join(text.split()), _LONGEST_QUOTE) for text in (flip.prompt, flip.expected)),
            *(shorten(" ".join(text.split()), _LONGEST_QUOTE) or "(nothing)" for text in (flip.base, flip.head)),
        )
        for job, case, change in found
        for flip in change.flips[:_FLIPS_SHOWN]
    ]
    headers = ("", "phone", "case", "against", "line", "prompt", "expected", only or "other", "head")
    return Table(headers, items, numeric=["line"])


def has_moved(run: RunView) -> bool:
    return any(change.verdict != "same" for *_, quality in _scored(run) for change in quality.changes)


def flips_left_out(run: RunView) -> int:
    counts = (change.lost + change.gained for *_, quality in _scored(run) for change in quality.changes)
    return sum(max(0, count - _FLIPS_SHOWN) for count in counts)
