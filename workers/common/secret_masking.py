"""Masks secrets in any text, before it is stored or sent."""

import hashlib
import json
import re
import shlex
from base64 import b64encode
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any
from urllib.parse import quote

HIDDEN = "[redacted]"
_MASK = r"\[redacted[ \w-]*\]"
_SHORTEST, _SHORTEST_PASSED, _SHORTEST_OF_ANY_NAME, _SHORTEST_BASE64, _LONGEST_NUMBER = 4, 6, 12, 8, 7
_SECRET_NAME = re.compile(
    r"(?:key|token|secret|passw(?:or)?d|passphrase|credentials?|cookie|signature|authorization"
    r"|(?<![a-z])(?:secrets|(?:store|key)?pass|pw|pat|auth|creds?|dsn|licen[cs]e|webhook)|_pwd)(?![a-z])",
    re.I,
)
# Under these names even a number is a secret. Under `token` or `key` it may be just a count.
_PASSWORD_NAME = re.compile(r"secret|passw|passphrase|(?<![a-z])(?:(?:store|key)?pass|pw|pin)(?![a-z])|_pwd", re.I)
# Letters with digits or symbols, in one word that is not a list or a `name=value` pair.
_LIKE_A_PASSWORD = re.compile(r"(?=.*[A-Za-z])(?=.*[\d!#%&*?@^])[^\s,=]{8,}")
_PLAIN = re.compile(rf"true|false|none|null|auto|[\d.,-]{{1,{_LONGEST_NUMBER}}}", re.I)
_PATHS = re.compile(r"[/~.$][\w./+${}:;~-]*")
_WORD = re.compile(rf"[\w+=/-]{{{_SHORTEST_OF_ANY_NAME}}}")

# In a text a password may hold any symbol but a slash, so the last @ before the path ends it.
_LOGIN = r"://(?P<login>[^\s/]{1,2000})@"
_VALUE = r"[^\s\"'`&;,<>\\\[]"
_KEYWORD = r"(?:api[_-]?key|access[_-]key|(?:access|auth|api|hf|private)[_-]token|secret|passw(?:or)?d)"
# Each pattern's only group is the secret. Patterns start with a literal where possible, for speed on long logs.
_SHAPES = [
    re.compile(shape, re.ASCII)
    for shape in (
        _LOGIN,
        rf"[?&](?i:[\w.-]{{0,30}}(?:sig|signature|token|key|secret|password|credential|auth|jwt)|code)=({_VALUE}+)",
        r"\b((?:hf_|gh[pousr]_|npm_|[sr]k_live_)[A-Za-z0-9]{16,}|(?:AKIA|ASIA)[A-Z0-9]{12,}"
        r"|(?:github_pat_|gl(?:pat|cbt|dt|oas|ptt|rt)-|xox[abprs]-|sk-|pypi-AgE|AIza|ya29\.)[\w-]{20,}"
        r"|(?<!-)eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*)",
        r"hooks\.slack\.com/services/([\w/]+)",
        r"PRIVATE KEY-----(?:\s|\\n)+((?:[A-Za-z0-9+/=]{8,}(?:\s|\\n)+)+)",
        rf"(?i:authorization)[\"']?: ?[\"']?(?:[A-Za-z]{{1,10}} )?({_VALUE}{{8,}})",
        rf"(?i:x-[\w-]{{0,20}}(?:key|token)|private-token): ?({_VALUE}{{8,}})",
        r" (?:-u|--user)[ =][\"']?[^\s:]{1,100}:(?![$\d/])([^\s\"']{4,})",
        r"Bearer ([\w.~+/=-]{16,})",
        rf"(?:_TOKEN|_KEY|SECRET|PASSWORD|PASSWD)=\\?[\"']?(?![$/~]|[\d.]+\b)({_VALUE}{{6,}})",
        rf"(?i:{_KEYWORD})(?:=|\": ?(?=\")|: (?=\S{{0,99}}\d))[\"']?(?![$/~]|[\d.]+\b)({_VALUE}{{6,}})",
        rf"--(?:token|[\w-]{{0,20}}{_KEYWORD})[ =][\"']?(?![$/~-]|[\d.]+\b)({_VALUE}{{6,}})",
    )
]


def has_secret_name(name: str) -> bool:
    return bool(_SECRET_NAME.search(name))


def is_secret(name: str, value: str) -> bool:
    """Whether a variable's value must be masked wherever it appears.

    Values such as `1`, `HTP0` or a path are too common to be treated as secrets by their look alone.
    """
    if len(value) < _SHORTEST or _PLAIN.fullmatch(value):
        return len(value) >= _SHORTEST and value.isdecimal() and bool(_PASSWORD_NAME.search(name))
    could_be_one = _WORD.search(value) or _LIKE_A_PASSWORD.fullmatch(value)
    return has_secret_name(name) or bool(could_be_one and not _PATHS.fullmatch(value))


def without_login(url: str) -> str:
    return re.sub(_LOGIN, "://", url)


def passwords_in(text: str) -> list[str]:
    """The password of each URL in the text."""
    return re.findall(r"://[^:/@]*:([^/]+)@", text)


def _spellings(value: str) -> set[str]:
    """Returns the forms a secret can take in output: shell-quoted, URL-encoded, JSON, base64 and single lines."""
    lines = [line for line in map(str.strip, value.splitlines()) if len(line) >= _SHORTEST_OF_ANY_NAME]
    raw = value.encode(errors="surrogateescape")
    quoted = [shlex.quote(value)[1:-1], value.replace("'", r"'\''")] if "'" in value else []
    encoded = [quote(raw, safe=""), json.dumps(value)[1:-1], repr(value)[1:-1], b64encode(raw).decode().rstrip("=")]
    # Within a longer text, as in HTTP's `user:password`, its base64 starts at any of three bytes.
    inner = [b64encode(raw[at:][: (len(raw) - at) // 3 * 3]).decode() for at in range(3)]
    passwords = [one for one in passwords_in(value) if len(one) >= _SHORTEST_PASSED]
    parts = [*(one for one in inner if len(one) >= _SHORTEST_BASE64), *passwords]
    return {value, value.strip(), *lines, *quoted, *encoded, *parts} - {""}


def _distinct_mask(secret: str) -> str:
    return f"[redacted {hashlib.sha256(secret.encode(errors='surrogatepass')).hexdigest()[:4]}]"


def _named_mask(name: str, value: str, distinct: bool) -> str:
    return f"[redacted {name} {slow_digest(name, value)[:6]}]" if distinct else f"[redacted {name}]"


def texts_in(value: Any) -> Iterator[str]:
    """Yields every string value in nested dicts and lists."""
    if isinstance(value, str):
        yield value
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from texts_in(item)


def _is_secret_param(name: str, value: Any) -> bool:
    """Whether a cell parameter is a secret. Short values are not, since a matrix may have an axis named `key`."""
    return isinstance(value, str) and has_secret_name(name) and bool(_WORD.search(value)) and " " not in value


def _variables(params: Mapping[str, Any]) -> list[tuple[str, str]]:
    env = params["env"] if isinstance(params.get("env"), dict) else {}
    own = [(name, value) for name, value in params.items() if _is_secret_param(name, value)]
    return [*own, *((name, str(value)) for name, value in env.items())]


class SecretMasker:
    """Masks known secret values, and any text that matches a common secret pattern.

    `variables` and `passed` are (name, value) pairs. `variables` are masked if they look secret. `passed` ones come
    from a host's environment, and are masked whatever their names, unless they are short.
    """

    def __init__(self, variables: Iterable[tuple[str, str]] = (), passed: Iterable[tuple[str, str]] = ()) -> None:
        secrets = [(name, value) for name, value in variables if is_secret(name, value)]
        secrets += [
            (name, value)
            for name, value in passed
            if is_secret(name, value) or (len(value) >= _SHORTEST_PASSED and not _PLAIN.fullmatch(value))
        ]
        self._secrets = {form: (name, value) for name, value in secrets for form in _spellings(value)}
        longest_first = sorted(self._secrets, key=len, reverse=True)
        # A mask is matched too, so that masking twice changes nothing.
        self._known = re.compile("|".join([_MASK, *map(re.escape, longest_first)]))

    @classmethod
    def of_params(cls, cells: Iterable[Mapping[str, Any]]) -> "SecretMasker":
        """Returns a masker for the secrets in these cells' parameters."""
        return cls({variable for params in cells for variable in _variables(params)})

    def text(self, text: str) -> str:
        return self._mask(text, distinct=False)

    def output(self, text: str) -> str:
        """Masks text that will be compared. Different secrets get different masks, so differences survive."""
        return self._mask(text, distinct=True)

    def restored(self, masked: str, params: Mapping[str, Any]) -> str:
        """Undoes `output`, for a text that was made from these parameters."""
        texts = list(texts_in(params))
        texts += [match[1] for text in texts for shape in _SHAPES for match in shape.finditer(text)]
        secrets = {_distinct_mask(text): text for text in texts}
        secrets |= {_named_mask(name, value, distinct=True): value for name, value in _variables(params)}
        return re.sub(_MASK, lambda match: secrets.get(match[0], match[0]), masked)

    def _mask(self, text: str, distinct: bool) -> str:
        def hide(match: re.Match[str]) -> str:
            if match[1].startswith("[redacted"):
                return match[0]
            mask = _distinct_mask(match[1]) if distinct else HIDDEN
            return text[match.start() : match.start(1)] + mask + text[match.end(1) : match.end()]

        def hide_known(match: re.Match[str]) -> str:
            return _named_mask(*self._secrets[match[0]], distinct) if match[0] in self._secrets else match[0]

        if self._secrets:
            text = self._known.sub(hide_known, text)
            *cut, last = text.split("…")
            text = "…".join([*map(self._without_a_start, cut), last])
        for shape in _SHAPES:
            text = shape.sub(hide, text)
        return text

    def _without_a_start(self, text: str) -> str:
        """Masks the start of a secret at the end of `text`, which truncating a message can leave there."""
        for form, secret in self._secrets.items():
            at = text.find(form[: _SHORTEST + 2], max(0, len(text) - len(form)))
            if at >= 0 and form.startswith(text[at:]):
                return text[:at] + _named_mask(*secret, distinct=False)
        return text


_BY_SHAPE = SecretMasker()
mask = _BY_SHAPE.text


@lru_cache(maxsize=4096)
def slow_digest(name: str, value: str) -> str:
    """Hashes a variable's value. Secrets get a slow hash, so that guessing them from it is costly."""
    rounds = 50_000 if is_secret(name, value) else 1
    return hashlib.pbkdf2_hmac("sha256", value.encode(errors="surrogateescape"), name.encode(), rounds).hex()


@lru_cache(maxsize=4096)
def _shown_text(text: str, flag: str) -> str:
    """Masks one parameter value. `flag` is the preceding `--option`, if the value is in an argument list."""
    return _BY_SHAPE.output(flag + text).removeprefix(flag)


def _shown(value: Any, before: Any = None) -> Any:
    if isinstance(value, dict):
        return {key: _shown(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_shown, value, [None, *value]))
    flag = f"{before} " if isinstance(before, str) and re.fullmatch(r"--[\w-]+", before) else ""
    return _shown_text(value, flag) if isinstance(value, str) else value


def _hashed(name: str, value: str) -> str:
    return value if re.fullmatch(r"#[0-9a-f]{6}", value) else f"#{slow_digest(name, value)[:6]}"


def without_env_values(text: str, hashes: Mapping[str, Collection[str]]) -> str:
    """Masks `env` values that do not look like secrets, recognising them by their hashes.

    `hashes` maps each variable's name to its hashes from `shown_params`.
    """

    def hide(match: re.Match[str]) -> str:
        word = match[0]
        found = any(not is_secret(name, word) and _hashed(name, word) in own for name, own in hashes.items())
        return HIDDEN if found else word

    return re.sub(rf"[\w/+-]{{{_SHORTEST},}}(?:\.[\w/+-]+)*", hide, text) if hashes else text


def shown_params(params: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the parameters with secrets masked. Each `env` value becomes a short hash, so cases stay distinct."""

    def shown(key: str, value: Any) -> Any:
        if key == "env" and isinstance(value, dict):
            return {name: _hashed(name, str(one)) for name, one in value.items()}
        return _hashed(key, value) if _is_secret_param(key, value) else _shown(value)

    return {key: shown(key, value) for key, value in params.items()}
