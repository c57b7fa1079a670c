"""What one request may cost the server, and how many a caller may make."""

import json
import socket
import tracemalloc

import httpx
import pytest
from fastapi import HTTPException
from sqlalchemy import func, select

from orchestrator.hosting.serve import farm_app
from orchestrator.store import tables
from orchestrator.web.auth import Access
from orchestrator.web.rate_limits import RateLimit
from orchestrator.web.server import serving
from tests.support.coordinator import OWNER, TWO_CELLS, measured, phone
from tests.support.http import calling, new_token
from workers.client.http import Client
from workers.protocol import SampleValue


@pytest.mark.parametrize(
    ("path", "body", "status"),
    [
        ("/api/v1/blobs/missing", json.dumps({"hashes": [1] * 150_000}), 422),
        ("/api/v1/workers/w/heartbeat", json.dumps({"toolchains": dict.fromkeys(range(100_000), 1)}), 422),
        ("/api/v1/projects", json.dumps({"name": "p", "settings": dict.fromkeys(range(100_000))}), 413),
        ("/api/v1/runs", "[" + "[[[[[[]]]]]]," * 300_000 + "[]]", 413),
        ("/api/v1/points", json.dumps([{"points": [{}] * 5000}] * 20), 422),
        ("/sign-in", "token=" + "%" * 1_000_000, 413),
    ],
    ids=["list", "dict", "unknown keys", "nested lists", "points", "form"],
)
def test_a_wrong_body_takes_little_memory(coordinator, path, body, status):
    with calling(coordinator.url) as http:
        tracemalloc.start()
        try:
            answer = http.post(path, content=body)
            _, peak = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
    assert (answer.status_code, peak < 20 * len(body) + 50e6) == (status, True), (peak, answer.text)


def test_storing_a_large_run_takes_little_more_memory_than_planning_it(coordinator):
    config = TWO_CELLS.replace("[1, 2]", str(list(range(500))))
    body, peaks = coordinator.submission(config).model_dump_json(), {}
    coordinator.submit()  # so that no first use is counted
    for path in ("/plans", "/runs"):
        tracemalloc.start()
        try:
            coordinator.client.call("POST", path, body.encode())
            _, peaks[path] = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
    assert peaks["/runs"] < 1.45 * peaks["/plans"], peaks  # a second parsed copy makes it 1.7


def test_a_result_that_is_written_in_several_steps_is_stored_whole(coordinator):
    coordinator.submit()
    attempt, _ = coordinator.take()
    result = measured(0, "a")
    samples = [SampleValue(launch=0, metric=f"m{number % 400}", value=number) for number in range(800)]
    cases = [result.cases[0].model_copy(update={"name": name, "samples": samples}) for name in "ab"]
    coordinator.call("POST", f"/attempts/{attempt}/results", result.model_copy(update={"cases": cases}))
    with coordinator.database.reading() as session:
        assert session.scalar(select(func.count()).select_from(tables.Series)) == 800
        for case in session.scalars(select(tables.StoredCase)).all():
            stored = [(one.series.case_name, one.series.metric, one.value) for one in case.samples]
            assert stored == [(case.name, one.metric, one.value) for one in samples]


@pytest.mark.parametrize("headers", [b"a:\r\n" * 1000 + b"\r\n", b"a: " + b"b" * 70_000], ids=["many", "endless"])
def test_headers_have_a_limit(coordinator, headers):
    with socket.create_connection(("127.0.0.1", httpx.URL(coordinator.url).port), timeout=10) as link:
        link.sendall(b"GET /healthz HTTP/1.1\r\n" + headers)
        assert link.recv(100).startswith(b"HTTP/1.1 400")


def limited_to_one_a_second(coordinator, **options):
    access = Access(coordinator.database, {OWNER: "owner"}, rate_limit=1)
    return serving(farm_app(coordinator.farm, access), **options)


def first_refusal(request):
    return next(answer for _ in range(2000) if (answer := request()).status_code == 429)


def test_each_token_has_a_rate_which_the_client_waits_for(coordinator):
    busy, other = new_token(coordinator, "admin", "busy"), new_token(coordinator, "read")
    with limited_to_one_a_second(coordinator) as url, calling(url, busy) as http, calling(url, other) as bystander:
        assert first_refusal(lambda: http.get("/api/v1/workers")).headers["Retry-After"] == "1"
        with Client(url, busy, patience_s=0) as client:
            assert client.pages("/workers") == []
        assert bystander.get("/api/v1/workers").status_code == 200
        assert http.post("/api/v1/workers/host/heartbeat", json={}).status_code == 200
        assert http.post("/api/v1/blobs/missing", json={"hashes": []}).status_code == 200


@pytest.mark.parametrize("path", ["/sign-in", "/api/v1/runs", "/api/v1/projects/p/webhook"])
def test_failures_are_limited_by_address_and_lock_out_no_valid_token(coordinator, path):
    token = new_token(coordinator, "submit")
    with calling(coordinator.url, "prk_wrong") as stranger, calling(coordinator.url, token) as neighbour:
        refusal = first_refusal(lambda: stranger.post(path, content="token=prk_wrong"))
        assert int(refusal.headers["Retry-After"]) > 0 and "try again in" in refusal.text
        assert neighbour.get("/api/v1/runs").status_code == 200
        assert stranger.post("/sign-in", content=f"token={token}").status_code == 303


@pytest.mark.parametrize(("proxies", "status"), [((), 429), (("127.0.0.1",), 401)])
def test_only_a_named_proxy_is_believed_about_the_address(coordinator, proxies, status):
    with limited_to_one_a_second(coordinator, proxies=proxies) as url, calling(url, None) as http:

        def sign_in(forwarded):
            return http.post("/sign-in", content="token=x", headers={"X-Forwarded-For": forwarded})

        first_refusal(lambda: sign_in("2001:db8::1"))
        assert sign_in("192.0.2.7, 2001:db8::2").status_code == 429
        assert sign_in("192.0.2.7").status_code == status


def test_a_rate_limit_forgets_the_key_that_was_seen_longest_ago():
    limit = RateLimit("tries", per_s=1e-6, burst=1)
    for key in range(10_001):
        limit.count(key)
    with pytest.raises(HTTPException):
        limit.count(1)
    limit.count(0)


def test_a_hold_is_its_holders(coordinator):
    coordinator.beat(phones=[phone()])
    hold, release = (f"/api/v1/devices/pixel/{action}" for action in ("hold", "release"))
    with (
        calling(coordinator.url, new_token(coordinator, "submit", "alice")) as alice,
        calling(coordinator.url, new_token(coordinator, "submit", "ali")) as other,
    ):
        alice.post(hold, json={"seconds": 86_400, "reason": "a demo (for ali)"})
        for answer in (other.post(hold, json={"seconds": 60}), other.post(release)):
            assert (answer.status_code, "held by alice (a demo" in answer.text) == (403, True)
        assert alice.post(hold, json={"seconds": 60}).status_code == 200
        coordinator.let_pass(minutes=2)
        assert other.post(hold, json={"seconds": 60}).status_code == 200
        assert alice.post(release).status_code == 403
    assert coordinator.call("POST", "/devices/pixel/release")["state"] == "ready"
