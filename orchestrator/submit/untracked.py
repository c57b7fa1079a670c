"""Recognises untracked files that a run must not include by default: secrets, our own output and by-products."""

import os
import re
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path

from orchestrator.config.settings import Settings

_SECRETS = (
    *(".env", ".env.*", "*.env", ".envrc", ".netrc", ".npmrc", ".pypirc", ".pgpass", ".git-credentials"),
    *(".ssh", ".aws", ".gnupg", ".docker", ".kube", ".secrets", "id_rsa", "id_ecdsa", "id_ed25519", "adbkey"),
    *("*.p12", "*.pfx", "*.jks", "*.keystore", "keystore.properties", "*.token", "token", "hf_token", ".hf_token"),
    *(
        f"{stem}{suffix}"
        for stem in ("secrets", "credentials")
        for suffix in ("", ".json", ".yml", ".yaml", ".toml", ".ini", ".properties", ".txt")
    ),
)
_PRIVATE_KEY = re.compile(rb"-----BEGIN [A-Z ]*PRIVATE KEY")
_MAY_HOLD_A_KEY = ("", ".pem", ".key", ".json")
# How each form of report starts.
_REPORT = re.compile(
    rb"\*\*[^\n]*\.\*\*  \n[^\n]*; "
    rb'|<!doctype html>.*href="data:,">\s*<title>[^\n]*run \d'
    rb'|<\?xml [^\n]*\n<testsuites [^\n]*\s*<testsuite name="phonerack"'
    rb'|\{\s*"id": ?\d+,\s*"project":[^\n]*\s*"trigger":'
    rb"|(\xef\xbb\xbf)?date,commit,phone,case,metric,value,project,suite,build,params,better,virtual,run,",
    re.S,
)
_REPORT_SUFFIXES = ("", ".md", ".html", ".htm", ".xml", ".json", ".csv", ".txt")
_GENERATED = ("__pycache__", "node_modules", ".gradle", ".cxx", ".idea", ".vscode", ".DS_Store", "*.log", "*.swp", "*~")
_IN_GENERATED_FOLDERS = ("CMakeCache.txt", "CACHEDIR.TAG", "pyvenv.cfg")


def _start(path: Path) -> bytes:
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return file.read(8192)
    return b""


def _is_called(path: Path, patterns: tuple[str, ...]) -> bool:
    return any(fnmatchcase(path.name, pattern) for pattern in patterns)


def is_secret(path: Path) -> bool:
    return _is_called(path, _SECRETS) or (path.suffix in _MAY_HOLD_A_KEY and bool(_PRIVATE_KEY.search(_start(path))))


def is_ours(path: Path, settings: Settings) -> bool:
    """Whether Phonerack wrote it: a home or a part of one, a report, or the file that takes this command's output."""
    if path.is_dir():
        parts = settings.blobs, settings.logs, settings.scratch, settings.virtual, settings.hash_cache.parent
        return path in (settings.home, *parts, settings.reports) or os.path.lexists(path / "phonerack.db")
    if _is_called(path, ("phonerack.db*", ".phonerack.schema.json")):
        return True
    with suppress(OSError):
        if any(os.path.samestat(path.stat(), os.fstat(stream)) for stream in (1, 2)):
            return True
    return path.suffix in _REPORT_SUFFIXES and bool(_REPORT.match(_start(path)))


def is_generated(path: Path) -> bool:
    """Whether it is a tool's by-product. A build folder's cache would also break a build in a fresh checkout."""
    return _is_called(path, _GENERATED) or any(os.path.lexists(path / name) for name in _IN_GENERATED_FOLDERS)
