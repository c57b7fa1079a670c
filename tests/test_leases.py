"""Claims, fences and retries, on both databases."""

import pytest
from sqlalchemy.exc import IntegrityError

from orchestrator.store import tables
from tests.support.desk import measured, phone
from workers.client.http import Refused
from workers.protocol import AttemptOutcome

pytestmark = pytest.mark.usefixtures("either_database")


def test_a_lost_task_is_sent_again_and_then_comes_with_a_heartbeat_and_a_doubled_one_is_refused(desk):
    desk.submit()
    assert (desk.turn(), desk.turn(), desk.beat().waiting) == ([1], [], [])
    desk.let_pass(seconds=5)
    assert (desk.turn(), desk.beat().waiting) == ([1], [])
    desk.let_pass(seconds=4)
    assert (desk.turn(), desk.beat().waiting) == ([], [1])
    with pytest.raises(Refused):
        desk.claim(1, worker="another")
    assert desk.claim(1, "a") == desk.claim(1, "a")
    with pytest.raises(Refused):
        desk.claim(1, "b")
    assert desk.beat().waiting == []


def test_a_phone_has_one_job_at_a_time_and_the_schema_insists(desk):
    desk.submit()
    desk.submit()
    assert desk.turn() == [1]
    with pytest.raises(IntegrityError), desk.database.writing() as session:
        session.add(tables.Attempt(id=99, job_id=2, phone_id="p1", worker="host", expires_at=tables.now()))
    desk.claim(1)
    desk.finish(1)
    assert desk.turn() == [2]
    assert desk.run()["status"] == "inconclusive"  # it said "done", but reported no case


def test_repeated_submissions_and_reports_are_recorded_once(desk):
    desk.beat(phones=[phone()])
    submission = desk.submission()
    assert [desk.call("POST", "/runs", submission)["id"] for _ in range(2)] == [1, 1]
    desk.take()
    for index in (0, 0, 1, 1):
        desk.report(1, index)
    for _ in range(2):
        desk.finish(1, pushed_bytes=5)
    [job] = (run := desk.run())["jobs"]
    assert (run["status"], job["pushed_bytes"]) == ("passed", 5)
    assert [case["metrics"]["gops"]["samples"] for case in job["cases"]] == [[5], [5]]


def test_an_expired_holder_is_fenced_off_and_the_job_goes_on_from_where_it_was(desk):
    desk.submit()
    desk.turn()
    desk.claim(1, "old")
    desk.report(1, 0, "old")
    desk.let_pass(seconds=80)
    assert desk.beat((1, "old")).attempts == [1]
    desk.let_pass(seconds=80)
    assert desk.turn() == []
    desk.let_pass(seconds=20)
    assert (desk.turn(), desk.beat((1, "old")).attempts) == ([2], [])
    for late in (lambda: desk.report(1, 1, "old", status="failed"), lambda: desk.finish(1, owner="old")):
        with pytest.raises(Refused):
            late()
    order = desk.claim(2)
    assert [cell.index for cell in order.cells] == [1]
    desk.complete(2, order)
    assert desk.run()["status"] == "passed"


def test_nothing_expires_for_the_time_that_the_coordinator_was_away(desk):
    desk.submit()
    attempt, order = desk.take()
    desk.let_pass(hours=2, silent=["host"])
    desk.coordinator.swept_at -= desk.coordinator.timing.lease
    assert (desk.turn(), desk.device()["state"]) == ([], "busy")
    desk.complete(attempt, order)
    assert desk.run()["status"] == "passed"


def test_lab_faults_are_retried_up_to_a_cap_and_never_fail_the_run(desk):
    desk.submit()
    for _ in range(3):
        attempt, _ = desk.take()
        desk.report(attempt, 0)
        desk.finish(attempt, "error", reason="no network", retry=True)
    run = desk.run()
    assert (run["status"], run["reason"].partition(". To settle it: ")[0]) == (
        "inconclusive",
        "suite main did not finish on pixel: no network (tried 3 times)",
    )
    assert run["not_tested"] == ["main on pixel: no network (tried 3 times)"]


def test_a_cancelled_job_keeps_its_phone_until_the_worker_has_stopped(desk):
    desk.submit()
    desk.submit()
    desk.take()
    desk.call("POST", "/runs/1/cancel")
    assert (desk.beat((1, "a")).attempts, desk.turn()) == ([], [])
    desk.finish(1, "cancelled")
    assert (desk.turn(), desk.run()["status"]) == ([2], "cancelled")


def test_a_worker_that_restarts_frees_its_leases_at_once_and_an_impostor_is_refused(desk):
    desk.beat(phones=[phone()], host="one")
    desk.submit()
    desk.take()
    with pytest.raises(Refused, match="another host's worker is called 'host'"):
        desk.beat(fresh=True, host="two")
    assert desk.turn() == []
    desk.beat(fresh=True, host="one")
    assert desk.turn() == [2]


def test_a_draining_worker_gets_nothing_and_costs_its_jobs_no_try(desk):
    desk.submit()
    for _ in range(4):
        desk.beat(state="up")
        desk.turn()
        desk.beat(state="draining")
        assert desk.turn() == []
    desk.beat(state="stopped")
    assert "its worker, host, was stopped" in desk.device()["problem"]
    assert desk.beat(state="up").wants_phones
    desk.beat(phones=[phone()])
    desk.complete(*desk.take())
    assert desk.run()["status"] == "passed"


def test_the_phones_of_a_silent_worker_go_away_and_may_turn_up_on_another(desk):
    desk.submit()
    desk.take()
    desk.let_pass(seconds=100, silent=["host"])
    assert (desk.turn(), desk.device()["state"]) == ([], "absent")
    assert desk.client.pages("/workers")[0]["state"] == "lost"
    desk.beat(worker="other", phones=[phone()])
    assert (desk.turn(), desk.workers) == ([2], ["other"])


def test_a_phones_next_job_is_dispatched_like_its_first_and_an_outcome_can_be_repeated(desk):
    desk.submit()
    desk.submit()
    desk.take()
    desk.report(1, 0)
    outcome = AttemptOutcome(owner="a", status="done", last=measured(1, "a", "failed"))
    assert [desk.call("POST", "/attempts/1/finish", outcome) for _ in range(2)] == [{"status": "failed"}] * 2
    assert (desk.turn(), desk.run()["status"]) == ([2], "failed")


def test_a_worker_is_told_of_its_attempts_at_once_while_the_broker_is_down(desk):
    desk.submit()
    desk.coordinator.broker_works = lambda: False
    assert (desk.turn(), desk.beat().waiting) == ([1], [1])
