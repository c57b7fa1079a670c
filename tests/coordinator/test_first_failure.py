"""A run that is still going: its first failure, `--fail-fast`, and why and how long it waits."""

import httpx

from orchestrator.api_models.runs import Progress
from orchestrator.cli.support.progress import showing_progress
from tests.support.coordinator import OWNER, TWO_CELLS, measured, phone
from workers.protocol import Heartbeat, HeartbeatReply, Lease, ResultReply


def send(coordinator, attempt, status, **flags):
    result = measured(0, "a", status).model_copy(update=flags)
    return ResultReply(**coordinator.call("POST", f"/attempts/{attempt}/results", result))


def beat(coordinator, attempt, left_s):
    lease = Lease(attempt=attempt, owner="a", progress="measuring", left_s=left_s)
    return HeartbeatReply(**coordinator.call("POST", "/workers/host/heartbeat", Heartbeat(leases=[lease])))


def test_a_run_turns_red_at_its_first_failure_and_goes_on(coordinator):
    coordinator.submit()
    attempt, _ = coordinator.take()
    assert coordinator.call("GET", "/runs/1/progress")["failure"] is None
    assert send(coordinator, attempt, "failed", early=True).withdrawn == []
    progress, run = coordinator.call("GET", "/runs/1/progress"), coordinator.run()
    assert (progress["status"], progress["failure"], run["failing"]) == ("running", "m [main (n=0) on pixel]", True)
    for _ in range(2):  # the second time, as after a lost reply
        send(coordinator, attempt, "failed", replaces=True)
    coordinator.report(attempt, 1)
    coordinator.finish(attempt)
    run = coordinator.run()
    assert (run["status"], run["failing"]) == ("failed", False)
    assert [(case["status"], len(case["launches"])) for case in run["jobs"][0]["cases"]] == [
        ("failed", 1),
        ("passed", 1),
    ]


def test_an_early_result_that_is_a_known_failure_is_not_kept(coordinator):
    coordinator.submit(TWO_CELLS + "    known_failures: [{reason: known}]\n", fail_fast=True)
    attempt, _ = coordinator.take()
    send(coordinator, attempt, "failed", early=True)
    assert (coordinator.run()["failing"], coordinator.run()["jobs"][0]["cases"]) == (False, [])
    send(coordinator, attempt, "failed", replaces=True)
    assert [case["known_failure"] for case in coordinator.run()["jobs"][0]["cases"]] == ["known"]


def test_fail_fast_stops_all_work_at_the_first_failure(coordinator):
    coordinator.beat(phones=[phone("p1"), phone("p2", "Galaxy")])
    coordinator.submit(fail_fast=True)
    first, second = coordinator.turn()
    coordinator.claim(first), coordinator.claim(second)
    assert send(coordinator, first, "failed", early=True).withdrawn == [0, 1]
    assert coordinator.beat((first, "a"), (second, "a")).attempts == []
    run = coordinator.run()
    assert (run["status"], sorted(job["status"] for job in run["jobs"])) == ("failed", ["cancelled", "failed"])
    assert all("stopped at the run's first failure" in line for line in run["not_tested"])


def test_a_waiting_run_says_why_and_when_it_should_end(coordinator):
    for _ in range(3):
        coordinator.submit()
    attempt, _ = coordinator.take()
    beat(coordinator, attempt, 600)
    details = [coordinator.call("GET", f"/runs/{run}/progress")["steps"][-1]["detail"] for run in (1, 2, 3)]
    assert details == [
        "measuring; should end in about 10 minutes",
        "pixel is busy with run 1; should end in about 20 minutes",
        "pixel is busy with run 1; 1 job ahead; should end in about 30 minutes",
    ]
    assert 1790 < coordinator.call("GET", "/runs/3/progress")["left_s"] < 1830


def test_a_job_hears_in_the_heartbeat_that_its_phone_is_wanted(coordinator):
    coordinator.submit(priority="low")
    attempt, order = coordinator.take()
    assert (order.one_at_a_time, beat(coordinator, attempt, 600).yielding) == (False, [])
    coordinator.submit(priority="high")
    assert beat(coordinator, attempt, 600).yielding == [attempt]
    coordinator.report(attempt, 0)
    coordinator.finish(attempt, "yielded", spent_s=5)
    coordinator.complete(*coordinator.take())
    assert coordinator.take()[1].one_at_a_time


def test_the_dashboard_and_the_terminal_show_the_first_failure(coordinator, capsys):
    coordinator.submit()
    attempt, _ = coordinator.take()
    coordinator.report(attempt, 0, status="failed")
    for page in ("/runs", "/runs/1"):
        shown = httpx.get(coordinator.url + page, headers={"Authorization": f"Bearer {OWNER}"}).text
        assert '<span class="pill failed">failing</span>' in shown
    with showing_progress() as show:
        for _ in range(2):
            show(Progress(**coordinator.call("GET", "/runs/1/progress")))
    assert capsys.readouterr().err.count("Failed, and still measuring the rest: m [main (n=0) on pixel]") == 1


def test_steps_of_one_name_are_each_told_once(capsys):
    steps = [{"name": "build b (head)", "status": status, "detail": ""} for status in ("built", "running")]
    with showing_progress() as show:
        for _ in range(3):
            show(Progress(status="running", steps=steps))
    assert capsys.readouterr().err.splitlines() == ["build b (head): built", "build b (head): running"]
