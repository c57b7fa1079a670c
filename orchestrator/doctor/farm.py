"""Checks the farm's coordinator, the token for it, and the workers that run in this home folder."""

import json
from collections.abc import Iterator

from orchestrator.api_models.farm import ROLE_HEADER
from orchestrator.config.settings import Settings
from orchestrator.doctor.runner import misread
from workers.agent.settings import SILENT_S, is_in_touch
from workers.checkup.results import DoctorCheck, failure, ok, warning
from workers.client.http import Client, Refused, Unavailable
from workers.common.errors import LabError
from workers.common.process import try_lock
from workers.common.text import plural
from workers.protocol import READY

REACH_FARM = "Check PHONERACK_URL, and that `phonerack serve` runs there. Unset it to run on this computer's phones."
_NEW_TOKEN = "Set PHONERACK_TOKEN to what `phonerack token create NAME --role submit` prints for the farm's admin."


def check_farm(url: str, token: str | None) -> Iterator[DoctorCheck]:
    if refusal := misread("farm", "PHONERACK_URL", url, "/?#"):
        yield refusal
        return
    with Client(url, token, patience_s=0) as client:
        try:
            has_broker = json.loads(client.call("GET", f"{client.url}/healthz"))["broker"]
        except Unavailable as error:
            if error.status is None:
                raise
            advice = "Read the log of `phonerack serve`, and run `phonerack doctor` on its host."
            yield failure("farm", f"{client.url} is failing: {error}", advice)
            return
        except (Refused, ValueError, LookupError, TypeError) as error:
            why = f": {error.detail}" if isinstance(error, Refused) else ""
            raise LabError(f"{client.url} does not answer as a Phonerack farm does{why}") from error
        if has_broker:
            yield ok("farm", client.url)
        else:
            yield warning(
                "farm", f"{client.url} has lost its broker, so work goes out later", "Start the farm's Redis."
            )
        yield from _access(client)


def _access(client: Client) -> Iterator[DoctorCheck]:
    """Checks the token's role and, if that role may list phones, whether any can take jobs."""
    try:
        client.call("GET", "/tokens", query={"limit": 1})
        role = "admin"
    except Refused as refused:
        if ROLE_HEADER not in refused.headers:
            yield failure("token", refused.detail, _NEW_TOKEN)
            return
        role = refused.headers[ROLE_HEADER]
    yield warning("token", "it may only read", _NEW_TOKEN) if role == "read" else ok("token", f"its role is {role}")
    if role in ("read", "submit", "admin"):
        phones = client.pages("/devices")
        usable = sum(phone["state"] in (READY, "busy") and phone["health"] == "ok" for phone in phones)
        detail, advice = f"{usable} of {plural(len(phones), 'phone')} can take jobs", "`phonerack devices` says why."
        start = "Start `phonerack worker` on a host that has some."
        yield ok("farm phones", detail) if usable else warning("farm phones", detail, advice if phones else start)


def check_workers(settings: Settings) -> Iterator[DoctorCheck]:
    """Checks each worker that is running in this home folder, as `worker --check` does."""
    for lock in sorted(settings.worker_folder("").glob("*/lock")):
        with lock.open() as file:
            if try_lock(file, shared=True):
                continue
        name, silent = f"worker {lock.parent.name}", f"the coordinator has not answered it in the last {SILENT_S} s"
        advice = "Read its log, and check its PHONERACK_URL and PHONERACK_TOKEN."
        yield ok(name, "running and in touch") if is_in_touch(lock.parent) else failure(name, silent, advice)
