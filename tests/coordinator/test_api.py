"""Who may call what, and what the API makes of bad requests."""

import hashlib
import json
import re
import socket

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families
from sqlalchemy import select

from orchestrator.scheduling import runs
from orchestrator.store import tables
from orchestrator.web.server import serving
from tests.support.coordinator import OWNER, measured, phone
from tests.support.http import calling, new_token
from tests.support.projects import phonerack
from workers.client.http import Refused

# Written out here, apart from the code, so that a route cannot be added or opened without a decision.
MAY_CALL = {
    "nobody": ["GET /healthz"],
    "a forge": ["POST /projects/{project}/webhook", "POST /github-apps/{app}/webhook"],
    "read submit worker untrusted": ["GET /openapi.json", "GET /blobs/{sha256}", "HEAD /blobs/{sha256}"],
    "read submit": [
        "GET /metrics",
        "GET /checkouts/name",
        *(f"GET /{name}" for name in ("runs", "baselines", "devices", "workers", "leases")),
        *(f"GET /{name}" for name in ("points", "trends", "trends/behind", "alerts", "alerts/{alert}")),
        *(f"GET /{name}" for name in ("imports", "commits")),
        *(f"GET /runs/{{run}}{part}" for part in ("", "/progress", "/repro")),
    ],
    "submit": [
        "POST /runs",
        "POST /plans",
        "POST /points",
        "POST /commits",
        *(f"POST /imports{part}" for part in ("", "/{number}/finish", "/{number}/undo")),
        "POST /alerts/{alert}/decide",
        "POST /alerts/{alert}/bisection",
        "POST /projects/{project}/nightly",
        *(f"POST /runs/{{run}}/{action}" for action in ("cancel", "rerun", "accept", "pin", "unpin", "carry")),
        *(f"POST /runs/{{run}}/{action}" for action in ("hide", "unhide", "note")),
        *(f"POST /leases{part}" for part in ("", "/{lease}/renew", "/{lease}/end")),
        *(f"POST /devices/{{phone}}/{action}" for action in ("hold", "release")),
    ],
    "submit worker untrusted": [
        "PUT /blobs/{sha256}",
        "POST /blobs/missing",
        "GET /blobs/{sha256}/upload",
        "POST /blobs/{sha256}/verify",
    ],
    "worker untrusted": [
        "POST /workers/{name}/heartbeat",
        *(f"POST /attempts/{{attempt}}/{step}" for step in ("claim", "results", "finish")),
    ],
    "": [
        "GET /tokens",
        "POST /tokens",
        "DELETE /tokens/{name}",
        "POST /prune",
        "GET /usage",
        "GET /projects",
        "POST /projects",
        "DELETE /projects/{project}",
        "POST /devices/{phone}/tags",
        "POST /devices/{phone}/forget",
        "POST /devices/{phone}/name",
        *(f"POST /history/{action}" for action in ("rename", "merge", "delete")),
    ],
}


@pytest.mark.parametrize("open_reading", [False, True])
def test_every_route_with_no_token_and_with_each_role(coordinator, open_reading):
    allowed = {route: {*roles.split(), "admin"} for roles, routes in MAY_CALL.items() for route in routes}
    tokens = {role: new_token(coordinator, role) for role in ("read", "submit", "worker", "untrusted", "admin")}
    tokens |= {"nobody": None, "stranger": "prk_made-up", "revoked": new_token(coordinator, "admin", "old")}
    coordinator.call("DELETE", "/tokens/old")
    with serving(coordinator.app(open_reading)) as url:
        with calling(url) as http:
            paths = http.get("/api/v1/openapi.json").json()["paths"]
        routes = {f"{method.upper()} {path.removeprefix('/api/v1')}": path for path in paths for method in paths[path]}
        assert routes.keys() == allowed.keys()
    for who, token in tokens.items():
        coordinator.turn()  # or on a busy machine /healthz would find the scheduler stuck
        # A new server for each, because one address may fail only so often.
        with serving(coordinator.app(open_reading)) as url, calling(url, token) as http:
            for route, path in routes.items():
                # The body is not even JSON, so a refusal shows that it was not looked at.
                filled = re.sub(r"\{\w+\}", "7", path.replace("{sha256}", "0" * 64))
                status = http.request(route.split()[0], filled, content=b"{").status_code
                as_role = "read" if who == "nobody" and open_reading else who
                admitted = as_role in allowed[route] or "nobody" in allowed[route]
                refusal = 403 if who in ("read", "submit", "worker", "untrusted") else 401
                if "forge" in allowed[route]:  # no token stands in for its signature
                    admitted, refusal = False, 401
                assert status in ((200, 400, 404, 422) if admitted else (refusal,)), (who, route)


def test_tokens_are_stored_hashed_and_die_at_once(coordinator):
    secret = new_token(coordinator, "read", "ci")
    with coordinator.database.reading() as session:
        assert session.scalars(select(tables.Token.sha256)).all() == [hashlib.sha256(secret.encode()).hexdigest()]
    assert not any(secret.encode() in path.read_bytes() for path in coordinator.settings.home.glob("phonerack.db*"))
    assert secret not in json.dumps(coordinator.client.pages("/tokens"))
    with pytest.raises(Refused, match="already called 'ci'"):
        new_token(coordinator, "admin", "ci")
    with calling(coordinator.url, secret) as http:
        assert http.get("/api/v1/runs").status_code == 200
        coordinator.call("DELETE", "/tokens/ci")
        assert http.get("/api/v1/runs").status_code == 401


def test_a_submitter_cancels_only_its_own_runs(coordinator):
    coordinator.beat(phones=[phone()])
    with (
        calling(coordinator.url, new_token(coordinator, "submit", "a")) as own,
        calling(coordinator.url, new_token(coordinator, "submit", "b")) as other,
    ):
        own.post("/api/v1/runs", content=coordinator.submission().model_dump_json())
        assert other.post("/api/v1/runs/1/cancel").status_code == 403
        assert own.post("/api/v1/runs/1/cancel").json()["reason"] == "cancelled by a"


def test_pages_neither_skip_nor_repeat_while_rows_are_added(coordinator):
    coordinator.beat(phones=[phone(f"p{number}") for number in range(5)])
    submission = coordinator.submission().model_copy(update={"key": None})
    for _ in range(5):
        coordinator.call("POST", "/runs", submission)
    for path, key, expected in (("runs", "id", [5, 4, 3, 2, 1]), ("devices", "id", [f"p{n}" for n in range(5)])):
        seen, query = [], {"limit": 2}
        while query.get("after", "") is not None:
            page = json.loads(coordinator.client.call("GET", f"/{path}", query=query))
            seen, query["after"] = [*seen, *(item[key] for item in page["items"])], page["next"]
            coordinator.call("POST", "/runs", submission)
        assert seen == expected


@pytest.mark.usefixtures("either_database")
def test_bad_requests_are_refused_with_their_cause_and_harm_nothing(coordinator, monkeypatch):
    coordinator.submit()
    coordinator.take()
    good, stray = (
        coordinator.submission().model_dump(mode="json") | {"key": None},
        measured(0, "a").model_dump(mode="json"),
    )
    lost = json.loads(re.sub("[0-9a-f]{64}", "0" * 64, json.dumps(good)))
    with calling(coordinator.url) as http:
        for path, body, status, cause in [
            ("/runs", good | {"builds": {}}, 422, "needs the head of build tool"),
            ("/runs", good | {"priority": "urgent"}, 422, "body.priority"),
            ("/runs", good | {"phones": ["pixl"]}, 400, "did you mean 'pixel'"),
            ("/runs", good | {"warnings": ["a\0b"]}, 422, "a NUL character"),
            ("/runs", lost, 400, "is not stored"),
            ("/runs/99/cancel", {}, 404, "there is no run '99'"),
            ("/runs/1/pin", {"reason": " "}, 400, "give a --reason"),
            ("/devices/pixel/hold", {"seconds": 1e99}, 422, "body.seconds"),
            ("/devices/pixel/release", {}, 400, "not leased, held or quarantined"),
            ("/devices/pixel/forget", {}, 400, "is attached"),
            ("/tokens", {"name": "a b", "role": "read"}, 422, "body.name"),
            ("/attempts/1/results", stray | {"launches": []}, 400, "each sample a launch"),
            ("/workers/host/heartbeat", {"version": 99}, 426, "speaks protocol"),
        ]:
            answer = http.post(f"/api/v1{path}", json=body)
            assert (answer.status_code, cause in answer.json()["detail"]) == (status, True), answer.text
        assert http.post("/api/v1/runs", content="[" * 100_000).status_code == 422
        monkeypatch.setattr(runs, "MOST_UNFINISHED_JOBS", 1)
        assert http.post("/api/v1/runs", json=good).status_code == 429
    assert (len(coordinator.client.pages("/runs")), coordinator.run()["jobs"][0]["cases"]) == (1, [])


@pytest.mark.parametrize(
    ("route", "length"), [("POST /api/v1/runs", 65 << 20), (f"PUT /api/v1/blobs/{'0' * 64}", 65 << 30)]
)
def test_a_body_past_the_limit_is_refused_before_it_is_sent(coordinator, route, length):
    with socket.create_connection(("127.0.0.1", httpx.URL(coordinator.url).port), timeout=10) as link:
        link.sendall(
            f"{route} HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {OWNER}\r\nContent-Length: {length}\r\n\r\n".encode()
        )
        assert link.recv(100).startswith(b"HTTP/1.1 413")


def test_metrics_and_health_follow_the_farm(coordinator):
    coordinator.submit()
    coordinator.complete(*coordinator.take())
    coordinator.submit()
    coordinator.submit()
    coordinator.run()
    with calling(coordinator.url) as http:
        families = text_string_to_metric_families(http.get("/metrics").text)
        found = {(one.name, *one.labels.values()): one.value for family in families for one in family.samples}
        assert found["phonerack_jobs", "queued"] == found["phonerack_jobs", "running"] == 1
        assert found["phonerack_runs_total", "passed"] == found["phonerack_phones", "ok", "busy"] == 1
        assert http.get("/healthz").json()["status"] == "ok"
        coordinator.service.trouble = OSError("the database is gone")
        assert (http.get("/healthz").status_code, "gone" in http.get("/healthz").text) == (503, False)


def test_the_command_line_names_what_is_wrong_with_its_settings(coordinator, monkeypatch):
    def refusal(*arguments, status=2, **settings):
        with monkeypatch.context() as scope:
            for name, value in ({"URL": coordinator.url} | settings).items():
                scope.setenv(f"PHONERACK_{name}", value)
            done = phonerack(*arguments, cwd=coordinator.project.path)
        assert (done.returncode, done.stdout) == (status, "")
        return done.stderr

    reader, redis = new_token(coordinator, "read"), "redis+socket:///nonexistent/redis.sock"
    assert "set PHONERACK_TOKEN" in refusal("runs")
    assert "needs the role worker or untrusted or submit or admin, and the token's is read" in refusal(
        "run", TOKEN=f"{reader}\r"
    )
    assert "refuses this worker: this needs the role" in refusal(
        "worker", "--virtual", 1, TOKEN=reader, BROKER_URL=redis
    )
    assert "needs Redis" in refusal("worker", TOKEN=reader)
    assert "PHONERACK_URL must be like" in refusal("runs", URL="farm:8470")
    assert "Not Found" in refusal("runs", URL=f"{coordinator.url}/elsewhere", TOKEN=reader)
    assert "at least 24 random characters" in refusal("serve", BROKER_URL=redis, ADMIN_TOKEN="admin")
    assert "already in use" in refusal("serve", "--port", httpx.URL(coordinator.url).port, BROKER_URL=redis)
    assert "a time with its unit" in refusal("devices", "hold", "pixel", "--for", "30")
    assert "has not answered" in refusal("worker", "--check", status=1)
