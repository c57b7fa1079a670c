"""Encrypts projects' secrets, with a key that is kept outside the database."""

import base64
import hashlib
import secrets
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING

from orchestrator.config.settings import Settings
from workers.common.blobs import write_atomically
from workers.common.errors import LabError

if TYPE_CHECKING:
    from cryptography.fernet import Fernet

Values = Mapping[str, str | None]


class KeyLost(LabError):
    """The key that encrypted a project's secrets is missing or has been replaced."""


class Vault:
    """Encrypts and decrypts secrets with Fernet.

    The key comes from the settings, or else from `secrets.key` in the home folder, which is created on first use.
    """

    def __init__(self, settings: Settings) -> None:
        self._given = settings.secrets_key
        self._file = settings.home / "secrets.key"

    def _key(self) -> str | None:
        with suppress(FileNotFoundError):
            return self._given or self._file.read_text(errors="replace").strip() or None
        return None

    def encrypt(self, values: Values) -> dict[str, str | None]:
        """Encrypt the values. Call this in a write transaction, so that two keys are never created at once."""
        if not any(values.values()):
            return dict(values)
        if not (key := self._key()):
            write_atomically(self._file, f"{(key := secrets.token_hex(32))}\n", private=True)
        return {name: value and _cipher(key).encrypt(value.encode()).decode() for name, value in values.items()}

    def decrypt(self, project: str, values: Values) -> dict[str, str | None]:
        if not any(values.values()):
            return dict(values)
        from cryptography.fernet import InvalidToken

        if key := self._key():
            with suppress(InvalidToken):
                return {name: value and _cipher(key).decrypt(value).decode() for name, value in values.items()}
        place = "PHONERACK_SECRETS_KEY" if self._given else self._file
        raise KeyLost(
            f"the secrets of {project} cannot be decrypted: {place} {'has another key' if key else 'is missing'};"
            f" put the old key back, or give the secrets again with `phonerack project add {project} ... --replace`"
        )


def _cipher(key: str) -> "Fernet":
    from cryptography.fernet import Fernet  # most commands never need it

    return Fernet(base64.urlsafe_b64encode(hashlib.sha256(key.encode()).digest()))
