"""Machine settings, which come from the environment or the settings file, and never from phonerack.yml."""

import os
import re
from collections.abc import Collection
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any, Self
from urllib.parse import urlsplit

import platformdirs
from pydantic import AfterValidator, BeforeValidator, ValidationError, ValidationInfo, field_validator
from pydantic.dataclasses import dataclass

from orchestrator.config.home import open_home, own_scratch
from workers.common.addresses import is_loopback
from workers.common.errors import UsageError
from workers.common.secret_masking import without_login

USUAL_RATE_LIMIT = 100
_SHORTEST_SECRET = 24
PRIVATE_NETWORK = "or set PHONERACK_PRIVATE_NETWORK=1 if no stranger can listen on the way, as in a VPN"


def configured_adb_port() -> int:
    """Returns the adb server's port from ANDROID_ADB_SERVER_PORT, or the default.

    Call this before adbutils is imported: it reads the variable too, and crashes on a bad value.
    """
    text = os.environ.get("ANDROID_ADB_SERVER_PORT")
    if not text:
        os.environ.pop("ANDROID_ADB_SERVER_PORT", None)
        return 5037
    if not text.isdecimal() or not 0 < int(text[:9]) < 65536:
        raise UsageError(f"ANDROID_ADB_SERVER_PORT must be a port number, not '{text}'")
    return int(text)


def setting(name: str) -> str | None:
    """Returns PHONERACK_<name>, or None if empty. Strips it, since a file saved on Windows adds a carriage return."""
    return os.environ.get(f"PHONERACK_{name}", "").strip() or None


def _token(text: str) -> str:
    if not re.fullmatch(r"[!-~]+", text):
        raise ValueError("has a space or a character that no token has")
    return text


def _secret(text: str) -> str:
    """Validates a secret that the user chose, which must be long enough."""
    if len(_token(text)) < _SHORTEST_SECRET:
        raise ValueError(f"needs at least {_SHORTEST_SECRET} random characters; try `openssl rand -hex 24`")
    return text


def home_folder() -> Path:
    # Path.expanduser raises for an unknown user.
    return Path(os.path.expanduser(setting("HOME") or platformdirs.user_data_dir("phonerack")))  # noqa: PTH111


def _has_host(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return bool(parts.hostname) and parts.port != 0 and not re.search(r"\s", url)
    except ValueError:
        return False


def is_web_address(url: str) -> bool:
    return url.lower().startswith(("http://", "https://")) and _has_host(url)


def crosses_in_clear(url: str) -> bool:
    """Whether the URL would send unencrypted traffic to another host."""
    parts = urlsplit(url)
    return parts.scheme in ("http", "redis") and not is_loopback(parts.hostname or "")


def _farm_url(url: str) -> str:
    if not is_web_address(url) or url.rstrip("/").endswith("/api/v1"):
        raise ValueError("must be like https://farm.example.org or http://127.0.0.1:8470")
    return url.rstrip("/")


def _broker_url(url: str) -> str:
    if not url.startswith(("redis://", "rediss://", "redis+socket://")):
        raise ValueError("must start with redis://, rediss:// or redis+socket://")
    if not url.startswith("redis+socket") and not _has_host(url):
        raise ValueError("has no host, or a bad port; percent-encode a password's symbols")
    return url


def _smtp_url(url: str) -> str:
    if not (url.startswith(("smtp://", "smtps://")) and _has_host(url)):
        raise ValueError("must be like smtp://USER:PASSWORD@HOST:587 or smtps://HOST")
    return url


def _gigabytes(given: str | float) -> float:
    if not isinstance(given, str):
        return given
    if not (found := re.fullmatch(r"([0-9]{0,9}\.?[0-9]{1,9}) ?(GB?)?", given, re.IGNORECASE)) or not float(found[1]):
        raise ValueError("must be a number of gigabytes above 0, such as 20 or 0.5")
    return float(found[1])


_FarmUrl = Annotated[str, AfterValidator(_farm_url)] | None
_Token = Annotated[str, AfterValidator(_token)] | None
_Secret = Annotated[str, AfterValidator(_secret)] | None


class WrongSettings(UsageError):
    """Raised for invalid settings. `problems` maps each invalid field's name to a message."""

    def __init__(self, problems: dict[str, str]) -> None:
        super().__init__(next(iter(problems.values())))
        self.problems = problems


@dataclass(frozen=True, repr=False)
class Settings:
    """This machine's settings. Each field comes from a variable, such as `broker_url` from PHONERACK_BROKER_URL."""

    home: Path
    private_network: bool = False
    database_url: str | None = None
    broker_url: Annotated[str, AfterValidator(_broker_url)] | None = None
    token: _Token = None
    url: _FarmUrl = None
    public_url: _FarmUrl = None
    smtp_url: Annotated[str, AfterValidator(_smtp_url)] | None = None
    mail_from: str | None = None
    secrets_key: _Secret = None
    admin_token: _Secret = None
    worker_token: _Secret = None
    github_token: _Token = None
    github_app_key: str | None = None
    gitea_token: _Token = None
    gitlab_token: _Token = None
    webhook_secret: _Token = None
    digest_url: str | None = None
    max_gb: Annotated[float, BeforeValidator(_gigabytes)] | None = None

    @field_validator("url", "broker_url")
    @classmethod
    def _sends_no_secret_in_clear(cls, url: str | None, info: ValidationInfo) -> str | None:
        if url and crosses_in_clear(url) and not info.data.get("private_network"):
            parts = urlsplit(url)
            if info.field_name == "url" and info.data.get("token"):
                raise ValueError(
                    f"would send the token to {parts.hostname} unencrypted; use https://, {PRIVATE_NETWORK}"
                )
            if info.field_name == "broker_url" and (parts.password or "password=" in parts.query):
                raise ValueError(
                    f"would send its password to {parts.hostname} unencrypted; use rediss://, {PRIVATE_NETWORK}"
                )
        return url

    @classmethod
    def from_environment(cls, home: Path | None = None, ignoring: Collection[str] = ()) -> Self:
        """Reads the settings, except the fields in `ignoring`, and prepares the home folder."""
        given: dict[str, Any] = {one.name: setting(one.name.upper()) for one in fields(cls) if one.name not in ignoring}
        open_home(home := home or home_folder())
        given["home"] = home.resolve()
        try:
            return cls(**{name: value for name, value in given.items() if value})
        except ValidationError as invalid:
            # Only the boolean `private_network` can fail without a message from one of our validators.
            wrong = {str(one["loc"][0]): one.get("ctx", {}).get("error", "must be 1 or 0") for one in invalid.errors()}
            raise WrongSettings({name: f"PHONERACK_{name.upper()} {why}" for name, why in wrong.items()}) from None

    def require_broker(self, command: str) -> str:
        if not self.broker_url:
            raise UsageError(
                f"`phonerack {command}` needs Redis: set PHONERACK_BROKER_URL, such as redis://:PASSWORD@HOST"
            )
        return self.broker_url

    @property
    def max_bytes(self) -> int | None:
        return round(self.max_gb * 1e9) if self.max_gb else None

    @property
    def coordinator_lock(self) -> Path:
        return self.home / "coordinator.lock"

    @property
    def blobs(self) -> Path:
        return self.home / "blobs"

    @property
    def reports(self) -> Path:
        """The folder of saved reports. There is one for each farm, because each farm numbers its own runs."""
        return self.home / "reports" / re.sub(r"[^\w.-]+", "-", without_login(self.url or "").split("//")[-1])

    @property
    def mirrors(self) -> Path:
        return self.home / "cache/git"

    @property
    def downloads(self) -> Path:
        return self.home / "cache/downloads"

    @property
    def hash_cache(self) -> Path:
        return self.home / "cache/hashes.json"

    @property
    def logs(self) -> Path:
        return self.home / "logs"

    @property
    def scratch(self) -> Path:
        """This process's scratch folder, which is created on first use and removed when the command ends."""
        return own_scratch(self.home)

    @property
    def virtual(self) -> Path:
        return self.home / "virtual"

    def worker_folder(self, name: str) -> Path:
        return self.home / "workers" / name
