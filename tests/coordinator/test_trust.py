"""Forks' runs and trusted ones never share a host, a phone, a build or a yardstick."""

import hashlib
import json
from contextlib import contextmanager

import pytest

from orchestrator.scheduling.runs import Origin, create_run, plan_submission
from tests.support.coordinator import TIMING, measured, phone
from tests.support.http import calling, new_token
from tests.support.projects import CONFIG
from workers.client.http import Client, Refused
from workers.protocol import VERSION, AttemptOutcome, ClaimRequest, File, Tree

pytestmark = pytest.mark.usefixtures("either_database")


@contextmanager
def as_sandbox(coordinator):
    """The desk's calls go out with an untrusted token."""
    if not hasattr(coordinator, "sandbox_token"):
        coordinator.sandbox_token = coordinator.call("POST", "/tokens", {"name": "sandbox", "role": "untrusted"})[
            "token"
        ]
    owner = coordinator.client
    with Client(coordinator.url, coordinator.sandbox_token, patience_s=0) as coordinator.client:
        try:
            yield
        finally:
            coordinator.client = owner


def join(coordinator, *phones):
    """Returns the attempts that wait for the untrusted worker."""
    with as_sandbox(coordinator):
        return coordinator.beat(worker="sandbox", trusted=False, phones=list(phones)).waiting


def submit_fork(coordinator, *config):
    submission, origin = coordinator.submission(*config), Origin("pull_request", "a fork", trusted=False)
    with coordinator.service.changing() as session:
        return create_run(session, plan_submission(session, coordinator.service.blobs, submission, origin, TIMING)).id


SPARE = phone("p2", "Spare")


def test_each_run_keeps_to_its_own_hosts_phones_and_cache(coordinator):
    coordinator.beat(phones=[phone()])
    join(coordinator, SPARE)
    assert coordinator.device("spare")["tags"] == ["untrusted"]
    fork = submit_fork(coordinator, CONFIG)
    assert coordinator.turn() == []  # nothing goes to the broker
    [build] = join(coordinator, SPARE)
    with as_sandbox(coordinator):
        assert coordinator.claim(build, worker="sandbox").trusted is False
        coordinator.finish(build, tree=Tree(files=[]))
    coordinator.turn()
    [job] = join(coordinator, SPARE)
    with as_sandbox(coordinator):
        coordinator.complete(job, coordinator.claim(job, worker="sandbox"))
    assert [coordinator.run(fork)[key] for key in ("status", "not_tested")] == ["passed", []]

    run = coordinator.submit(CONFIG)
    _, order = coordinator.take()
    assert (coordinator.workers, order.kind, order.trusted) == (["host"], "build", True)
    assert [job["phone"] for job in coordinator.run(run)["jobs"]] == ["pixel"]
    for action in ("pin", "accept"):
        with pytest.raises(Refused, match="is a fork's"):
            coordinator.call("POST", f"/runs/{fork}/{action}", {"reason": "a reason"})


def test_a_fork_is_not_built_on_a_trusted_host_even_if_no_other_builds(coordinator):
    coordinator.beat(phones=[phone()])
    with as_sandbox(coordinator):
        coordinator.beat(worker="sandbox", trusted=False, phones=[SPARE], toolchains={})
    run = submit_fork(coordinator, CONFIG)
    assert (coordinator.turn(), "no untrusted worker takes builds" in coordinator.run(run)["reason"]) == ([], True)


def test_an_untrusted_token_cannot_pass_for_a_trusted_worker(coordinator):
    coordinator.submit()
    [attempt] = coordinator.turn()
    join(coordinator, SPARE)
    with as_sandbox(coordinator):
        for about in ({"worker": "host", "trusted": False}, {"worker": "new", "trusted": True}):
            with pytest.raises(Refused, match=r"names a trusted worker|go only together"):
                coordinator.beat(**about, phones=[])
        with pytest.raises(Refused, match="not yours"):
            coordinator.call(
                "POST", f"/attempts/{attempt}/claim", ClaimRequest(worker="host", owner="a", version=VERSION)
            )
    coordinator.claim(attempt)
    with as_sandbox(coordinator):  # even if it knew the holder's secret
        for step, body in (("results", measured(0, "a")), ("finish", AttemptOutcome(owner="a", status="done"))):
            with pytest.raises(Refused, match="not yours"):
                coordinator.call("POST", f"/attempts/{attempt}/{step}", body)
    with pytest.raises(Refused, match="go only together"):
        coordinator.beat(worker="sandbox", trusted=False)


def test_a_phone_changes_sides_only_by_an_admins_word(coordinator):
    coordinator.beat(phones=[phone()])
    coordinator.beat(phones=[])
    join(coordinator, phone(model="Forged"))
    assert (coordinator.device()["state"], coordinator.device()["model"], coordinator.device()["worker"]) == (
        "absent",
        "Pixel",
        "host",
    )
    assert "`phonerack devices tag pixel untrusted`" in coordinator.device("usb-p1")["problem"]
    coordinator.beat(phones=[phone()])
    run = coordinator.submit()
    assert coordinator.run(run)["not_tested"] == []
    with pytest.raises(Refused, match="has work"):
        coordinator.call("POST", "/devices/pixel/tags", {"add": ["untrusted"]})
    coordinator.call("POST", f"/runs/{run}/cancel")
    coordinator.turn()

    coordinator.call("POST", "/devices/pixel/tags", {"add": ["untrusted"]})
    coordinator.beat(phones=[phone()])
    assert coordinator.device()["state"] == "absent"
    assert coordinator.run(coordinator.submit())["status"] == "inconclusive"
    join(coordinator, phone())
    coordinator.beat(phones=[phone()])
    assert (coordinator.device()["state"], coordinator.device()["worker"]) == ("ready", "sandbox")


def test_an_untrusted_token_can_neither_forge_a_blob_nor_spoil_an_upload(coordinator):
    sha256 = hashlib.sha256(b"the real model").hexdigest()
    with coordinator.service.blobs.resuming(sha256) as writer, as_sandbox(coordinator):
        writer.write(b"the real ")
        with pytest.raises(Refused, match="expected sha256"):
            coordinator.client.call("PUT", f"/blobs/{sha256}", b"a forgery")
        assert json.loads(coordinator.client.call("GET", f"/blobs/{sha256}/upload")) == {"stored": False, "received": 0}
        writer.write(b"model")
    assert coordinator.client.call("GET", f"/blobs/{sha256}") == b"the real model"


def can_reach(coordinator, token, sha256):
    """By any of the routes that tell whether a blob is stored."""
    with calling(coordinator.url, token) as http:
        path = f"/api/v1/blobs/{sha256}"
        return {
            "fetch": http.get(path).is_success or http.head(path).is_success,
            "probe": http.get(f"{path}/upload").json()["stored"]
            or not http.post("/api/v1/blobs/missing", json={"hashes": [sha256]}).json()["hashes"],
        }


def test_an_untrusted_token_reaches_only_the_blobs_of_its_live_work(coordinator):
    private, nothing = coordinator.service.blobs.add([b"a private model"]), {"fetch": False, "probe": False}
    other = new_token(coordinator, "untrusted", "other")
    join(coordinator, SPARE)
    submit_fork(coordinator, CONFIG)
    coordinator.turn()
    [build] = join(coordinator, SPARE)
    with as_sandbox(coordinator):
        [pack] = coordinator.claim(build, worker="sandbox").recipe.packs
        assert can_reach(coordinator, coordinator.sandbox_token, pack.sha256)["fetch"]
        assert (
            can_reach(coordinator, coordinator.sandbox_token, private)
            == can_reach(coordinator, other, pack.sha256)
            == nothing
        )
        with pytest.raises(Refused, match="not uploaded by this worker"):
            coordinator.finish(build, tree=Tree(files=[File(path="loot", sha256=private, size=15)]))
        made = hashlib.sha256(b"a program").hexdigest()
        coordinator.client.call("PUT", f"/blobs/{made}", b"a program")
        coordinator.finish(build, tree=Tree(files=[File(path=private, sha256=made, size=9)]))
    coordinator.turn()
    [job] = join(coordinator, SPARE)
    with Client(coordinator.url, other) as rival, pytest.raises(Refused, match="not yours"):
        rival.call("POST", f"/attempts/{job}/claim", ClaimRequest(worker="sandbox", owner="b", version=VERSION))
    with as_sandbox(coordinator):
        order = coordinator.claim(job, worker="sandbox")
        assert [
            can_reach(coordinator, coordinator.sandbox_token, one)["fetch"] for one in (made, private, pack.sha256)
        ] == [
            True,
            False,
            False,
        ]
        coordinator.complete(job, order)
    assert not can_reach(coordinator, coordinator.sandbox_token, made)["fetch"]
