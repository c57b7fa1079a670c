"""Masks secrets in any text, before it is stored or sent."""

import hashlib
import json
import re
import shlex
from base64 import b64encode
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any
from urllib.parse import quote

HIDDEN = "[redacted]"
_SHORTEST, _SHORTEST_PASSED, _SHORTEST_OF_ANY_NAME, _LONGEST_NUMBER = 4, 6, 12, 7
_SECRET_NAME = re.compile(
    r"(?:key|token|secret|passw(?:or)?d|passphrase|credentials?|cookie|signature|authorization"
    r"|(?<![a-z])(?:secrets|pass|pat|auth|creds?|dsn|licen[cs]e|webhook)|_pwd)(?![a-z])",
    re.I,
)
_PLAIN = re.compile(rf"true|false|none|null|auto|[\d.,-]{{1,{_LONGEST_NUMBER}}}", re.I)
_PATHS = re.compile(r"(?:[/~.$][\w./+${}-]*[:;]?)+")
_WORD = re.compile(rf"[\w+=/-]{{{_SHORTEST_OF_ANY_NAME}}}")

# In a text a password may hold any symbol but a slash, so the last @ before the path ends it.
_LOGIN = r"://(?P<login>[^\s/]{1,2000})@"
_VALUE = r"[^\s\"'`&;,<>\\\[]"
_KEYWORD = r"(?:api[_-]?key|access[_-]key|(?:access|auth|api|hf|private)[_-]token|secret|passw(?:or)?d)"
# The one group of each is the secret. Each starts with a literal where it can, which makes a long log fast.
_SHAPES = [
    re.compile(shape, re.ASCII)
    for shape in (
        _LOGIN,
        rf"[?&](?i:[\w.-]{{0,30}}(?:sig|signature|token|key|secret|password|credential|auth|jwt)|code)=({_VALUE}+)",
        r"\b((?:hf_|gh[pousr]_|npm_|[sr]k_live_)[A-Za-z0-9]{16,}|(?:AKIA|ASIA)[A-Z0-9]{12,}"
        r"|(?:github_pat_|glpat-|xox[abprs]-|sk-|pypi-AgE|AIza|ya29\.)[\w-]{20,}|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*)",
        r"hooks\.slack\.com/services/([\w/]+)",
        r"PRIVATE KEY-----(?:\s|\\n)+((?:[A-Za-z0-9+/=]{8,}(?:\s|\\n)+)+)",
        rf"(?i:authorization)[\"']?: ?[\"']?(?:[A-Za-z]{{1,10}} )?({_VALUE}{{8,}})",
        r"Bearer ([\w.~+/=-]{16,})",
        rf"(?:_TOKEN|_KEY|SECRET|PASSWORD|PASSWD)=[\"']?(?![$/~]|[\d.]+\b)({_VALUE}{{6,}})",
        rf"(?i:{_KEYWORD})(?:=|\": ?(?=\")|: (?=\S*\d))[\"']?(?![$/~]|[\d.]+\b)({_VALUE}{{6,}})",
        rf"--(?:token|[\w-]{{0,20}}{_KEYWORD})[ =][\"']?(?![$/~-]|[\d.]+\b)({_VALUE}{{6,}})",
    )
]


def has_secret_name(name: str) -> bool:
    return bool(_SECRET_NAME.search(name))


def is_secret(name: str, value: str) -> bool:
    """Whether a variable's value is to be masked wherever it shows. `1`, `HTP0` or a path could be anything's."""
    if len(value) < _SHORTEST or _PLAIN.fullmatch(value):
        return False
    return has_secret_name(name) or bool(_WORD.search(value) and not _PATHS.fullmatch(value))


def without_login(url: str) -> str:
    return re.sub(_LOGIN, "://", url)


def _spellings(value: str) -> set[str]:
    """As shells, URLs, JSON and HTTP write it, and each line by itself."""
    lines = [line for line in map(str.strip, value.splitlines()) if len(line) >= _SHORTEST_OF_ANY_NAME]
    raw = value.encode(errors="surrogateescape")
    quoted = [shlex.quote(value)[1:-1], value.replace("'", r"'\''")] if "'" in value else []
    encoded = [quote(raw, safe=""), json.dumps(value)[1:-1], repr(value)[1:-1], b64encode(raw).decode().rstrip("=")]
    return {value, value.strip(), *lines, *quoted, *encoded} - {""}


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()[:4]


class Redactor:
    """Masks the secrets among `variables`, given as names and values, and whatever has the shape of one.

    Variables that were `passed` from a host are masked whatever their names, unless they are short.
    """

    def __init__(self, variables: Iterable[tuple[str, str]] = (), passed: Iterable[tuple[str, str]] = ()) -> None:
        secrets = [(name, value) for name, value in variables if is_secret(name, value)]
        secrets += [
            (name, value)
            for name, value in passed
            if is_secret(name, value) or (len(value) >= _SHORTEST_PASSED and not _PLAIN.fullmatch(value))
        ]
        self._masks = {form: f"[redacted {name}]" for name, value in secrets for form in _spellings(value)}
        longest_first = sorted(self._masks, key=len, reverse=True)
        # A mask is matched too, so that masking twice changes nothing.
        self._known = re.compile("|".join([r"\[redacted[ \w]*\]", *map(re.escape, longest_first)]))

    @classmethod
    def of_options(cls, options: Iterable[Mapping[str, Any]]) -> "Redactor":
        """For cells with these options."""
        return cls({(name, str(value)) for own in options for name, value in (own.get("env") or {}).items()})

    def text(self, text: str) -> str:
        return self._mask(text, distinct=False)

    def output(self, text: str) -> str:
        """For text that will be compared: what differed still differs."""
        return self._mask(text, distinct=True)

    def _mask(self, text: str, distinct: bool) -> str:
        def hide(match: re.Match[str]) -> str:
            if match[1].startswith("[redacted"):
                return match[0]
            mask = f"[redacted {_digest(match[1])}]" if distinct else HIDDEN
            return text[match.start() : match.start(1)] + mask + text[match.end(1) : match.end()]

        if self._masks:
            text = self._known.sub(lambda match: self._masks.get(match[0], match[0]), text)
            *cut, last = text.split("…")
            text = "…".join([*map(self._without_a_start, cut), last])
        for shape in _SHAPES:
            text = shape.sub(hide, text)
        return text

    def _without_a_start(self, text: str) -> str:
        """A message that shortens what it quotes can end in the start of a secret."""
        for form, mask in self._masks.items():
            at = text.find(form[: _SHORTEST + 2], max(0, len(text) - len(form)))
            if at >= 0 and form.startswith(text[at:]):
                return text[:at] + mask
        return text


_BY_SHAPE = Redactor()
mask = _BY_SHAPE.text


@lru_cache(maxsize=4096)
def slow_digest(name: str, value: str) -> str:
    """Tells a variable's values apart, and is costly to guess a secret from."""
    rounds = 50_000 if is_secret(name, value) else 1
    return hashlib.pbkdf2_hmac("sha256", value.encode(errors="surrogateescape"), name.encode(), rounds).hex()


@lru_cache(maxsize=4096)
def _shown_text(text: str) -> str:
    return _BY_SHAPE.output(text)


def _shown(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _shown(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_shown, value))
    return _shown_text(value) if isinstance(value, str) else value


def shown_params(params: dict[str, Any]) -> dict[str, Any]:
    """A case's parameters without secrets. Each value of `env` becomes a short hash, so that cases stay apart."""

    def hashed(name: str, value: str) -> str:
        return value if re.fullmatch(r"#[0-9a-f]{6}", value) else f"#{slow_digest(name, value)[:6]}"

    if isinstance(env := params.get("env"), dict):
        params = params | {"env": {name: hashed(name, str(value)) for name, value in env.items()}}
    return {key: _shown(value) for key, value in params.items()}
