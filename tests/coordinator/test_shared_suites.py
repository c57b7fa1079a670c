"""Phones of one model that share a suite's cells."""

import pytest

from tests.support.coordinator import measured, phone
from workers.protocol import Heartbeat, Lease, PhoneLoss, ResultReply

SHARED = """
builds: {tool: {dir: .}}
suites:
  main:
    build: tool
    runtime: command
    phones: {one_per: model}
    matrix: {n: [0, 1, 2, 3, 4, 5]}
    with: {run: "sh tool.sh {n}"}
"""
ONE_CELL = (
    SHARED.replace("[0, 1, 2, 3, 4, 5]", "[0]").replace("main:", "other:").replace("{one_per: model}", "{serial: p1}")
)
PHONES = [phone(name) for name in ("p1", "p2", "p3")]


def take_all(coordinator):
    """Each phone's new attempt, and the cells of its order."""
    orders = {attempt: coordinator.claim(attempt) for attempt in coordinator.turn()}
    jobs = {attempt: order for attempt, order in orders.items() if order.kind == "job"}
    return {order.phone.id: (attempt, [cell.index for cell in order.cells]) for attempt, order in jobs.items()}


def complete(coordinator, shares):
    for attempt, cells in shares:
        for index in cells:
            coordinator.report(attempt, index)
        coordinator.finish(attempt)


def cells_by_phone(run):
    return {job["device"]["id"]: [case["params"]["n"] for case in job["cases"]] for job in run["jobs"]}


@pytest.fixture
def three(coordinator):
    coordinator.beat(phones=PHONES)
    return coordinator


def test_cells_are_dealt_to_the_free_phones(three):
    three.submit(SHARED, history=False)
    taken = take_all(three)
    assert sorted(cells for _, cells in taken.values()) == [[0, 3], [1, 4], [2, 5]]
    complete(three, taken.values())
    run = three.run()
    assert (run["status"], run["not_tested"]) == ("passed", [])
    assert cells_by_phone(run) == {name: cells for name, (_, cells) in taken.items()}
    assert {sweep["among"] for job in run["jobs"] for sweep in job["sweeps"]} == {2}


def test_a_busy_phone_gets_none_but_helps_out_once_it_is_free(three):
    three.submit(ONE_CELL, history=False)
    [other] = take_all(three).values()
    three.submit(SHARED, history=False)
    taken = take_all(three)
    assert taken.keys() == {"p2", "p3"}
    complete(three, [other])
    attempt, (first, *rest) = taken["p2"]
    three.call("POST", "/workers/host/heartbeat", Heartbeat(leases=[Lease(attempt=attempt, owner="a", left_s=600)]))
    reply = ResultReply(**three.call("POST", f"/attempts/{attempt}/results", measured(first, "a")))
    helper = take_all(three)["p1"]
    assert (helper[1], [index for index in rest if index in reply.withdrawn]) == (rest[1:], rest[1:])
    complete(three, [(attempt, rest), helper, taken["p3"]])  # a worker may miss the reply, and report them all
    run = three.run(2)
    assert run["status"] == "passed"
    assert sorted(index for cells in cells_by_phone(run).values() for index in cells) == list(range(6))


def test_cells_that_wait_for_a_busy_phone_go_to_one_that_is_idle(three):
    three.submit(SHARED, history=False)
    first = take_all(three)
    three.submit(SHARED, history=False)
    complete(three, [first["p1"]])
    for _ in range(3):
        complete(three, take_all(three).values())
    run = three.run(2)
    assert (run["status"], cells_by_phone(run)) == ("passed", {"p1": list(range(6))})


@pytest.mark.parametrize("history", [False, True])
def test_a_lost_phones_cells_go_to_the_others(three, history):
    three.submit(SHARED, history=history)
    taken = take_all(three)
    attempt, (done, left) = taken.pop("p1")
    three.report(attempt, done)
    three.fault(attempt)
    three.beat(phones=PHONES[1:])
    assert take_all(three) == {}
    complete(three, taken.values())
    [(name, share)] = take_all(three).items()
    complete(three, [share])
    run = three.run()
    assert (run["status"], share[1], len(run["jobs"])) == ("passed", [left], 3)
    assert (cells_by_phone(run)["p1"], left in cells_by_phone(run)[name]) == ([done], True)


def test_the_cell_that_may_have_rebooted_a_phone_waits_for_its_repair(three):
    three.submit(SHARED, history=False)
    taken = take_all(three)
    attempt, (other, suspect) = taken.pop("p1")
    complete(three, taken.values())
    three.fault(attempt, loss=PhoneLoss(role="head", cell=suspect))
    assert [cells for _, cells in take_all(three).values()] == [[other]]


@pytest.mark.slow
def test_series_stay_on_their_own_phones_and_return_after_an_absence(three):
    cells_of = three.submission(SHARED).suites["main"].cells

    def night():
        three.submit(SHARED, history=True)
        taken = take_all(three)
        for attempt, cells in taken.values():
            for index in cells:
                result = measured(index, "a")
                params = cells_of[index].cases[0].params
                cases = [result.cases[0].model_copy(update={"params": params})]
                three.call("POST", f"/attempts/{attempt}/results", result.model_copy(update={"cases": cases}))
            three.finish(attempt)
        three.run(len(three.runs()))
        return {name: cells for name, (_, cells) in taken.items()}

    first = night()
    three.call("POST", f"/devices/{three.client.pages('/devices')[0]['alias']}/hold", {"seconds": 600})
    second = night()
    assert len(second) == 2
    assert all(set(first[name]) <= set(cells) for name, cells in second.items())
    three.let_pass(minutes=11)
    three.turn()
    three.beat(phones=[*PHONES, phone("p0")])
    assert night() == first
