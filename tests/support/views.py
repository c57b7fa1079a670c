"""Runs as reports see them, made without running anything, and judged by the product's own rules."""

from datetime import UTC, datetime, timedelta

from orchestrator.analysis.unmeasured import not_tested
from orchestrator.analysis.verdict import judge_case, judge_job, judge_run
from orchestrator.api_models.runs import BuildView, CaseView, JobView, RunView
from workers.measure.checks.metrics import Compared, check_comparison
from workers.measure.metric_policy import MetricPolicy
from workers.measure.stats.sequential_test import StoppingRule
from workers.protocol import CaseResult, Cell, LaunchRecord, MetricComparison
from workers.protocol.expectations import Expect, Measure

START = datetime(2026, 1, 1, tzinfo=UTC)
LAUNCH = LaunchRecord(
    side="head",
    phase="base",
    pair=0,
    warmup=False,
    command="./tool",
    started_at=START,
    duration_s=2,
    exit_code=0,
    failure=None,
    throttled=None,
    trace=[],
    log="0" * 64,
)
_POLICY = MetricPolicy(Cell(index=0, build="tool", params={}, options={}, cases=[], expect=Expect()), Measure())
_EMPTY = {
    **dict.fromkeys(["failure", "known_failure", "output", "base_output", "acceleration"]),
    **{key: [] for key in ("offload", "base_offload", "noise", "conditions", "libraries")},
    **{key: {} for key in ("params", "produced", "files", "sustained", "models")},
}


def checks_of(*comparisons):
    """The checks that a worker makes of these."""
    compared = [
        Compared(one, f"the {one.against}", StoppingRule(True), one.base * (1 + one.change), 0, None)
        for one in comparisons
    ]
    return [check for one in compared for check in check_comparison(one, _POLICY)]


def status_of(checks):
    judged = judge_case(CaseResult(name="", params={}, checks=checks))
    return judged.status, judged.reason


def case(name="tg64", verdict="same", change=0.0, *, checks=(), against="base", hot=0, metric="decode_tps", **more):
    """With no `verdict`, it was compared with nothing."""
    head, comparisons, checks = 20 * (1 + change), [], list(checks)
    if verdict:
        role = against if against in ("base", "baseline") else "reference"
        found = MetricComparison(
            role=role,
            against=against,
            metric=metric,
            base=20,
            change=change,
            pairs=16,
            launches=32,
            interval=(change - 0.02, change + 0.02),
            verdict=verdict,
            decides=role != "reference",
        )
        checks[:0] = checks_of(found)
        samples = [
            sample
            for n in range(16)
            for sample in (
                {"side": role, "value": 20, "throttled": False},
                {"side": "head", "value": head, "throttled": n < hot},
            )
        ]
        comparisons = [dict(found) | {"samples": samples}]
    status, reason = status_of(checks)
    fields = {
        "name": name,
        "label": name,
        "build": "tool",
        "status": status,
        "reason": reason,
        "checks": checks,
        "metrics": {metric: {"value": head, "samples": [head], "throttled": [False], "better": "higher"}},
        "comparisons": comparisons,
        "differences": {against: ["launches started at 31.0 °C against 33.0 °C (medians)"]} if verdict else {},
        "launches": [LAUNCH, LAUNCH.model_copy(update={"side": "base"})] if verdict else [LAUNCH],
    }
    return CaseView(**_EMPTY | fields | more)


def skipped(name, reason):
    return case(name, None, status="skipped", reason=reason, launches=[], metrics={})


def job(*cases, phone="s25", suite="gpu", virtual=False, **more):
    fields = {
        "suite": suite,
        "phone": phone,
        "device": {"id": "a-serial", "virtual": virtual},
        "cases": cases,
        "status": judge_job("skipped", cases),
        "reason": None,
        "baseline_run": None,
    }
    return JobView(**fields | more, pushed_bytes=0, sweeps=[], changes=[])


def build(side, status, reason=None):
    known = {"name": "tool", "revision": side, "target": "host", "cached": False, "digest": None, "log": None}
    return BuildView(side=side, status=status, reason=reason, **known)


def run(*jobs, absent=(), **more):
    fields = {
        "id": 412,
        "project": "llama",
        "trigger": "cli",
        "status": "running",
        "reason": None,
        "strict": False,
        "head": {"name": "a1b2c3d", "commit": "a1b2c3d" * 5},
        "base": {"name": "9f8e7d6", "commit": "9f8e7d6" * 5},
        "started_at": START,
        "finished_at": START + timedelta(minutes=23),
        "warnings": [],
        "not_tested": [],
        "suites": list(dict.fromkeys(one.suite for one in jobs)),
        "builds": [],
        "jobs": jobs,
    }
    view = RunView(**fields | more)
    view.not_tested = not_tested(view, absent)
    if "status" not in more:
        judged = judge_run(view, absent, ())
        view.status, view.reason, view.gaps = judged.status, judged.reason, [*view.gaps, *judged.gaps]
    return view
