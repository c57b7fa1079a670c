"""Machine settings, which come from the environment or the settings file, and never from phonerack.yml."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self
from urllib.parse import urlsplit

import platformdirs

from orchestrator.config.home import open_home, own_scratch
from workers.addresses import is_loopback
from workers.errors import UsageError

USUAL_RATE_LIMIT = 100
_SHORTEST_SECRET = 24
PRIVATE_NETWORK = "or set PHONERACK_PRIVATE_NETWORK=1 if no stranger can listen on the way, as in a VPN"


def configured_adb_port() -> int:
    """Call this before adbutils is imported: it reads the variable too, and crashes on a bad one."""
    text = os.environ.get("ANDROID_ADB_SERVER_PORT")
    if not text:
        os.environ.pop("ANDROID_ADB_SERVER_PORT", None)
        return 5037
    if not text.isdecimal() or not 0 < int(text[:9]) < 65536:
        raise UsageError(f"ANDROID_ADB_SERVER_PORT must be a port number, not '{text}'")
    return int(text)


def setting(name: str) -> str | None:
    """A file saved on Windows leaves a carriage return at the end of each value."""
    return os.environ.get(f"PHONERACK_{name}", "").strip() or None


def token_setting(name: str) -> str | None:
    token = setting(name)
    if token and not re.fullmatch(r"[!-~]+", token):
        raise UsageError(f"PHONERACK_{name} has a space or a character that no token has")
    return token


def secret_setting(name: str) -> str | None:
    """One that its owner chose."""
    secret = token_setting(name)
    if secret and len(secret) < _SHORTEST_SECRET:
        raise UsageError(
            f"PHONERACK_{name} needs at least {_SHORTEST_SECRET} random characters; try `openssl rand -hex 24`"
        )
    return secret


def _switch(name: str) -> bool:
    word = (setting(name) or "0").lower()
    if word not in ("1", "true", "yes", "on", "0", "false", "no", "off"):
        raise UsageError(f"PHONERACK_{name} must be 1 or 0")
    return word in ("1", "true", "yes", "on")


def home_folder() -> Path:
    # Path's own raises for an unknown user.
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
    parts = urlsplit(url)
    return parts.scheme in ("http", "redis") and not is_loopback(parts.hostname or "")


def _coordinator_url(name: str) -> str | None:
    url = setting(name)
    if url and not is_web_address(url):
        raise UsageError(f"PHONERACK_{name} must be like https://farm.example.org or http://127.0.0.1:8470")
    return url and url.rstrip("/").removesuffix("/api/v1")


@dataclass(frozen=True)
class Settings:
    home: Path
    database_url: str | None = None
    broker_url: str | None = None
    url: str | None = None
    token: str | None = None
    public_url: str | None = None
    smtp_url: str | None = None
    mail_from: str | None = None
    secrets_key: str | None = field(default=None, repr=False)
    private_network: bool = False

    @classmethod
    def from_environment(cls) -> Self:
        open_home(home := home_folder())
        database_url, broker_url, smtp_url = (setting(name) for name in ("DATABASE_URL", "BROKER_URL", "SMTP_URL"))
        if broker_url and not broker_url.startswith(("redis://", "rediss://", "redis+socket://")):
            raise UsageError("PHONERACK_BROKER_URL must start with redis://, rediss:// or redis+socket://")
        if broker_url and not broker_url.startswith("redis+socket") and not _has_host(broker_url):
            raise UsageError("PHONERACK_BROKER_URL has no host, or a bad port; percent-encode a password's symbols")
        if smtp_url and not (smtp_url.startswith(("smtp://", "smtps://")) and _has_host(smtp_url)):
            raise UsageError("PHONERACK_SMTP_URL must be like smtp://USER:PASSWORD@HOST:587 or smtps://HOST")
        settings = cls(
            home.resolve(),
            database_url,
            broker_url,
            _coordinator_url("URL"),
            token_setting("TOKEN"),
            _coordinator_url("PUBLIC_URL"),
            smtp_url,
            setting("MAIL_FROM"),
            secret_setting("SECRETS_KEY"),
            _switch("PRIVATE_NETWORK"),
        )
        if not settings.private_network:
            settings._refuse_secrets_in_clear()
        return settings

    def _refuse_secrets_in_clear(self) -> None:
        if self.url and self.token and crosses_in_clear(self.url):
            raise UsageError(
                f"PHONERACK_URL would send the token to {urlsplit(self.url).hostname} unencrypted;"
                f" use https://, {PRIVATE_NETWORK}"
            )
        broker = urlsplit(self.broker_url or "")
        if (broker.password or "password=" in broker.query) and crosses_in_clear(broker.geturl()):
            raise UsageError(
                f"PHONERACK_BROKER_URL would send its password to {broker.hostname} unencrypted;"
                f" use rediss://, {PRIVATE_NETWORK}"
            )

    def require_broker(self, command: str) -> str:
        if not self.broker_url:
            raise UsageError(
                f"`phonerack {command}` needs Redis: set PHONERACK_BROKER_URL, such as redis://:PASSWORD@HOST"
            )
        return self.broker_url

    @property
    def blobs(self) -> Path:
        return self.home / "blobs"

    @property
    def reports(self) -> Path:
        """Each farm numbers its own runs."""
        return self.home / "reports" / re.sub(r"[^\w.-]+", "-", (self.url or "").rpartition("@")[2].split("//")[-1])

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
        """This process's own. It exists, and is removed when the command ends."""
        return own_scratch(self.home)

    @property
    def virtual(self) -> Path:
        return self.home / "virtual"

    def worker_folder(self, name: str) -> Path:
        return self.home / "workers" / name
