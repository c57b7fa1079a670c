"""The command that repeats a run is shown in its reports, so it must hold no serial."""

import pytest

from orchestrator.api_models.runs import Invocation
from tests.support.coordinator import phone
from workers.protocol import DeviceStatus


@pytest.mark.parametrize("has_an_alias", [True, False])
def test_a_phone_that_was_named_by_its_serial_and_got_no_job(coordinator, has_an_alias):
    serial = "R5CW71TYPED"
    if has_an_alias:
        coordinator.beat(phones=[phone(serial), phone()])
        coordinator.beat(phones=[phone()])
    else:
        coordinator.beat(phones=[phone(), DeviceStatus(adb_serial=serial, state="unauthorized", problem="not allowed")])
    typed = Invocation(again=["run", "--phone", serial])
    submission = coordinator.submission(phones=[serial]).model_copy(update={"invocation": typed})
    run = coordinator.call("GET", f"/runs/{coordinator.call('POST', '/runs', submission)['id']}")
    aliases = {one["id"]: one["alias"] for one in coordinator.client.pages("/devices")}
    assert run["invocation"]["again"] == (["run", "--phone", aliases[serial]] if has_an_alias else [])
