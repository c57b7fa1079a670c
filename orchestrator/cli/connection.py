"""Which coordinator a command talks to: the one at PHONERACK_URL, one that serves this home, or its own."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import quote

import httpx

from orchestrator.config.checkouts import NameRequest, checkout_of
from orchestrator.config.project import Project
from orchestrator.config.settings import Settings
from orchestrator.service.home import find_farm
from workers.agent.client import Client, Refused
from workers.errors import UsageError
from workers.text import printable


@contextmanager
def blaming_the_user() -> Iterator[None]:
    try:
        yield
    except Refused as refused:
        if refused.status in (httpx.codes.TOO_MANY_REQUESTS, httpx.codes.INSUFFICIENT_STORAGE):
            raise
        raise UsageError(refused.detail) from refused


@contextmanager
def connect(settings: Settings) -> Iterator[Client]:
    if farm := find_farm(settings):
        with blaming_the_user(), Client(*farm) as client:
            yield client
        return
    from orchestrator.local.records import own_api

    with blaming_the_user(), own_api(settings) as client:
        yield client


def project_name(client: Client, project: Project) -> str:
    """The name that the coordinator keeps its results under."""
    if project.config.project:
        return project.name
    request = NameRequest(name=printable(project.name), checkout=checkout_of(project))
    return str(json.loads(client.call("POST", "/checkouts/name", request))["project"])


def segment(name: str) -> str:
    """A user's word as one part of a path."""
    if "/" in name or not name.strip("."):
        raise UsageError(f"nothing can be called '{name}'")
    return quote(name, safe="", errors="backslashreplace")
