"""Stores runs of 2,000 and of 20,000 cases, and measures the CPU time of each report of them.

Exits 1 if any takes more than 15 times as long for the larger run.
"""

import argparse
import copy
import gc
import io
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from rich.console import Console

from benchmarks.targets import conclude
from orchestrator.analysis.verdict import judge_case, judge_run
from orchestrator.api_models.runs import RunView
from orchestrator.cli.support.output import json_text
from orchestrator.cli.support.report_files import RENDERERS
from orchestrator.reports.run.html import report_context
from orchestrator.reports.run.redaction import redact
from orchestrator.reports.run.side_by_side import side_by_side
from orchestrator.reports.run.terminal import print_run
from orchestrator.reports.templating import render
from orchestrator.scheduling.runs import cell_of, conclude_job
from orchestrator.scheduling.verdicts import judge_ended_runs
from orchestrator.store.cases import record_cell
from orchestrator.store.run_views import find_run, view_run
from tests.support import views
from tests.support.coordinator import open_coordinator, phone
from tests.support.projects import Project
from workers.protocol import CaseResult, Check, LaunchRecord, MetricComparison, Produced, SampleValue

MOST_RATIO = 15
_PAIRS = 2
_CONFIG = "builds: {tool: {dir: .}}\nsuites: {main: {build: tool, runtime: command, with: {run: x}}}"
_FRAME = {"root": "", "place": "", "link": lambda **_: "", "served": True, "visitor": None, "may_decide": False}


def launches(cell: int) -> list[LaunchRecord]:
    started = views.START.replace(microsecond=cell)
    return [
        views.LAUNCH.model_copy(update={"side": side, "pair": pair, "started_at": started})
        for pair in range(_PAIRS)
        for side in ("base", "head")
    ]


def result(name: str, params: dict, number: int, failed: bool) -> CaseResult:
    """Each failure has words of its own, so that no two share a finding."""
    head = 10 + number / 1e4 if failed else 20
    compared = MetricComparison(
        role="base",
        against="base",
        metric="decode_tps",
        base=20,
        change=head / 20 - 1,
        interval=(head / 20 - 1.01, head / 20 - 0.99),
        verdict="worse" if failed else "same",
        pairs=_PAIRS,
        decides=True,
    )
    checks = [
        Check(
            name="speed",
            code="worse",
            metric="decode_tps",
            side="base",
            status="failed" if failed else "passed",
            message=f"decode_tps is {head}",
        )
    ]
    if failed:  # a second kind of check, first met late in the run
        checks.append(
            Check(
                name="output" if number % 2 else "log",
                code="differs",
                status="failed",
                message=f"line {number} is wrong",
            )
        )
    result = CaseResult(
        name=name,
        params=params,
        checks=checks,
        samples=[SampleValue(launch=at, metric="decode_tps", value=head if at % 2 else 20) for at in range(2 * _PAIRS)],
        comparisons=[compared],
        better={"decode_tps": "higher"},
        produced={"head": Produced(text=f"an answer to question {number}, in a few words")},
    )
    return judge_case(result)


def store(coordinator, cases: int, one_cell: bool, failed: bool) -> None:
    coordinator.beat(phones=[phone("R5CT1234ABC")])
    coordinator.submit(_CONFIG, history=False)
    with coordinator.database.writing() as session:
        [job] = find_run(session, 1).jobs
        cell = cell_of(job, 0)
        if one_cell:
            record_cell(session, job, cell, launches(0), [result(f"row{n}", {}, n, failed) for n in range(cases)])
        else:  # more cells than a config may have, so they are added after it is checked
            stored = copy.deepcopy(job.run.submission_json)
            [first] = stored["suites"]["main"]["cells"]
            stored["suites"]["main"]["cells"] = [first | {"index": n} for n in range(cases)]
            job.run.submission_json = stored
        for n in range(0 if one_cell else cases):
            own = result("run", {"n": n, "prompt": f"What is the answer to question {n}?"}, n, failed)
            record_cell(session, job, cell.model_copy(update={"index": n}), launches(n), [own])
        session.flush()
        session.expire(job)
        conclude_job(job)
    judge_ended_runs(coordinator.database)


def compare_page(run: RunView) -> str:
    pair = side_by_side(run, run)
    shown = {"differences": pair.differences[:200], "matches": pair.matches[:200], "page": 1, "has_more": True}
    return render("pages/compare.html", **_FRAME, **shown, a=1, b=1, recent=[], pair=pair)


REPORTS: dict[str, Callable[[RunView], object]] = {
    "verdict": lambda run: judge_run(run, [], ()),
    **RENDERERS,
    "run page": lambda run: render("pages/run.html", **_FRAME, **report_context(run)),
    "terminal": lambda run: print_run(Console(file=io.StringIO(), width=80), run),
    "json": lambda run: RunView.model_validate_json(json_text(run)),
    "compare": compare_page,
    "redacted": redact,
}


def cpu_seconds(work: Callable[[], object], repeats: int) -> float:
    """The least of a few tries."""
    times = []
    for _ in range(repeats):
        gc.collect()
        started = time.process_time()
        work()
        times.append(time.process_time() - started)
    return min(times)


def measure(cases: int, one_cell: bool, failed: bool, repeats: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        os.environ["PHONERACK_HOME"] = f"{folder}/home"
        with open_coordinator(Project(Path(folder, "project"))) as coordinator:
            store(coordinator, cases, one_cell, failed)

            def load() -> RunView:
                with coordinator.database.reading() as session:
                    return view_run(find_run(session, 1, whole=True))

            run = load()
            assert (len(run.jobs[0].cases), run.status == "failed") == (cases, failed)
            times = {"reading it": cpu_seconds(load, repeats)}
    return times | {name: cpu_seconds(lambda draw=draw: draw(run), repeats) for name, draw in REPORTS.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=20_000, help="of the larger run")
    parser.add_argument("--repeats", type=int, default=2)
    options, results = parser.parse_args(), []
    for name in [name for name in os.environ if name.startswith("PHONERACK_")]:
        del os.environ[name]
    for one_cell in (True, False):
        for failed in (False, True):
            shape = f"{'rows of one cell' if one_cell else 'a cell for each case'}, {'failed' if failed else 'passed'}"
            small, large = (measure(n, one_cell, failed, options.repeats) for n in (options.cases // 10, options.cases))
            print(f"{shape}: CPU seconds for {options.cases // 10:,} and {options.cases:,} cases")
            ratios = {name: large[name] / small[name] for name in small}
            for name, ratio in ratios.items():
                print(f"  {name:12}{small[name]:8.3f}{large[name]:8.2f}{ratio:7.1f} times", flush=True)
            worst = max(ratios, key=ratios.__getitem__)
            text = f"{shape}: at most {MOST_RATIO} times as long; the most is {ratios[worst]:.1f} ({worst})"
            results.append((text, ratios[worst] <= MOST_RATIO))
    conclude(results)


if __name__ == "__main__":
    main()
