"""The `Forge` implementation for GitLab."""

import hmac
import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from urllib.parse import quote, urlencode

from orchestrator.api_models.projects import Registration, Secrets
from orchestrator.forges.gitlab.pipelines import Pipelines
from orchestrator.forges.gitlab.rest_api import GitLabApi, locate
from orchestrator.forges.http import RequestRejected, Throttles, WriteLimits
from orchestrator.forges.interface import (
    BadSignature,
    Comment,
    Delivery,
    Forge,
    ForgeNotFound,
    PullRequestInfo,
    Status,
    Unauthorised,
    User,
)
from orchestrator.forges.own_comment import put_own_comment
from orchestrator.forges.polling import recently_updated
from orchestrator.forges.webhooks import about_pull_request, payload_of
from orchestrator.store.tables import Json
from workers.common.errors import UsageError

_LIMITS = WriteLimits(apart_s=1.05, most_an_hour=3_000)  # GitLab.com takes 60 notes a minute
_DEVELOPER = 30  # the lowest role that may push
_LATEST_FIRST = "order_by=updated_at&sort=desc&per_page=100"
# Where each event's payload has its merge request.
_EVENTS = {"Merge Request Hook": "object_attributes", "Note Hook": "merge_request", "Pipeline Hook": "merge_request"}


def _pull_request(request: Json) -> PullRequestInfo | None:
    """Converts a merge request, unless it has no commit. A new one has none for some seconds."""
    if not request["sha"]:
        return None
    return PullRequestInfo(
        number=request["iid"],
        is_open=request["state"] in ("opened", "locked"),  # locked while it is being merged
        is_draft=request["draft"],
        from_fork=request["source_project_id"] != request["target_project_id"],
        head=request["sha"],
        ref=f"refs/merge-requests/{request['iid']}/head",
        target=request["target_branch"],
        labels=sorted(request["labels"]),
        updated_at=request["updated_at"],
        pipeline=(request.get("head_pipeline") or {}).get("id"),
        comments=request["user_notes_count"],
    )


def _comment(note: Json) -> Comment | None:
    """Converts a note, unless GitLab wrote it. It gives imported notes to whoever ran the import."""
    if note["system"] or note.get("imported"):
        return None
    return Comment(id=note["id"], author=User(note["author"]["username"], note["author"]["id"]), text=note["body"])


def without_quick_actions(text: str) -> str:
    """Indents each line that starts with a slash, which GitLab could run as a command with the token's rights."""
    return re.sub(r"(?m)^/", " /", text.replace("\r", ""))


class GitLab(Forge):
    """The client for one GitLab project. `Forge` documents its methods."""

    most_comment_bytes = 65_536  # GitLab takes a million, but nobody reads that
    webhook_fields = {"Trigger": "Comments, Merge request events, Pipeline events"}

    def __init__(self, settings: Registration, secrets: Secrets, throttle_for: Throttles) -> None:
        url, self._name = locate(settings.repo, settings.forge_api)
        if not secrets.forge_token:
            raise UsageError("GitLab needs a token: set PHONERACK_GITLAB_TOKEN")
        self._token, self._secret = secrets.forge_token, secrets.webhook_secret
        self._api = GitLabApi(url, {"PRIVATE-TOKEN": self._token}, throttle_for(f"{url} {self._token}", _LIMITS))
        self._project = f"projects/{quote(self._name, safe='')}"
        self._pipelines = Pipelines(self._api, self._project)

    def git_login(self) -> tuple[str, str]:
        return "oauth2", self._token

    def check(self) -> None:
        try:
            us = self._own_user()
            self._api.call("GET", self._project)
            # Only a write tests the token's scope. This one lacks a state, so GitLab then rejects it.
            with suppress(RequestRejected):
                self._api.call("POST", f"{self._project}/statuses/{'0' * 40}", {})
        except ForgeNotFound as error:
            raise UsageError(
                f"{error}; is {self._name} its name, and may the token see it? A server under a sub-path needs"
                " --gitlab-api"
            ) from error
        except Unauthorised as error:
            raise UsageError(f"the token does not work for {self._name}: it needs the scope api ({error})") from error
        if not self.is_maintainer(us):
            raise UsageError(f"the token cannot set statuses in {self._name}: {us.name} needs the role Developer")

    def _own_user(self) -> User:
        return self._api.get("user", lambda user: User(str(user["username"]), int(user["id"])))

    def read_delivery(self, headers: Mapping[str, str], body: bytes) -> Delivery | None:
        given = headers.get("x-gitlab-token", "").encode()
        if not self._secret or not hmac.compare_digest(self._secret.encode(), given):
            raise BadSignature
        if (event := headers.get("x-gitlab-event", "")) not in _EVENTS:
            return None
        with payload_of(event, body) as told:
            request = told.get(_EVENTS[event])
            return about_pull_request(request["iid"]) if request else None

    def changes(self, cursor: Json | None) -> tuple[list[PullRequestInfo], Json]:
        # No ETag: the list can stay the same while the head pipelines change.
        since = cursor and {"since": cursor["since"]}
        query = f"{_LATEST_FIRST}&{urlencode({'updated_after': cursor['since']})}" if cursor else _LATEST_FIRST
        updated, following = recently_updated(self._api, f"{self._project}/merge_requests?{query}", since)
        with self._api.reading():
            numbers = {int(request["iid"]) for request in updated}
        if cursor:
            numbers |= self._with_new_pipelines(query, datetime.fromisoformat(cursor["since"]))
        # A list leaves out the head pipeline, so each one is fetched.
        found = [self._api.get(f"{self._project}/merge_requests/{number}", _pull_request) for number in sorted(numbers)]
        return list(filter(None, found)), {"since": following["since"]}

    def _with_new_pipelines(self, query: str, since: datetime) -> set[int]:
        """Returns the open merge requests that got a pipeline, which does not count as updating them."""

        def if_new(pipeline: Json) -> str | None:
            return pipeline["ref"] if datetime.fromisoformat(pipeline["created_at"]) >= since else None

        def if_affected(request: Json) -> int:
            own = (f"refs/merge-requests/{request['iid']}/{kind}" for kind in ("head", "merge"))
            return int(request["iid"]) if refs & {request["source_branch"], *own} else 0

        if not (refs := set(self._api.get_all(f"{self._project}/pipelines?{query}", if_new)) - {None}):
            return set()
        return set(self._api.get_all(f"{self._project}/merge_requests?state=opened&per_page=100", if_affected)) - {0}

    def change(self, number: int) -> PullRequestInfo:
        if found := self._api.get(f"{self._project}/merge_requests/{number}", _pull_request):
            return found
        raise ForgeNotFound(f"merge request !{number} has no commit yet")

    def comments(self, number: int) -> list[Comment]:
        path = f"{self._project}/merge_requests/{number}/notes?order_by=created_at&sort=asc&per_page=100"
        return list(filter(None, self._api.get_all(path, _comment)))

    def is_maintainer(self, user: User) -> bool:
        def may_push(member: Json) -> bool:
            is_active = member["state"] == member.get("membership_state", "active") == "active"
            return bool(is_active and member["access_level"] >= _DEVELOPER)

        with suppress(ForgeNotFound):
            return self._api.get(f"{self._project}/members/all/{user.id}", may_push)
        return False

    def set_status(self, status: Status) -> None:
        self._pipelines.post(status)

    def put_comment(self, number: int, text: str, marker: str, handle: str | None) -> str:
        def write(own: str | None) -> str:
            notes = f"{self._project}/merge_requests/{number}/notes"
            method, path = ("PUT", f"{notes}/{own}") if own else ("POST", notes)
            written = self._api.call(method, path, {"body": without_quick_actions(text)})
            return self._api.read(written, lambda note: str(note["id"]))

        return put_own_comment(marker, handle, lambda: self.comments(number), lambda: self._own_user().name, write)
