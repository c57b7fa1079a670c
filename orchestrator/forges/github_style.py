"""The calls that are the same on GitHub and on Gitea, whose API imitates GitHub's."""

from orchestrator.forges.interface import Comment, Delivery, Forge, PullRequestInfo, User
from orchestrator.forges.own_comment import put_own_comment
from orchestrator.forges.polling import recently_updated
from orchestrator.forges.rest import RestApi
from orchestrator.forges.webhooks import about_pull_request
from orchestrator.store.tables import Json

PULL_REQUEST_EVENTS = ("pull_request", "issue_comment")


def _comment(said: Json) -> Comment:
    # Gitea gives the comments that it imports from another forge to whoever ran the import.
    author = "" if said.get("original_author") else (said["user"] or {}).get("login", "")
    return Comment(id=said["id"], author=User(author), text=said["body"] or "")


def pull_request_event(event: str, told: Json) -> Delivery | None:
    """Reads the payload of one of `PULL_REQUEST_EVENTS`."""
    if event == "issue_comment" and told["issue"].get("pull_request") is None:
        return None
    return about_pull_request(told["issue" if event == "issue_comment" else "pull_request"]["number"])


class GitHubStyleForge(Forge):
    """A forge with GitHub's routes for pull requests and comments. `_repo` is the path of the repository's routes."""

    _api: RestApi
    _repo: str
    _latest_first: str  # the query that sorts pull requests by update time

    def _pull_request(self, pull: Json) -> PullRequestInfo:
        return PullRequestInfo(
            number=pull["number"],
            is_open=pull["state"] == "open",
            is_draft=pull.get("draft", False),
            # `repo` is null if the fork was deleted.
            from_fork=(pull["head"]["repo"] or {}).get("id") != pull["base"]["repo"]["id"],
            head=pull["head"]["sha"],
            ref=f"refs/pull/{pull['number']}/head",
            target=pull["base"]["ref"],
            labels=sorted(label["name"] for label in pull["labels"]),
            updated_at=pull["updated_at"],
        )

    def _own_login(self) -> str:
        return self._api.get("user", lambda user: str(user["login"]))

    def changes(self, cursor: Json | None) -> tuple[list[PullRequestInfo], Json]:
        pulls, following = recently_updated(self._api, f"{self._repo}/pulls?state=all&{self._latest_first}", cursor)
        with self._api.reading():
            # Gitea lists a pull request whose commits are lost with no head.
            return [self._pull_request(pull) for pull in pulls if pull["head"]["sha"]], following

    def change(self, number: int) -> PullRequestInfo:
        return self._api.get(f"{self._repo}/pulls/{number}", self._pull_request)

    def comments(self, number: int) -> list[Comment]:
        return self._api.get_all(f"{self._repo}/issues/{number}/comments?per_page=100", _comment)

    def put_comment(self, number: int, text: str, marker: str, handle: str | None) -> str:
        def write(own: str | None) -> str:
            method, path = ("PATCH", f"comments/{own}") if own else ("POST", f"{number}/comments")
            written = self._api.call(method, f"{self._repo}/issues/{path}", {"body": text})
            return self._api.read(written, lambda comment: str(comment["id"]))

        return put_own_comment(marker, handle, lambda: self.comments(number), self._own_login, write)
