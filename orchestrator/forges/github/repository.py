"""The part of the GitHub forge that does not depend on how it signs in."""

import re
from collections.abc import Mapping
from contextlib import suppress
from http import HTTPStatus
from urllib.parse import quote

from orchestrator.forges.github.rest_api import Credentials, GitHubApi
from orchestrator.forges.github_style import PULL_REQUEST_EVENTS, GitHubStyleForge, pull_request_event
from orchestrator.forges.interface import (
    Delivery,
    ForgeNotFound,
    MergeGroup,
    User,
)
from orchestrator.forges.webhooks import check_hub_signature, payload_of
from orchestrator.store.tables import Json

# The hash is that of the commit which the pull request was merged onto.
_QUEUE_BRANCH = re.compile(r"refs/heads/gh-readonly-queue/(.+)/pr-([1-9][0-9]{0,8})-([0-9a-f]{40,64})")


def _merge_groups(branches: list[Json]) -> list[MergeGroup]:
    return [
        MergeGroup(target=found[1], number=int(found[2]), base=found[3], head=branch["object"]["sha"])
        for branch in branches
        if (found := _QUEUE_BRANCH.fullmatch(branch["ref"]))
    ]


class GitHubRepository(GitHubStyleForge):
    """The base of the clients for one GitHub repository. `Forge` documents its methods."""

    most_comment_bytes = 65_535  # a comment's limit is in characters, so this errs on the safe side
    _api: GitHubApi
    _events: tuple[str, ...] = PULL_REQUEST_EVENTS
    _latest_first = "sort=updated&direction=desc&per_page=100"

    def __init__(self, name: str, api: GitHubApi, credentials: Credentials, webhook_secret: str | None) -> None:
        self._name, self._repo = name, f"repos/{name}"
        self._api = api
        self._credentials = credentials
        self._secret = webhook_secret
        self._queue: tuple[str | None, list[MergeGroup]] = None, []  # with its ETag

    def git_login(self) -> tuple[str, str]:
        return "x-access-token", self._credentials.token()

    def read_delivery(self, headers: Mapping[str, str], body: bytes) -> Delivery | None:
        check_hub_signature(self._secret, headers.get("x-hub-signature-256", ""), body)
        if (event := headers.get("x-github-event", "")) not in self._events:
            return None
        with payload_of(event, body) as told:
            return self._read_event(event, told, headers.get("x-github-delivery", ""))

    def _read_event(self, event: str, told: Json, delivery: str) -> Delivery | None:
        return pull_request_event(event, told)

    def is_maintainer(self, user: User) -> bool:
        with suppress(ForgeNotFound):
            path = f"{self._repo}/collaborators/{quote(user.name, safe='')}/permission"
            return self._api.get(path, lambda rights: rights["permission"] in ("admin", "write"))
        return False

    def merge_groups(self) -> list[MergeGroup]:
        etag, groups = self._queue
        answer = self._api.call(
            "GET", f"{self._repo}/git/matching-refs/heads/gh-readonly-queue?per_page=100", etag=etag
        )
        if answer.status_code != HTTPStatus.NOT_MODIFIED:
            groups = self._api.read(answer, _merge_groups)
            self._queue = answer.headers.get("etag"), groups
        return groups
