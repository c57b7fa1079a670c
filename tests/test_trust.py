"""Forks' runs and trusted ones never share a host, a phone, a build or a yardstick."""

import hashlib
import json
from contextlib import contextmanager

import pytest

from orchestrator.scheduling.runs import Origin, create_run, plan_submission
from tests.support.desk import TIMING, measured, phone
from tests.support.projects import CONFIG
from tests.test_api import calling, new_token
from workers.client.http import Client, Refused
from workers.protocol import VERSION, AttemptOutcome, ClaimRequest, File, Tree

pytestmark = pytest.mark.usefixtures("either_database")


@contextmanager
def as_sandbox(desk):
    """The desk's calls go out with an untrusted token."""
    if not hasattr(desk, "sandbox_token"):
        desk.sandbox_token = desk.call("POST", "/tokens", {"name": "sandbox", "role": "untrusted"})["token"]
    owner = desk.client
    with Client(desk.url, desk.sandbox_token, patience_s=0) as desk.client:
        try:
            yield
        finally:
            desk.client = owner


def join(desk, *phones):
    """Returns the attempts that wait for the untrusted worker."""
    with as_sandbox(desk):
        return desk.beat(worker="sandbox", trusted=False, phones=list(phones)).waiting


def submit_fork(desk, *config):
    submission, origin = desk.submission(*config), Origin("pull_request", "a fork", trusted=False)
    with desk.coordinator.changing() as session:
        return create_run(session, plan_submission(session, desk.coordinator.blobs, submission, origin, TIMING)).id


SPARE = phone("p2", "Spare")


def test_each_run_keeps_to_its_own_hosts_phones_and_cache(desk):
    desk.beat(phones=[phone()])
    join(desk, SPARE)
    assert desk.device("spare")["tags"] == ["untrusted"]
    fork = submit_fork(desk, CONFIG)
    assert desk.turn() == []  # nothing goes to the broker
    [build] = join(desk, SPARE)
    with as_sandbox(desk):
        assert desk.claim(build, worker="sandbox").trusted is False
        desk.finish(build, tree=Tree(files=[]))
    desk.turn()
    [job] = join(desk, SPARE)
    with as_sandbox(desk):
        desk.complete(job, desk.claim(job, worker="sandbox"))
    assert [desk.run(fork)[key] for key in ("status", "not_tested")] == ["passed", []]

    run = desk.submit(CONFIG)
    _, order = desk.take()
    assert (desk.workers, order.kind, order.trusted) == (["host"], "build", True)
    assert [job["phone"] for job in desk.run(run)["jobs"]] == ["pixel"]
    for action in ("pin", "accept"):
        with pytest.raises(Refused, match="is a fork's"):
            desk.call("POST", f"/runs/{fork}/{action}", {"reason": "a reason"})


def test_a_fork_is_not_built_on_a_trusted_host_even_if_no_other_builds(desk):
    desk.beat(phones=[phone()])
    with as_sandbox(desk):
        desk.beat(worker="sandbox", trusted=False, phones=[SPARE], toolchains={})
    run = submit_fork(desk, CONFIG)
    assert (desk.turn(), "no untrusted worker takes builds" in desk.run(run)["reason"]) == ([], True)


def test_an_untrusted_token_cannot_pass_for_a_trusted_worker(desk):
    desk.submit()
    [attempt] = desk.turn()
    join(desk, SPARE)
    with as_sandbox(desk):
        for about in ({"worker": "host", "trusted": False}, {"worker": "new", "trusted": True}):
            with pytest.raises(Refused, match=r"names a trusted worker|go only together"):
                desk.beat(**about, phones=[])
        with pytest.raises(Refused, match="not yours"):
            desk.call("POST", f"/attempts/{attempt}/claim", ClaimRequest(worker="host", owner="a", version=VERSION))
    desk.claim(attempt)
    with as_sandbox(desk):  # even if it knew the holder's secret
        for step, body in (("results", measured(0, "a")), ("finish", AttemptOutcome(owner="a", status="done"))):
            with pytest.raises(Refused, match="not yours"):
                desk.call("POST", f"/attempts/{attempt}/{step}", body)
    with pytest.raises(Refused, match="go only together"):
        desk.beat(worker="sandbox", trusted=False)


def test_a_phone_changes_sides_only_by_an_admins_word(desk):
    desk.beat(phones=[phone()])
    desk.beat(phones=[])
    join(desk, phone(model="Forged"))
    assert (desk.device()["state"], desk.device()["model"], desk.device()["worker"]) == ("absent", "Pixel", "host")
    assert "`phonerack devices tag pixel untrusted`" in desk.device("usb-p1")["problem"]
    desk.beat(phones=[phone()])
    run = desk.submit()
    assert desk.run(run)["not_tested"] == []
    with pytest.raises(Refused, match="has work"):
        desk.call("POST", "/devices/pixel/tags", {"add": ["untrusted"]})
    desk.call("POST", f"/runs/{run}/cancel")
    desk.turn()

    desk.call("POST", "/devices/pixel/tags", {"add": ["untrusted"]})
    desk.beat(phones=[phone()])
    assert desk.device()["state"] == "absent"
    assert desk.run(desk.submit())["status"] == "inconclusive"
    join(desk, phone())
    desk.beat(phones=[phone()])
    assert (desk.device()["state"], desk.device()["worker"]) == ("ready", "sandbox")


def test_an_untrusted_token_can_neither_forge_a_blob_nor_spoil_an_upload(desk):
    sha256 = hashlib.sha256(b"the real model").hexdigest()
    with desk.coordinator.blobs.resuming(sha256) as writer, as_sandbox(desk):
        writer.write(b"the real ")
        with pytest.raises(Refused, match="expected sha256"):
            desk.client.call("PUT", f"/blobs/{sha256}", b"a forgery")
        assert json.loads(desk.client.call("GET", f"/blobs/{sha256}/upload")) == {"stored": False, "received": 0}
        writer.write(b"model")
    assert desk.client.call("GET", f"/blobs/{sha256}") == b"the real model"


def can_reach(desk, token, sha256):
    """By any of the routes that tell whether a blob is stored."""
    with calling(desk.url, token) as http:
        path = f"/api/v1/blobs/{sha256}"
        return {
            "fetch": http.get(path).is_success or http.head(path).is_success,
            "probe": http.get(f"{path}/upload").json()["stored"]
            or not http.post("/api/v1/blobs/missing", json={"hashes": [sha256]}).json()["hashes"],
        }


def test_an_untrusted_token_reaches_only_the_blobs_of_its_live_work(desk):
    private, nothing = desk.coordinator.blobs.add([b"a private model"]), {"fetch": False, "probe": False}
    other = new_token(desk, "untrusted", "other")
    join(desk, SPARE)
    submit_fork(desk, CONFIG)
    desk.turn()
    [build] = join(desk, SPARE)
    with as_sandbox(desk):
        [pack] = desk.claim(build, worker="sandbox").recipe.packs
        assert can_reach(desk, desk.sandbox_token, pack.sha256)["fetch"]
        assert can_reach(desk, desk.sandbox_token, private) == can_reach(desk, other, pack.sha256) == nothing
        with pytest.raises(Refused, match="not uploaded by this worker"):
            desk.finish(build, tree=Tree(files=[File(path="loot", sha256=private, size=15)]))
        made = hashlib.sha256(b"a program").hexdigest()
        desk.client.call("PUT", f"/blobs/{made}", b"a program")
        desk.finish(build, tree=Tree(files=[File(path=private, sha256=made, size=9)]))
    desk.turn()
    [job] = join(desk, SPARE)
    with Client(desk.url, other) as rival, pytest.raises(Refused, match="not yours"):
        rival.call("POST", f"/attempts/{job}/claim", ClaimRequest(worker="sandbox", owner="b", version=VERSION))
    with as_sandbox(desk):
        order = desk.claim(job, worker="sandbox")
        assert [can_reach(desk, desk.sandbox_token, one)["fetch"] for one in (made, private, pack.sha256)] == [
            True,
            False,
            False,
        ]
        desk.complete(job, order)
    assert not can_reach(desk, desk.sandbox_token, made)["fetch"]
