"""Blobs and reports on their way between hosts, and what is kept of them."""

import os
import random
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import httpx
import pytest

from tests.support.coordinator import OWNER, TWO_CELLS, measured
from tests.support.ports import free_port
from workers.agent.outbox import ReportOutbox, ReportRejected
from workers.client.http import Client, Refused, Unavailable
from workers.client.transfers import BlobCache, missing, trim_cache, upload
from workers.common.blobs import BlobStore, HashMismatch
from workers.protocol import AttemptOutcome, Profile, ProfiledLaunch

MB = 1 << 20
WEIGHTS = random.Random(0).randbytes(12 * MB)


@contextmanager
def breaking_link(url, every):
    """A relay that drops each connection after that many bytes. Yields a client, and the bytes of each."""
    carried = []

    def relay(source, sink, index):
        with suppress(OSError):
            while carried[index] < every and (data := source.recv(1 << 16)):
                carried[index] += len(data)
                sink.sendall(data)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_WR)
            while source.recv(1 << 16):  # closing with unread data would reset the link, and lose what is on its way
                pass

    def serve(near, index):
        with near, socket.create_connection(("127.0.0.1", httpx.URL(url).port), timeout=30) as far:
            back = threading.Thread(target=relay, args=(far, near, index), daemon=True)
            back.start()
            relay(near, far, index)
            back.join()

    def accept(listener):
        with suppress(OSError):
            while True:
                near, _ = listener.accept()
                carried.append(0)
                threading.Thread(target=serve, args=(near, len(carried) - 1), daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept, args=(listener,), daemon=True).start()
        with Client(f"http://127.0.0.1:{listener.getsockname()[1]}", OWNER, patience_s=10) as client:
            yield client, carried
        listener.shutdown(socket.SHUT_RDWR)


def test_transfers_that_keep_breaking_go_on_from_where_they_stopped(coordinator, tmp_path):
    here = BlobStore(tmp_path / "here")
    sha256 = here.add([WEIGHTS])
    with breaking_link(coordinator.url, every=5 * MB) as (client, carried):
        upload(client, sha256, here.path(sha256))
        assert BlobCache(tmp_path / "there", client).fetch(sha256).read_bytes() == WEIGHTS
    assert sum(carried) < 3 * len(WEIGHTS)


def test_a_bad_remnant_of_an_earlier_transfer_is_thrown_away(coordinator, tmp_path):
    here, there = BlobStore(tmp_path / "here"), BlobCache(tmp_path / "there", coordinator.client)
    sha256, coordinator.client.patience_s = here.add([WEIGHTS]), 10
    for store in (coordinator.service.blobs, there):
        (store.root / "partial").mkdir(parents=True)
        (store.root / "partial" / sha256).write_bytes(bytes(2 * MB))
    upload(coordinator.client, sha256, here.path(sha256))
    assert there.fetch(sha256).read_bytes() == WEIGHTS


def test_many_phones_on_a_host_fetch_a_model_once(coordinator, tmp_path):
    sha256 = coordinator.service.blobs.add([WEIGHTS])
    with breaking_link(coordinator.url, every=100 * MB) as (client, carried), ThreadPoolExecutor(6) as pool:
        paths = set(pool.map(lambda _: BlobCache(tmp_path, client).fetch(sha256), range(6)))
    assert (paths.pop().read_bytes() == WEIGHTS, round(sum(carried) / len(WEIGHTS))) == (True, 1)


def test_wrong_content_is_refused_both_ways_and_a_rotten_copy_is_dropped(coordinator, tmp_path):
    cache, sha256 = BlobCache(tmp_path / "cache", coordinator.client), coordinator.service.blobs.add([b"weights"])
    with pytest.raises(Refused, match="expected sha256"):
        upload(coordinator.client, "0" * 64, coordinator.service.blobs.path(sha256))
    coordinator.service.blobs.path(sha256).write_bytes(b"rot")
    with pytest.raises(HashMismatch):
        cache.fetch(sha256)
    assert (cache.has(sha256), missing(coordinator.client, ["0" * 64, sha256])) == (False, ["0" * 64, sha256])


def test_reports_outlive_an_outage_and_a_restart_and_are_recorded_once(coordinator, tmp_path):
    coordinator.submit()
    attempt, _ = coordinator.take()
    blobs = BlobStore(tmp_path / "cache")
    logs = [blobs.add([b"a short log \xff"]), blobs.add([WEIGHTS])]
    with (
        Client(f"http://127.0.0.1:{free_port()}", OWNER, patience_s=0) as cut_off,
        Client(coordinator.url, "revoked") as barred,
    ):
        outbox = ReportOutbox(tmp_path / "outbox", cut_off, blobs)
        for index in (0, 1, 1):
            outbox.put(attempt, measured(index, "a", log=logs[index]), [logs[index]])
        outbox.put(attempt, AttemptOutcome(owner="a", status="done"), [])
        with pytest.raises(Unavailable):
            outbox.deliver()
        with pytest.raises(Refused):
            ReportOutbox(tmp_path / "outbox", barred, blobs).deliver()
    ReportOutbox(tmp_path / "outbox", coordinator.client, blobs).deliver()
    assert [case["metrics"]["gops"]["samples"] for case in coordinator.run()["jobs"][0]["cases"]] == [[5], [5]]
    assert (missing(coordinator.client, logs), list((tmp_path / "outbox").iterdir())) == ([], [])


def test_a_report_for_a_lease_that_has_ended_is_dropped(coordinator, tmp_path):
    outbox = ReportOutbox(tmp_path / "outbox", coordinator.client, BlobStore(tmp_path))
    outbox.put(5, measured(0, "a"), [])
    with pytest.raises(ReportRejected, match="not yours"):
        outbox.deliver(5)
    assert outbox.deliver() is None


def age(store, days):
    for _, _, path in store.by_last_use():
        os.utime(path, (time.time() - days * 86_400,) * 2)


@pytest.mark.usefixtures("either_database")
def test_pruning_keeps_what_baselines_and_recent_and_waiting_runs_need(coordinator):
    blobs, files = coordinator.service.blobs, {}
    config = "models: {m: {path: ../model}}" + TWO_CELLS.replace("with: {", "with: {model: m, ").replace(
        "dir: .", "dir: out"
    )
    for name in ("pinned", "old", "recent", "waiting"):
        coordinator.project.write({"out/tool.sh": f"{name} build", "../model": f"{name} model"})
        number = coordinator.submit(config)
        files[name] = [blobs.add([f"{name} {kind}".encode()]) for kind in ("build", "model", "log")]
        if name != "waiting":
            attempt, _ = coordinator.take()
            for index in (0, 1):
                coordinator.report(attempt, index, log=files[name][2])
            coordinator.finish(attempt)
            coordinator.run(number)
        if name == "old":
            coordinator.let_pass(days=40)
    coordinator.call("POST", "/runs/1/pin", {"reason": "the release"})
    age(blobs, days=40)
    files["another database's"] = [blobs.add([b"from before the first run"])]
    os.utime(blobs.path(files["another database's"][0]), (0, 0))
    files["just uploaded"] = [blobs.add([b"for a run that is about to be submitted"])]

    asked = {"keep_s": 30 * 86_400}
    assert coordinator.call("POST", "/prune", asked | {"dry_run": True}) == coordinator.call("POST", "/prune", asked)
    assert {name: sum(map(blobs.has, own)) for name, own in files.items()} == {
        "pinned": 3,
        "old": 0,
        "recent": 3,
        "waiting": 2,  # it has no log yet
        "another database's": 1,
        "just uploaded": 1,
    }
    assert coordinator.call("GET", "/runs/2")["jobs"][0]["cases"][0]["metrics"]["gops"]["value"] == 5
    with pytest.raises(Refused, match="no longer stored"):
        coordinator.call("POST", "/runs/2/pin", {"reason": "too late"})


def test_a_hosts_cache_drops_what_was_used_longest_ago(tmp_path):
    cache = BlobCache(tmp_path, client=None)
    unsent, oldest, older, used = (cache.add([bytes([number]) * 100]) for number in range(4))
    for days, sha256 in enumerate((older, oldest, unsent, used), 1):
        os.utime(cache.path(sha256), (time.time() - days * 86_400,) * 2)
    cache.fetch(used)
    trim_cache(cache, 300, keep={unsent})
    assert [cache.has(sha256) for sha256 in (unsent, oldest, older, used)] == [True, False, True, True]


def test_pruning_keeps_the_files_of_instruments_as_long_as_their_run(coordinator):
    blobs = coordinator.service.blobs
    of_launch, of_profile, of_profiled, log = kept = [blobs.add([name]) for name in (b"a", b"b", b"c", b"d")]
    coordinator.submit()
    attempt, _ = coordinator.take()
    result, profiled = (
        measured(0, "a"),
        ProfiledLaunch(side="head", duration_s=1, log=log, artifacts={"t": of_profiled}),
    )
    launch = result.launches[0].model_copy(update={"artifacts": {"a.txt": of_launch}})
    case = result.cases[0].model_copy(update={"profile": Profile(launches=[profiled], artifacts={"s": of_profile})})
    coordinator.call(
        "POST", f"/attempts/{attempt}/results", result.model_copy(update={"launches": [launch], "cases": [case]})
    )
    coordinator.report(attempt, 1)
    coordinator.finish(attempt)
    coordinator.run()
    coordinator.let_pass(days=10)
    age(blobs, days=10)
    for days, left in ((30, 4), (5, 0)):
        coordinator.call("POST", "/prune", {"keep_s": days * 86_400})
        assert sum(map(blobs.has, kept)) == left
