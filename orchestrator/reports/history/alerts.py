"""Describes alerts in words, and prints them in the terminal."""

from collections.abc import Sequence

from rich.console import Console

from orchestrator.api_models.history import AlertView, SymptomView
from orchestrator.api_models.runs import phone_label
from orchestrator.reports.formatting import DECISIONS, percent, short_commit, stamp
from orchestrator.reports.terminal_tables import plain, table
from workers.common.text import number, plural

_STYLES = {"open": "red", "recovered": "green"}


def blame(alert: AlertView) -> str:
    """Describes what is known of an alert's cause: the culprit commit, a commit range, or why no commit is blamed."""
    if alert.cause:
        return f"not blamed on a commit: {alert.cause}"
    if alert.finding and alert.culprits:
        return alert.finding
    after = f"after {short_commit(alert.good)} and " if alert.good else ""
    when = f", {after}by {short_commit(alert.bad)}" if alert.bad else ""
    return f"{alert.inquiry}{when}" + (f". {alert.finding}" if alert.finding else "")


def print_alerts(console: Console, alerts: Sequence[AlertView]) -> None:
    several = len({alert.project for alert in alerts}) > 1
    rows = [
        (
            alert.id,
            plain(alert.status, _STYLES.get(alert.status, "dim")),
            alert.project if several else "",
            f"{alert.began_at:%F}",
            plain(alert.title) + "\n" + plain(blame(alert), "dim"),
        )
        for alert in alerts
    ]
    console.print(table(("alert", "status", "project", "since", "what"), rows, right=("alert",), prose=True))


def _row(symptom: SymptomView) -> tuple[object, ...]:
    return (
        phone_label(symptom.phone, symptom.virtual),
        symptom.case_name,
        symptom.metric or symptom.message,
        *("" if value is None else number(value) for value in (symptom.before, symptom.after)),
        percent(symptom.change),
        symptom.run,
        "recovered" if symptom.recovered else "",
    )


def print_alert(console: Console, alert: AlertView) -> None:
    console.print(plain(f"Alert {alert.id}, {alert.status}: {alert.title}", f"bold {_STYLES.get(alert.status, '')}"))
    console.print(plain(f"{alert.project}, since {alert.began_at:%F}; {blame(alert)}"))
    if alert.runs:
        console.print(plain(f"Evidence: {'runs' if alert.runs[1:] else 'run'} {', '.join(map(str, alert.runs))}"))
    for one in alert.decisions:
        when, why = f", {stamp(one.at)}" if one.at else "", f": {one.reason}" if one.reason else ""
        console.print(plain(f"{DECISIONS[one.status]} by {one.by}{when}{why}"))
    headers = ("phone", "case", "what", "before", "after", "change", "run", "")
    console.print()
    console.print(table(headers, map(_row, alert.symptoms), right=headers[3:7]))
    if more := alert.symptom_count - len(alert.symptoms):
        console.print(plain(f"and {plural(more, 'more symptom')}", "dim"))
