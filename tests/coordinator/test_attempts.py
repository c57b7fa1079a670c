"""Claims, fences and retries, on both databases."""

import pytest
from sqlalchemy.exc import IntegrityError

from orchestrator.store import tables
from tests.support.coordinator import measured, phone
from workers.client.http import Refused
from workers.protocol import AttemptOutcome

pytestmark = pytest.mark.usefixtures("either_database")


def test_a_lost_task_is_sent_again_and_then_comes_with_a_heartbeat_and_a_doubled_one_is_refused(coordinator):
    coordinator.submit()
    assert (coordinator.turn(), coordinator.turn(), coordinator.beat().waiting) == ([1], [], [])
    coordinator.let_pass(seconds=5)
    assert (coordinator.turn(), coordinator.beat().waiting) == ([1], [])
    coordinator.let_pass(seconds=4)
    assert (coordinator.turn(), coordinator.beat().waiting) == ([], [1])
    with pytest.raises(Refused):
        coordinator.claim(1, worker="another")
    assert coordinator.claim(1, "a") == coordinator.claim(1, "a")
    with pytest.raises(Refused):
        coordinator.claim(1, "b")
    assert coordinator.beat().waiting == []


def test_a_phone_has_one_job_at_a_time_and_the_schema_insists(coordinator):
    coordinator.submit()
    coordinator.submit()
    assert coordinator.turn() == [1]
    with pytest.raises(IntegrityError), coordinator.database.writing() as session:
        session.add(tables.Attempt(id=99, job_id=2, phone_id="p1", worker="host", expires_at=tables.now()))
    coordinator.claim(1)
    coordinator.finish(1)
    assert coordinator.turn() == [2]
    assert coordinator.run()["status"] == "inconclusive"  # it said "done", but reported no case


def test_repeated_submissions_and_reports_are_recorded_once(coordinator):
    coordinator.beat(phones=[phone()])
    submission = coordinator.submission()
    assert [coordinator.call("POST", "/runs", submission)["id"] for _ in range(2)] == [1, 1]
    coordinator.take()
    for index in (0, 0, 1, 1):
        coordinator.report(1, index)
    for _ in range(2):
        coordinator.finish(1, pushed_bytes=5)
    [job] = (run := coordinator.run())["jobs"]
    assert (run["status"], job["pushed_bytes"]) == ("passed", 5)
    assert [case["metrics"]["gops"]["samples"] for case in job["cases"]] == [[5], [5]]


def test_an_expired_holder_is_fenced_off_and_the_job_goes_on_from_where_it_was(coordinator):
    coordinator.submit()
    coordinator.turn()
    coordinator.claim(1, "old")
    coordinator.report(1, 0, "old")
    coordinator.let_pass(seconds=80)
    assert coordinator.beat((1, "old")).attempts == [1]
    coordinator.let_pass(seconds=80)
    assert coordinator.turn() == []
    coordinator.let_pass(seconds=20)
    assert (coordinator.turn(), coordinator.beat((1, "old")).attempts) == ([2], [])
    for late in (lambda: coordinator.report(1, 1, "old", status="failed"), lambda: coordinator.finish(1, owner="old")):
        with pytest.raises(Refused):
            late()
    order = coordinator.claim(2)
    assert [cell.index for cell in order.cells] == [1]
    coordinator.complete(2, order)
    assert coordinator.run()["status"] == "passed"


def test_nothing_expires_for_the_time_that_the_coordinator_was_away(coordinator):
    coordinator.submit()
    attempt, order = coordinator.take()
    coordinator.let_pass(hours=2, silent=["host"])
    coordinator.service.swept_at -= coordinator.service.timing.lease
    assert (coordinator.turn(), coordinator.device()["state"]) == ([], "busy")
    coordinator.complete(attempt, order)
    assert coordinator.run()["status"] == "passed"


def test_lab_faults_are_retried_up_to_a_cap_and_never_fail_the_run(coordinator):
    coordinator.submit()
    for _ in range(3):
        attempt, _ = coordinator.take()
        coordinator.report(attempt, 0)
        coordinator.finish(attempt, "error", reason="no network", retry=True)
    run = coordinator.run()
    assert (run["status"], run["reason"].partition(". To settle it: ")[0]) == (
        "inconclusive",
        "suite main did not finish on pixel: no network (tried 3 times)",
    )
    assert run["not_tested"] == ["main on pixel: no network (tried 3 times)"]


def test_a_cancelled_job_keeps_its_phone_until_the_worker_has_stopped(coordinator):
    coordinator.submit()
    coordinator.submit()
    coordinator.take()
    coordinator.call("POST", "/runs/1/cancel")
    assert (coordinator.beat((1, "a")).attempts, coordinator.turn()) == ([], [])
    coordinator.finish(1, "cancelled")
    assert (coordinator.turn(), coordinator.run()["status"]) == ([2], "cancelled")


def test_a_worker_that_restarts_frees_its_leases_at_once_and_an_impostor_is_refused(coordinator):
    coordinator.beat(phones=[phone()], host="one")
    coordinator.submit()
    coordinator.take()
    with pytest.raises(Refused, match="another host's worker is called 'host'"):
        coordinator.beat(fresh=True, host="two")
    assert coordinator.turn() == []
    coordinator.beat(fresh=True, host="one")
    assert coordinator.turn() == [2]


def test_a_draining_worker_gets_nothing_and_costs_its_jobs_no_try(coordinator):
    coordinator.submit()
    for _ in range(4):
        coordinator.beat(state="up")
        coordinator.turn()
        coordinator.beat(state="draining")
        assert coordinator.turn() == []
    coordinator.beat(state="stopped")
    assert "its worker, host, was stopped" in coordinator.device()["problem"]
    assert coordinator.beat(state="up").wants_phones
    coordinator.beat(phones=[phone()])
    coordinator.complete(*coordinator.take())
    assert coordinator.run()["status"] == "passed"


def test_the_phones_of_a_silent_worker_go_away_and_may_turn_up_on_another(coordinator):
    coordinator.submit()
    coordinator.take()
    coordinator.let_pass(seconds=100, silent=["host"])
    assert (coordinator.turn(), coordinator.device()["state"]) == ([], "absent")
    assert coordinator.client.pages("/workers")[0]["state"] == "lost"
    coordinator.beat(worker="other", phones=[phone()])
    assert (coordinator.turn(), coordinator.workers) == ([2], ["other"])


def test_a_phones_next_job_is_dispatched_like_its_first_and_an_outcome_can_be_repeated(coordinator):
    coordinator.submit()
    coordinator.submit()
    coordinator.take()
    coordinator.report(1, 0)
    outcome = AttemptOutcome(owner="a", status="done", last=measured(1, "a", "failed"))
    assert [coordinator.call("POST", "/attempts/1/finish", outcome) for _ in range(2)] == [{"status": "failed"}] * 2
    assert (coordinator.turn(), coordinator.run()["status"]) == ([2], "failed")


def test_a_worker_is_told_of_its_attempts_at_once_while_the_broker_is_down(coordinator):
    coordinator.submit()
    coordinator.service.broker_works = lambda: False
    assert (coordinator.turn(), coordinator.beat().waiting) == ([1], [1])
