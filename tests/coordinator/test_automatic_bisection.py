"""Alerts are confirmed and bisected with nobody at the keyboard, or with `bisect --alert`."""

import json
import signal
import subprocess
import time
from contextlib import contextmanager

import pytest

from orchestrator.scheduling.verdicts import judge_ended_runs
from tests.support.bisect_worker import Prober
from tests.support.coordinator import OWNER, phone
from tests.support.history import alerts, levels, post, records
from tests.support.long_history import make_history
from tests.support.projects import COMMAND

CONFIG = """
project: kernels
builds: {tool: {dir: out}}
suites:
  main:
    build: tool
    runtime: command
    matrix: {n: [1, 2]}
    with: {run: "./tool {n}"}
"""
SERIES = {"case": "run", "params": {"run": "./tool {n}", "n": 2}, "metric": "gops", "better": "higher"}


def slower_from(culprit):
    return lambda number: {"level": 90 if number >= culprit else 100}


def prober(coordinator, traits, count=4, config="", changes=None, built=False):
    versions = [{"out/tool": str(number)} for number in range(count + 1)]
    versions[0]["phonerack.yml"] = (CONFIG.replace("dir: out", "run: make") if built else CONFIG) + config
    versions[-1] |= changes or {}
    coordinator.project, commits = make_history(coordinator.project.path.with_name("kernels"), versions)
    coordinator.beat(phones=[phone(), phone("p2", "Galaxy")])
    coordinator.register(coordinator.project.path.as_uri())
    return Prober(coordinator, commits, traits)


def suspected(coordinator, traits, series=None, **more):
    """An alert from a trend, in which the first commit was fast and the last is 10% slower."""
    worker = prober(coordinator, traits, **more)
    ends = lambda night: {"commit": worker.commits[-(night >= 30)], "depth": None}  # noqa: E731
    post(
        coordinator,
        records(levels((100, 30), (90, 12), noise=0.001), each=ends, **SERIES | {"phone": "pixel"} | (series or {})),
    )
    assert alert(coordinator)["inquiry"] == "suspected"
    return worker


def alert(coordinator):
    return alerts(coordinator)[0]


@pytest.mark.slow
def test_a_step_in_a_trend_is_confirmed_and_bisected_across_restarts(either_database, coordinator):
    worker, stages = suspected(coordinator, slower_from(3)), []

    def restart():
        stages.append(coordinator.call("GET", "/alerts/1")["inquiry"])
        coordinator.restart_triggers()
        if len(stages) == 2:  # the config that it began with governs to the end
            coordinator.project.commit({"phonerack.yml": CONFIG + "measure: {launches: 7}"})

    worker.work_off(until=restart)
    found, runs = alert(coordinator), coordinator.runs()
    assert list(dict.fromkeys(stages)) == ["confirming", "bisecting", "bisected"]
    assert (found["status"], found["culprits"], found["runs"]) == ("open", [worker.commits[3]], [1, 2, 3, 4])
    assert "Against its parent: gops -10.0% (-10.7% to -9.3%, 12 launches a side)" in found["finding"]
    assert found["finding"].startswith(f'{worker.commits[3][:7]} "{runs[-1]["head"]["subject"]}" is the first bad')
    sides = [tuple(worker.commits.index(run[side]["commit"]) for side in ("base", "head")) for run in runs]
    assert (sides, {run["trigger"] for run in runs}) == ([(0, 4), (0, 2), (0, 3), (2, 3)], {"bisect"})
    shapes = {(one.phone.id, one.measure.launches, *(cell.params["n"] for cell in one.cells)) for one in worker.orders}
    assert shapes == {("p1", 5, 2)}
    assert [len(trend["points"]) for trend in coordinator.client.pages("/trends")] == [42]


@pytest.mark.parametrize(("trait", "count"), [({"fails": "output"}, 2), ({"fails": "offload"}, 1), ({"broken": 1}, 2)])
@pytest.mark.slow
def test_a_failed_night_is_bisected(coordinator, trait, count):
    worker = prober(coordinator, lambda number: trait if number >= count else {}, count=0, built="broken" in trait)
    coordinator.call("POST", "/projects/kernels/nightly")
    worker.work_off()
    worker.commits += [coordinator.project.commit({"out/tool": str(number)}) for number in range(1, count + 1)]
    coordinator.call("POST", "/projects/kernels/nightly")
    worker.work_off()
    assert (alert(coordinator)["inquiry"], alert(coordinator)["culprits"]) == ("bisected", worker.commits[-1:])
    assert ("does not build" if "broken" in trait else f"the {trait['fails']} is off") in alert(coordinator)["finding"]


def test_a_neighbour_that_does_not_build_leaves_a_range(coordinator):
    worker = suspected(coordinator, lambda number: {"broken": number == 2, **slower_from(3)(number)}, built=True)
    worker.work_off()
    assert (alert(coordinator)["inquiry"], alert(coordinator)["culprits"]) == ("bisected", worker.commits[2:4])
    assert "was skipped (it does not build: the build exited with status 2)" in alert(coordinator)["finding"]


@pytest.mark.parametrize(
    ("more", "width", "status", "finding"),
    [
        ({}, 0.01, "dismissed", "Ruled out by"),
        ({}, 0.3, "open", "is unclear: gops +0.0%"),
        ({"changes": {"phonerack.yml": CONFIG + "# other flags"}}, 0.01, "open", "the config differs"),
        ({"changes": {"out/tool": "0"}}, 0.01, "open", "the same files, where the trend showed -10.0%. But they are"),
        ({"series": {"phone": "an old one"}}, 0.01, "open", "an old one is not one of this farm's"),
        ({"series": {"params": {"n": 9}}}, 0.01, "open", "the config has no case run (n=9)"),
    ],
)
def test_only_pairs_that_rule_it_out_dismiss_an_alert(coordinator, more, width, status, finding):
    worker = suspected(coordinator, lambda number: {}, **more)
    worker.width = width
    worker.work_off()
    found = alert(coordinator)
    assert (found["status"], found["inquiry"], finding in found["finding"]) == (status, "unconfirmed", True), found
    assert (found["decided_by"], found["reason"]) == (
        ("phonerack", found["finding"]) if status != "open" else (None, None)
    )
    coordinator.call("POST", "/alerts/1/decide", {"status": "open"})
    coordinator.settle(days=1)
    assert len(coordinator.runs()) == len(found["runs"])


@pytest.mark.parametrize(("budget_s", "inquiry", "culprits"), [(0, "confirmed", 0), (0.001, "bisected", 4)])
def test_the_budget_never_limits_confirming(coordinator, budget_s, inquiry, culprits):
    suspected(coordinator, slower_from(3), config=f"bisect: {{budget_s: {budget_s}}}").work_off()
    found = alert(coordinator)
    assert (found["inquiry"], len(found["culprits"]), found["runs"]) == (inquiry, culprits, [1])
    assert ("budget" in found["finding"]) == bool(budget_s)


def test_it_waits_for_its_phone_and_its_repository_and_stops_with_its_alert(coordinator):
    worker, place = suspected(coordinator, slower_from(1), count=1), coordinator.project.path
    place.rename(place.with_name("moved"))
    coordinator.settle()
    assert "It waits: cannot fetch" in alert(coordinator)["finding"]
    place.with_name("moved").rename(place)
    coordinator.beat(phones=[])
    coordinator.settle(hours=1)
    assert (coordinator.runs(), "It waits: pixel has been away" in alert(coordinator)["finding"]) == ([], True)
    coordinator.beat(phones=[phone()])
    coordinator.settle()
    coordinator.call("POST", "/runs/1/cancel")
    coordinator.settle()
    assert len(coordinator.runs()) == 1
    coordinator.settle(hours=1)
    coordinator.call("POST", "/alerts/1/decide", {"status": "dismissed"})
    coordinator.settle()
    assert [(run["status"], run["reason"]) for run in coordinator.runs()][1:] == [("cancelled", "alert 1 is dismissed")]
    coordinator.call("POST", "/alerts/1/decide", {"status": "open"})
    worker.work_off()
    assert alert(coordinator)["culprits"] == [worker.commits[1]]


@contextmanager
def start(coordinator, monkeypatch, *words):
    monkeypatch.setenv("PHONERACK_URL", coordinator.url)
    monkeypatch.setenv("PHONERACK_TOKEN", OWNER)
    command = [*COMMAND, "bisect", "--json", *words]
    with subprocess.Popen(command, cwd=coordinator.project.path, text=True, stdout=subprocess.PIPE) as process:
        try:
            yield process
        finally:
            process.kill()


def serve(coordinator, process, worker, until=lambda: False):
    deadline = time.monotonic() + 60
    while process.poll() is None and not until():
        assert time.monotonic() < deadline
        if not worker.turn():
            judge_ended_runs(coordinator.database)
            time.sleep(0.2)


@pytest.mark.slow
def test_by_hand_on_a_farm_an_interrupt_cancels_the_probe_and_a_result_is_recorded(coordinator, monkeypatch):
    worker = suspected(coordinator, slower_from(2), count=2)
    with start(coordinator, monkeypatch, "--alert", "1") as process:
        serve(coordinator, process, worker, until=lambda: worker.orders)
        while len(coordinator.runs()) < 2 and process.poll() is None:
            judge_ended_runs(coordinator.database)
            time.sleep(0.2)
        process.send_signal(signal.SIGINT)
        result = json.loads(process.communicate(timeout=60)[0])
    assert (process.returncode, result["status"], result["culprits"]) == (3, "range", worker.commits[1:])
    assert (coordinator.runs()[-1]["status"], alert(coordinator)["inquiry"]) == ("cancelled", "suspected")
    coordinator.settle()
    with start(coordinator, monkeypatch, "--alert", "1") as process:
        serve(coordinator, process, worker)
        assert process.wait() == 0
    coordinator.settle()
    assert (alert(coordinator)["inquiry"], alert(coordinator)["culprits"]) == ("bisected", [worker.commits[2]])
    assert not coordinator.turn()
