"""The queue, the limits and the tunnel of leases, with the test playing their holders and workers."""

import uuid
from contextlib import contextmanager

import pytest
from websockets.exceptions import ConnectionClosed

from tests.support.coordinator import OWNER, phone
from tests.support.helpers import wait_for
from tests.support.http import browser, calling, new_token, text_of
from workers.client.http import Client, Refused
from workers.client.web_sockets import web_socket
from workers.protocol.leases import OWNER_HEADER


def ask(coordinator, *phones, token=OWNER, **more):
    with calling(coordinator.url, token) as http:
        answer = http.post("/api/v1/leases", json={"key": uuid.uuid4().hex, "phones": phones} | more)
    return answer.json()["id"] if answer.is_success else answer.json()["detail"]


def renew(coordinator, lease):
    return coordinator.call("POST", f"/leases/{lease}/renew")


def spare(coordinator, attempt, owner="a", client=None):
    return web_socket(client or coordinator.client, f"/attempts/{attempt}/adb", {OWNER_HEADER: owner})


def start(coordinator):
    """Plays the worker of the next lease until it has locked the phone, and returns the attempt."""
    attempt, order = coordinator.take()
    assert order.kind == "lease"
    with spare(coordinator, attempt):
        return attempt


@contextmanager
def as_token(coordinator, role, name=None):
    with Client(coordinator.url, token := new_token(coordinator, role, name)) as client:
        client.token = token
        yield client


@pytest.fixture
def coordinator(coordinator):
    coordinator.beat(phones=[phone()])
    return coordinator


def test_leases_and_runs_take_turns_and_never_share_a_phone(either_database, coordinator):
    coordinator.submit()
    first, second = ask(coordinator), ask(coordinator)
    coordinator.submit()
    coordinator.submit(priority="high")
    assert renew(coordinator, second)["detail"].endswith("1 lease ahead")
    taken, leases = [], [first, second]
    for _ in range(5):
        attempt, order = coordinator.take()
        taken.append(order.kind)
        if order.kind == "job":
            coordinator.complete(attempt, order)
            continue
        lease = leases.pop(0)
        assert renew(coordinator, lease)["status"] == "starting"
        coordinator.call("POST", f"/leases/{lease}/end")
        # The phone is not free until its worker has let go.
        assert coordinator.turn() == [] and coordinator.beat((attempt, "a")).attempts == []
        coordinator.finish(attempt, "cancelled")
    assert taken == ["job", "job", "lease", "lease", "job"]


def test_a_low_job_yields_to_a_lease_but_is_not_starved(either_database, coordinator):
    coordinator.submit(priority="low")
    attempt, _ = coordinator.take()
    lease = ask(coordinator)
    assert not coordinator.report(attempt, 0)
    coordinator.finish(attempt, "yielded")
    attempt = start(coordinator)
    coordinator.let_pass(minutes=31)
    coordinator.call("POST", f"/leases/{lease}/end")
    coordinator.finish(attempt, "cancelled")
    ask(coordinator)
    assert coordinator.take()[1].kind == "job"


def test_a_queued_run_says_who_has_its_phone(either_database, coordinator):
    ask(coordinator, reason="<b>a trace</b>")
    start(coordinator)
    run = coordinator.submit()
    assert coordinator.turn() == []
    told = "pixel is leased by owner (<b>a trace</b>) until 2"
    assert told in coordinator.call("GET", f"/runs/{run}/progress")["steps"][-1]["detail"]
    (device,) = coordinator.client.pages("/devices")
    assert (device["state"], device["leased_by"], device["adb_serial"]) == ("busy", "owner", "usb-p1")
    ask(coordinator, "model=pix*", reason="next in line")
    with browser(coordinator.url, OWNER) as http:
        page = text_of(http.get("/phones"))
    assert "Leased by owner" in page and "<b>a trace</b>" in page and "model=pix*" in page and "next in line" in page


def test_selectors_choose_and_mistakes_are_named(coordinator):
    coordinator.beat(phones=[phone(), phone("p2", "Galaxy"), phone("p3", "Galaxy")])
    coordinator.call("POST", "/devices/galaxy-2/tags", {"add": ["lab"]})
    for selectors, expected in ((["MODEL=gal*,tag=lab"], "p3"), (["model=nokia,galaxy"], "p2"), (["usb-p1"], "p1")):
        ask(coordinator, *selectors)
        assert coordinator.take()[1].phone_id == expected
    assert "no phone is called 'pixle'; did you mean 'pixel'" in ask(coordinator, "pixle")
    assert "cannot be chosen by 'sok'" in ask(coordinator, "sok=1")
    assert "no phone matches pixel and tag=lab" in ask(coordinator, "pixel", "tag=lab")
    assert "lacks a value" in ask(coordinator, "soc=")
    assert ask(coordinator, seconds=9 * 3600) == "this farm lends a phone for at most 8 hours"
    assert ask(coordinator, key="k" * 16) == ask(coordinator, key="k" * 16)


def test_a_phone_for_forks_is_not_lent(coordinator):
    coordinator.call("POST", "/devices/pixel/tags", {"add": ["untrusted"]})
    assert ask(coordinator) == "the farm has no phone to lend"


def test_a_held_phone_goes_only_to_its_holder(either_database, coordinator):
    coordinator.call("POST", "/devices/pixel/hold", {"seconds": 600})
    ask(coordinator, token=new_token(coordinator, "submit"))
    assert coordinator.turn() == []
    own = ask(coordinator)
    attempt = start(coordinator)
    assert renew(coordinator, own)["status"] == "held" and coordinator.beat((attempt, "a")).attempts == [attempt]
    after = coordinator.call("POST", "/devices/pixel/release")
    assert (after["held_until"], after["leased_by"]) == (None, "owner")


@pytest.mark.parametrize(
    ("seconds", "renewing", "beating", "cause"),
    [
        (100, True, True, "it reached its limit of"),
        (3600, False, True, "its holder stopped renewing it"),
        (3600, True, False, "the worker stopped answering"),
    ],
)
def test_a_lease_ends_by_itself(coordinator, seconds, renewing, beating, cause):
    lease = ask(coordinator, seconds=seconds)
    attempt = start(coordinator)
    coordinator.let_pass(seconds=60)
    assert coordinator.turn() == [] and coordinator.client.pages("/leases")
    if renewing:
        renew(coordinator, lease)
    if beating:
        coordinator.beat((attempt, "a"))
    coordinator.let_pass(seconds=60)
    coordinator.turn()
    assert (view := renew(coordinator, lease))["status"] == "ended" and view["detail"].startswith(cause)
    assert coordinator.beat((attempt, "a")).attempts == [] == coordinator.client.pages("/leases")


def test_a_phone_that_cannot_be_locked_is_checked_and_another_is_given(coordinator):
    coordinator.beat(phones=[phone(), phone("p2")])
    ask(coordinator)
    attempt, order = coordinator.take()
    coordinator.fault(attempt)
    following = {(one.kind, one.phone_id == order.phone_id) for one in map(coordinator.claim, coordinator.turn())}
    assert following == {("repair", True), ("lease", False)}


def test_phones_that_are_locked_from_outside_are_tried_in_turn_without_end(either_database, coordinator):
    coordinator.beat(phones=[phone(), phone("p2")])
    lease, tried = ask(coordinator), []
    for _ in range(8):
        attempt, order = coordinator.take()
        tried.append(order.phone_id)
        coordinator.finish(attempt, "yielded", reason="it is in use by ana@desk")
    assert tried == tried[:2] * 4 and len(set(tried)) == 2
    assert renew(coordinator, lease)["status"] != "ended"


def test_only_its_holder_uses_a_lease_and_an_admin_may_end_it(coordinator):
    with (
        as_token(coordinator, "submit", "ana") as own,
        as_token(coordinator, "submit", "other") as other,
        as_token(coordinator, "read") as reader,
        as_token(coordinator, "worker") as worker,
        Client(coordinator.url, None) as nobody,
    ):
        assert "needs the role submit" in ask(coordinator, token=reader.token)
        lease = ask(coordinator, token=own.token)
        with pytest.raises(Refused, match="no phone yet"), web_socket(own, f"/leases/{lease}/adb"):
            pass
        attempt = start(coordinator)
        for client, status in ((other, 403), (reader, 403), (worker, 403), (coordinator.client, 403), (nobody, 401)):
            for part in ("adb", "presence"):
                with pytest.raises(Refused, match=f"answered {status}"), web_socket(client, f"/leases/{lease}/{part}"):
                    pass
        for client, owner, status in ((own, "a", 403), (worker, "b", 409), (nobody, "a", 401)):
            with pytest.raises(Refused, match=f"answered {status}"), spare(coordinator, attempt, owner, client):
                pass
        for path in (f"/leases/{lease}/end", f"/leases/{lease}/renew", "/devices/pixel/release"):
            with pytest.raises(Refused, match="answered 403"):
                other.call("POST", path)
        with pytest.raises(Refused, match="proxy must pass on `Upgrade`"):
            own.call("GET", f"/leases/{lease}/adb")
        coordinator.call("POST", "/devices/pixel/release")
        with pytest.raises(Refused, match="has ended: owner released"), web_socket(own, f"/leases/{lease}/adb"):
            pass


@pytest.mark.parametrize("ending", ["POST /leases/1/end", "DELETE /tokens/submit"])
def test_open_streams_are_cut_when_the_lease_or_its_token_ends(coordinator, ending):
    with as_token(coordinator, "submit") as own:
        lease = ask(coordinator, token=own.token)
        attempt = start(coordinator)
        with spare(coordinator, attempt) as workers, web_socket(own, f"/leases/{lease}/adb") as users:
            users.send(b"shell:")
            assert workers.recv(30) == b"shell:"
            workers.send(b"OKAY")
            assert users.recv(30) == b"OKAY"
            coordinator.call(*ending.split())
            for end in (users, workers):
                with pytest.raises(ConnectionClosed):
                    end.recv(30)


@pytest.mark.slow
def test_a_lease_outlives_a_dropped_connection_but_not_its_process(coordinator):
    coordinator.beat(phones=[phone(), phone("p2")])
    kept, dropped = ask(coordinator), ask(coordinator)
    for lease in (kept, dropped):
        with web_socket(coordinator.client, f"/leases/{lease}/presence"):
            pass
    with web_socket(coordinator.client, f"/leases/{kept}/presence"):
        wait_for(lambda: renew(coordinator, dropped)["detail"] == "its holder's process ended")
        assert renew(coordinator, kept)["status"] == "waiting"
        coordinator.call("POST", f"/leases/{kept}/end")
