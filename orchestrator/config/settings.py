"""Machine settings, which come from the environment and never from phonerack.yml."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import platformdirs

from workers.errors import UsageError


def configured_adb_port() -> int:
    """Call this before adbutils is imported: it reads the variable too, and crashes on a bad one."""
    text = os.environ.get("ANDROID_ADB_SERVER_PORT")
    if not text:
        os.environ.pop("ANDROID_ADB_SERVER_PORT", None)
        return 5037
    if not text.isdecimal() or not 0 < int(text[:9]) < 65536:
        raise UsageError(f"ANDROID_ADB_SERVER_PORT must be a port number, not '{text}'")
    return int(text)


@dataclass(frozen=True)
class Settings:
    home: Path
    database_url: str | None = None
    broker_url: str | None = None

    @classmethod
    def from_environment(cls) -> Self:
        home = Path(os.environ.get("PHONERACK_HOME") or platformdirs.user_data_dir("phonerack")).expanduser()
        try:
            home.mkdir(parents=True, exist_ok=True, mode=0o700)
        except OSError as error:
            raise UsageError(f"PHONERACK_HOME: cannot use {home} as a folder: {error.strerror}") from error
        if not os.access(home, os.W_OK):
            raise UsageError(f"PHONERACK_HOME: cannot write to {home}")
        database_url, broker_url = (os.environ.get(f"PHONERACK_{name}_URL") or None for name in ("DATABASE", "BROKER"))
        if broker_url and not broker_url.startswith(("redis://", "rediss://", "redis+socket://")):
            raise UsageError("PHONERACK_BROKER_URL must start with redis://, rediss:// or redis+socket://")
        return cls(home.resolve(), database_url, broker_url)

    @property
    def blobs(self) -> Path:
        return self.home / "blobs"

    @property
    def reports(self) -> Path:
        return self.home / "reports"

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
        return self.home / "scratch"

    @property
    def virtual(self) -> Path:
        return self.home / "virtual"
