"""The `Forge` implementations for GitHub and GitHub Enterprise: with a user's token, and as an App."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from orchestrator.api_models.projects import Registration, Secrets
from orchestrator.forges.github.app_login import AppLogin
from orchestrator.forges.github.check_runs import put_check_run, read_press
from orchestrator.forges.github.repository import GitHubRepository
from orchestrator.forges.github.rest_api import GitHubApi, PersonalToken, ServerClock, locate, one_line
from orchestrator.forges.http import RequestRejected, Throttles
from orchestrator.forges.interface import Delivery, Forge, ForgeNotFound, Status, Unauthorised
from orchestrator.store.tables import Json
from workers.common.errors import UsageError


def open_github(settings: Registration, secrets: Secrets, throttle_for: Throttles) -> Forge:
    return (GitHubAsApp if settings.github_app else GitHubAsUser)(settings, secrets, throttle_for)


class GitHubAsUser(GitHubRepository):
    """The client that has a user's token, and answers with commit statuses."""

    def __init__(self, settings: Registration, secrets: Secrets, throttle_for: Throttles) -> None:
        url, name = locate(settings.repo, settings.forge_api)
        if not secrets.forge_token:
            raise UsageError("GitHub needs a token: set PHONERACK_GITHUB_TOKEN")
        token = PersonalToken(secrets.forge_token)
        api = GitHubApi(url, token, throttle_for(f"{url} {secrets.forge_token}"), ServerClock())
        super().__init__(name, api, token, secrets.webhook_secret)
        self.webhook_fields = {"Events": "Pull requests, Issue comments"}

    def check(self) -> None:
        try:
            self._own_login()
            self._api.call("GET", self._repo)
        except ForgeNotFound as error:
            raise UsageError(f"{error}; is {self._name} its name, and may the token see it?") from error
        except Unauthorised as error:
            raise UsageError(f"{error}; it needs a user's own token, or --github-app") from error
        # A repository's `permissions` are the user's, not the token's. Only a write tests the token, so send
        # invalid writes: GitHub checks the permission first, and then rejects them.
        with self._needed_to("set statuses", "Commit statuses"):
            self._api.call("POST", f"{self._repo}/statuses/{'0' * 40}", {"state": "pending"})
        newest = f"{self._repo}/pulls?state=all&per_page=10"
        numbers = self._api.get(newest, lambda pulls: [int(pull["number"]) for pull in pulls if not pull.get("locked")])
        method, path = ("POST", f"{numbers[0]}/comments") if numbers else ("PATCH", "comments/0")
        with self._needed_to("comment", "Pull requests"), suppress(ForgeNotFound):
            self._api.call(method, f"{self._repo}/issues/{path}", {"body": ""})

    @contextmanager
    def _needed_to(self, doing: str, permission: str) -> Iterator[None]:
        """Turns a denied test write into a UsageError that names the missing permission."""
        try:
            with suppress(RequestRejected):
                yield
        except (ForgeNotFound, Unauthorised) as error:
            raise UsageError(
                f"the token cannot {doing} in {self._name}: its user must be able to write there, and it needs"
                f" '{permission}: write', or the scope 'repo' ({error})"
            ) from error

    def set_status(self, status: Status) -> None:
        body = {"state": status.state, "context": status.name, "target_url": status.link}
        self._api.call(
            "POST", f"{self._repo}/statuses/{status.commit}", body | {"description": one_line(status.description)}
        )


def _repositories_to_read(settings: Registration, name: str) -> list[str]:
    """Returns the code's repository, and the config's if it has the same owner, since git sends it the same token."""
    owner, config = settings.repo.rstrip("/").rpartition("/")[0].lower(), settings.config_repo or ""
    if owner.startswith("http") and config.lower().startswith(f"{owner}/"):
        return list(dict.fromkeys((name, locate(config, settings.forge_api)[1])))
    return [name]


class GitHubAsApp(GitHubRepository):
    """The client that signs in as an App, and answers with check runs."""

    _events = (*GitHubRepository._events, "merge_group", "check_run", "check_suite")

    def __init__(self, settings: Registration, secrets: Secrets, throttle_for: Throttles) -> None:
        url, name = locate(settings.repo, settings.forge_api)
        if not (settings.github_app and secrets.github_app_key):
            raise UsageError("a GitHub App needs its private key: use --github-app-key, or PHONERACK_GITHUB_APP_KEY")
        names = _repositories_to_read(settings, name)
        self._app = AppLogin(url, settings.github_app, secrets.github_app_key, names, throttle_for)
        super().__init__(name, self._app.api, self._app, secrets.webhook_secret)
        self.webhook_fields = {
            "Events": "Pull request, Issue comment, Merge group",
            "Where": "In the App's settings, once for all of its projects",
        }

    def check(self) -> None:
        try:
            self._app.renew()
        except Unauthorised as error:
            raise UsageError(str(error)) from error

    def _own_login(self) -> str:
        return self._app.identity.login

    def _read_event(self, event: str, told: Json, delivery: str) -> Delivery | None:
        if not self._app.is_about(told["repository"]):  # an App has one webhook for all of its repositories
            return None
        if event == "merge_group":
            return Delivery(queue_changed=True)
        if event in ("check_run", "check_suite"):
            return Delivery(rerun=press) if (press := read_press(event, told, delivery)) else None
        return super()._read_event(event, told, delivery)

    def set_status(self, status: Status) -> None:
        put_check_run(self._api, self._repo, self._app.identity.id, status)
