"""Connects a command to a coordinator's API, and has the API calls that several commands share.

The coordinator is the one at PHONERACK_URL, one that serves this home folder, or one embedded in the command.
"""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from urllib.parse import quote

import httpx

from orchestrator.api_models.farm import UNTRUSTED
from orchestrator.api_models.runs import RunView
from orchestrator.config.checkouts import checkout_of
from orchestrator.config.project import Project, find_config, load_project
from orchestrator.config.settings import Settings
from orchestrator.hosting.find_coordinator import find_farm
from orchestrator.planning.plan import CandidatePhone
from workers.client.http import Client, Refused
from workers.common.errors import UsageError
from workers.common.text import printable
from workers.protocol import PhoneFacts


@contextmanager
def as_usage_error() -> Iterator[None]:
    """Turns the API's refusals into usage errors, except for rate limits and full storage."""
    try:
        yield
    except Refused as refused:
        if refused.status in (httpx.codes.TOO_MANY_REQUESTS, httpx.codes.INSUFFICIENT_STORAGE):
            raise
        raise UsageError(refused.detail) from refused


@contextmanager
def connect(
    settings: Settings | None = None, phones: Sequence[str] | None = None, dry_run: bool = False
) -> Iterator[Client]:
    """Connects to the API, which is how every command reads and changes what is stored.

    Without a farm, the command runs an embedded API. Pass `phones` if that API must know this computer's phones: an
    empty list for the attached ones, or the profiles of virtual ones. With virtual phones, a farm is never used.
    """
    settings = settings or Settings.from_environment()
    if not phones and (farm := find_farm(settings)):
        with as_usage_error(), Client(*farm) as client:
            yield client
        return
    from orchestrator.hosting.embedded_api import own_api  # a command that talks to a farm need not load the server

    with as_usage_error(), own_api(settings, phones, dry_run) as client:
        yield client


def candidate_phones(client: Client, *, absent_too: bool = True) -> list[CandidatePhone]:
    """The phones that a run could be planned for."""
    return [
        CandidatePhone(PhoneFacts.model_validate(one), one["alias"], one["tags"], one["adb_serial"])
        for one in client.pages("/devices")
        if one["health"] != "unusable" and UNTRUSTED not in one["tags"] and (absent_too or one["state"] != "absent")
    ]


def project_name(client: Client, project: Project) -> str:
    """Returns the name under which the coordinator keeps the project's results."""
    query = {"name": printable(project.name), **checkout_of(project).model_dump()}
    return str(json.loads(client.call("GET", "/checkouts/name", query=query))["project"])


def project_here(client: Client) -> str | None:
    """Returns the name of the project whose folder the user stands in, if any."""
    try:
        path = find_config()
    except UsageError:
        return None
    return project_name(client, load_project(path))


def segment(name: str) -> str:
    """Quotes a name that the user typed, for use as one segment of a URL path."""
    if "/" in name or not name.strip("."):
        raise UsageError(f"nothing can be called '{name}'")
    return quote(name, safe="", errors="backslashreplace")


def load_run(client: Client, run: str) -> RunView:
    """Fetches a run by its number, or "last"."""
    return RunView.model_validate_json(client.call("GET", f"/runs/{segment(run)}"))


def act_on_run(
    client: Client, run: str, action: str, reason: str | None, suites: list[str] | None, **more: str
) -> bytes:
    """Posts one of the actions that choose what later runs are compared with: accept, pin, unpin or carry."""
    body = json.dumps({"reason": reason or None, "suites": suites or [], **more})
    return client.call("POST", f"/runs/{segment(run)}/{action}", body.encode())
