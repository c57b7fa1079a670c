"""The `Forge` implementation for Gitea and Forgejo."""

from collections.abc import Mapping
from contextlib import suppress
from http import HTTPStatus

from orchestrator.api_models.projects import Registration, Secrets
from orchestrator.forges.addresses import api_address, split_repository
from orchestrator.forges.gitea.rights import Rights
from orchestrator.forges.github_style import PULL_REQUEST_EVENTS, GitHubStyleForge, pull_request_event
from orchestrator.forges.http import RequestRejected, Throttles, WriteLimits
from orchestrator.forges.interface import Delivery, ForgeNotFound, PullRequestInfo, Status, Unauthorised, User
from orchestrator.forges.rest import RestApi
from orchestrator.forges.webhooks import check_hub_signature, payload_of, unwrapped
from orchestrator.store.tables import Json
from workers.common.errors import UsageError
from workers.common.text import shorten

_LIMITS = WriteLimits(apart_s=0, most_an_hour=10_000)  # Gitea has none of its own
_MOST_DESCRIPTION = 255
_NEEDS = (
    "its user must be able to write there, and it needs the scopes write:repository, write:issue, read:user and"
    " read:organization"
)


class _GiteaApi(RestApi):
    name = "Gitea"
    errors = {**RestApi.errors, HTTPStatus.METHOD_NOT_ALLOWED: RequestRejected, HTTPStatus.LOCKED: RequestRejected}


class Gitea(GitHubStyleForge):
    """The client for one repository on Gitea or Forgejo. `Forge` documents its methods."""

    most_comment_bytes = 65_000  # an older MySQL database holds 65,535
    webhook_fields = {
        "Type": "Gitea, or Forgejo",
        "Trigger on": "Custom events: all the Pull Request events",
        "Server": "Unless URL's host is public, list it in ALLOWED_HOST_LIST, under [webhook] in app.ini",
    }
    _latest_first = "sort=recentupdate&limit=20&page=1"

    def __init__(self, settings: Registration, secrets: Secrets, throttle_for: Throttles) -> None:
        site, path = split_repository(settings.repo, "Gitea", "https://gitea.example.org/OWNER/NAME")
        *prefix, owner, name = path.split("/")
        usual = "/".join([site, *prefix, "api/v1"])
        url = api_address(settings.forge_api or usual, "Gitea", "https://gitea.example.org/api/v1")
        if not secrets.forge_token:
            raise UsageError("Gitea needs a token: set PHONERACK_GITEA_TOKEN")
        self._token, self._secret, self._name = secrets.forge_token, secrets.webhook_secret, f"{owner}/{name}"
        gate = throttle_for(f"{url} {self._token}", _LIMITS)
        self._api = _GiteaApi(url, {"Authorization": f"token {self._token}"}, gate)
        self._repo = f"repos/{self._name}"
        self._rights = Rights(self._api, self._repo)

    def git_login(self) -> tuple[str, str]:
        return "oauth2", self._token

    def check(self) -> None:
        try:
            self._own_login()
            owner = self._api.get(self._repo, lambda repo: str(repo["owner"]["login"]))
            # Only a write tests the token, so send invalid ones: Gitea checks the rights first, and then rejects them.
            # It takes any word as a state, but no number.
            for path, body in ((f"statuses/{'0' * 40}", {"state": 0}), ("issues/0/comments", {"body": ""})):
                with suppress(RequestRejected):
                    self._api.call("POST", f"{self._repo}/{path}", body)
            if self._rights.teams() is not None:
                with suppress(ForgeNotFound):  # a private organisation hides from its repositories' collaborators
                    self._api.call("GET", f"orgs/{owner}")
        except ForgeNotFound as error:
            raise UsageError(
                f"{error}; is {self._name} its name, and may the token see it? --gitea-api gives another address"
            ) from error
        except Unauthorised as error:
            raise UsageError(f"the token does not work for {self._name}: {_NEEDS} ({error})") from error

    def read_delivery(self, headers: Mapping[str, str], body: bytes) -> Delivery | None:
        # Unlike GitHub, Gitea signs the JSON inside a form, and not the form.
        body = unwrapped(body)
        signature, event = (
            headers.get(f"x-gitea-{name}") or headers.get(f"x-forgejo-{name}", "") for name in ("signature", "event")
        )
        check_hub_signature(self._secret, f"sha256={signature}", body)
        if event not in PULL_REQUEST_EVENTS:
            return None
        with payload_of(event, body) as told:
            return pull_request_event(event, told)

    def _pull_request(self, pull: Json) -> PullRequestInfo:
        change = super()._pull_request(pull)
        # Anyone who can read may open a pull request by pushing to refs/for/BRANCH. Its head then counts as the
        # repository's own, but is on no branch.
        change.from_fork |= pull["head"]["ref"] == change.ref or bool(pull.get("flow"))
        change.comments = int(pull["comments"])
        return change

    def is_maintainer(self, user: User) -> bool:
        return self._rights.may_write(user.name)

    def set_status(self, status: Status) -> None:
        description = shorten(" ".join(status.description.split()), _MOST_DESCRIPTION)
        body = {"state": status.state, "context": status.name, "description": description, "target_url": status.link}
        self._api.call("POST", f"{self._repo}/statuses/{status.commit}", body)
