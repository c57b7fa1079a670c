"""Signs in as a GitHub App. Its key signs a JWT, for which GitHub gives a token that lasts an hour.

A token is renewed 15 min early, or when GitHub refuses it. It has only the four permissions that are needed, and only
on the project's repository and on a `--config-repo` of the same owner. No worker gets the key or a token.
"""

import threading
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from typing import Any

from orchestrator.forges.github.rest_api import GitHubApi, PersonalToken, ServerClock
from orchestrator.forges.http import RequestRejected, Throttles
from orchestrator.forges.interface import ForgeNotFound, Unauthorised
from orchestrator.store.tables import Json
from workers.common.errors import UsageError

_NEEDED = {"checks": "write", "pull_requests": "write", "contents": "read", "metadata": "read"}
# GitHub refuses a JWT from the future, and one that lasts over ten minutes.
_BACKDATED, _JWT_LASTS = timedelta(minutes=1), timedelta(minutes=8)
# A fetch keeps the token that it started with, so one must have this long to live.
_RENEW_EARLY = timedelta(minutes=15)


@dataclass(frozen=True)
class AppIdentity:
    """An App's numeric id, and the name under which it comments."""

    id: int
    login: str


class _Jwt:
    """The credentials of the App itself, with which it can only ask for its installations and their tokens."""

    def __init__(self, app: str, pem: str, clock: ServerClock) -> None:
        self._app = app
        self._pem = pem
        self._clock = clock

    @cached_property
    def _key(self) -> Any:
        from jwt import InvalidKeyError  # most farms never need PyJWT
        from jwt.algorithms import RSAAlgorithm

        try:
            key = RSAAlgorithm(RSAAlgorithm.SHA256).prepare_key(self._pem)
        except (InvalidKeyError, TypeError):  # TypeError: it has a passphrase
            key = None
        if not hasattr(key, "sign"):
            raise UsageError("the App's key is not a whole RSA private key; give the .pem file as GitHub made it")
        return key

    def token(self) -> str:
        import jwt

        moment = self._clock.now()
        return jwt.encode(
            {"iss": self._app, "iat": moment - _BACKDATED, "exp": moment + _JWT_LASTS}, self._key, "RS256"
        )

    def discard(self, token: str) -> bool:
        return True  # the refusal has told us GitHub's time


class AppLogin:
    """The credentials of an App's installation, limited to `repositories` and to the permissions that we use.

    Threads share it. It makes no call until a token is needed.
    """

    def __init__(self, url: str, app: str, key: str, repositories: Sequence[str], throttle_for: Throttles) -> None:
        self._url = url
        self._app = app
        self._names = repositories
        self._clock = ServerClock()
        # GitHub limits each installation, whatever its token, and an installation belongs to one owner.
        self._gate = throttle_for(f"{url} app {app} {repositories[0].partition('/')[0].lower()}")
        self._as_app = GitHubApi(url, _Jwt(app, key, self._clock), throttle_for(f"{url} app {app}"), self._clock)
        self._lock = threading.RLock()
        self._held: tuple[str, datetime] | None = None
        self._ids: list[int] = []
        self.api = GitHubApi(url, self, self._gate, self._clock)

    @cached_property
    def identity(self) -> AppIdentity:
        try:
            return self._as_app.get("app", lambda app: AppIdentity(int(app["id"]), f"{app['slug']}[bot]"))
        except (ForgeNotFound, Unauthorised) as error:
            raise Unauthorised(
                f"GitHub does not take this key for App {self._app}; check the id, and that the App's settings still"
                f" list the key ({error})"
            ) from error

    def is_about(self, repository: Json) -> bool:
        """Whether an event's `repository` is the project's. Its id, once known, outlasts a change of name."""
        if self._ids:
            return bool(repository["id"] == self._ids[0])
        return bool(repository["full_name"].lower() == self._names[0].lower())

    def token(self) -> str:
        with self._lock:
            if not self._held or self._held[1] - self._clock.now() < _RENEW_EARLY:
                return self.renew()
            return self._held[0]

    def discard(self, token: str) -> bool:
        with self._lock:
            if self._held and self._held[0] == token:
                self._held = None
        return True

    def renew(self) -> str:
        """Gets a new token. Raises Unauthorised, with the cause, if the key or the installation does not allow it."""
        with self._lock:
            self._held = self._narrow_token()
            return self._held[0]

    def _narrow_token(self) -> tuple[str, datetime]:
        # Look the installation up each time, since installing the App again gives it a new id.
        installation, *_ = [self._installation_on(name) for name in self._names]
        try:
            if not self._ids:  # a token cannot be limited to a repository by a former name
                token, _ = self._new_token(installation, {"permissions": {"metadata": "read"}})
                reader = GitHubApi(self._url, PersonalToken(token), self._gate, self._clock)
                self._ids = [reader.get(f"repos/{name}", lambda found: int(found["id"])) for name in self._names]
            return self._new_token(installation, {"repository_ids": self._ids, "permissions": _NEEDED})
        except (ForgeNotFound, RequestRejected) as error:  # these would drop the post that needed the token
            self._ids = []
            raise Unauthorised(f"App {self._app} got no token for {self._names[0]}: {error}") from error

    def _new_token(self, installation: int, limits: Json) -> tuple[str, datetime]:
        answer = self._as_app.call("POST", f"app/installations/{installation}/access_tokens", limits)
        return self._as_app.read(answer, lambda new: (str(new["token"]), datetime.fromisoformat(new["expires_at"])))

    def _installation_on(self, name: str) -> int:
        """Returns the id of the App's installation on a repository. Raises Unauthorised if it cannot be used."""
        app = self.identity.login.removesuffix("[bot]")
        try:
            number, granted = self._as_app.get(
                f"repos/{name}/installation", lambda found: (int(found["id"]), dict(found["permissions"]))
            )
        except ForgeNotFound as error:
            raise Unauthorised(f"the App {app} is not installed on {name}, or there is no such repository") from error
        lacking = [
            f"'{permission.replace('_', ' ').capitalize()}: {level}'"
            for permission, level in _NEEDED.items()
            if granted.get(permission) not in (level, "write")
        ]
        if lacking:
            raise Unauthorised(
                f"the App {app} lacks {' and '.join(lacking)} on {name}; add that in the App's settings, and then"
                " accept the change in the installation's"
            )
        return number
