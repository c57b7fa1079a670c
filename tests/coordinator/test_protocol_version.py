"""A worker and a coordinator work together only if they speak the same version of the protocol."""

import json

import pytest
from pydantic import TypeAdapter

from tests.support.coordinator import OWNER, phone
from tests.support.projects import phonerack
from workers import protocol
from workers.client.http import Refused
from workers.common.blobs import hash_json
from workers.protocol import VERSION

# Add a line when you raise VERSION. Change none.
SCHEMAS = {
    3: "9772ebc022a16a67",
    4: "0ca955510573369f",
    5: "f925a98e0ed2d78c",
    6: "4dd3d00149b88b37",
    7: "43aac5d091d19eb4",
}
MESSAGES = (
    "Heartbeat",
    "HeartbeatReply",
    "ClaimRequest",
    "Claim",
    "CellResult",
    "ResultReply",
    "AttemptOutcome",
    "FinishReply",
    "Hashes",
)


def shape(node, definitions):
    """A JSON schema without its descriptions and the names of its classes."""
    if isinstance(node, list):
        return [shape(item, definitions) for item in node]
    if not isinstance(node, dict):
        return node
    if name := node.get("$ref", "").rpartition("/")[2]:
        node = definitions[name] | {key: value for key, value in node.items() if key != "$ref"}
    words = {key for key in ("title", "description") if isinstance(node.get(key), str)} | {"$defs", "discriminator"}
    return {key: shape(value, definitions) for key, value in node.items() if key not in words}


def test_the_messages_change_only_with_the_version():
    schemas = [TypeAdapter(getattr(protocol, name)).json_schema() for name in MESSAGES]
    today = hash_json([shape(schema, schema.get("$defs", {})) for schema in schemas])[:16]
    assert SCHEMAS.get(VERSION) == today, "raise workers.protocol.VERSION, and record its schema here"


def refusal(coordinator, path, body):
    with pytest.raises(Refused) as refused:
        coordinator.call("POST", path, body)
    return refused.value.status, refused.value.detail


@pytest.mark.parametrize(("version", "behind"), [(VERSION - 1, "worker"), (VERSION + 1, "coordinator")])
def test_a_worker_of_another_version_claims_nothing_and_is_shown_as_outdated(coordinator, monkeypatch, version, behind):
    coordinator.submit()
    [attempt] = coordinator.turn()
    beat = {"version": version, "phones": "in a form that this version cannot read", "more": 1}
    status, detail = refusal(coordinator, "/workers/host/heartbeat", beat)
    assert (status, detail.endswith(f"upgrade the {behind}")) == (426, True)
    bid = {"worker": "host", "owner": "a", "version": version}
    assert refusal(coordinator, f"/attempts/{attempt}/claim", bid)[0] == 426
    assert (
        refusal(coordinator, f"/attempts/{attempt}/claim", {"worker": "host", "owner": "a"})[0] == 422
    )  # as 0.1.0 sends it
    assert [worker["state"] for worker in coordinator.client.pages("/workers")] == ["outdated"]
    assert (coordinator.device()["state"], detail in coordinator.device()["problem"]) == ("absent", True)
    coordinator.let_pass(minutes=2)
    assert coordinator.turn() == []

    coordinator.beat(phones=[phone()], fresh=True)
    coordinator.work_off()
    assert (coordinator.client.pages("/workers")[0]["state"], coordinator.run()["status"]) == ("up", "passed")


def test_devices_and_the_dashboard_name_an_outdated_worker_that_never_had_a_phone(coordinator, monkeypatch):
    refusal(coordinator, "/workers/rack-7/heartbeat", {"version": 1})
    monkeypatch.setenv("PHONERACK_URL", coordinator.url)
    monkeypatch.setenv("PHONERACK_TOKEN", OWNER)
    done = phonerack("devices", "--json")
    assert (json.loads(done.stdout), "rack-7" in done.stderr, "upgrade" in done.stderr) == ([], True, True)
    assert b"rack-7 needs an upgrade" in coordinator.client.call("GET", f"{coordinator.url}/")


def test_a_field_that_this_version_lacks_is_refused(coordinator):
    assert refusal(coordinator, "/workers/host/heartbeat", {"version": VERSION, "more": 1})[0] == 422
