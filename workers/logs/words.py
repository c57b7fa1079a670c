"""Rules out most patterns for a block of a log by its words, which costs far less than searching for each."""

import re
from functools import cache

_LETTERS_ONLY = bytes(code if bytes([code]).isalpha() else ord(" ") for code in range(256))
_ESCAPE_OR_SET = re.compile(r"\\(?:x..|u.{4}|U.{8}|N\{.*?\}|.)|\[\^?+\]?+(?:\\.|[^\]\\])*\]", re.S)
_INNER_GROUP = re.compile(r"\([^()]*\)")


class Words:
    """The different runs of ASCII letters in a text."""

    def __init__(self, text: str) -> None:
        self._all = b" ".join(set(text.encode(errors="replace").translate(_LETTERS_ONLY).split())).decode()

    def allow(self, pattern: re.Pattern[str]) -> bool:
        """False only if the pattern cannot match the text."""
        return all(word in self._all for word in _required(pattern))


@cache
def _required(pattern: re.Pattern[str]) -> list[str]:
    """Runs of letters that every match has, the longest first. Only those outside any group are looked for."""
    rest, groups = _ESCAPE_OR_SET.sub(".", pattern.pattern), 1
    while groups:
        rest, groups = _INNER_GROUP.subn(".", rest)
    if "|" in rest or pattern.flags & (re.IGNORECASE | re.VERBOSE):
        return []
    return sorted(re.findall(r"[A-Za-z]+(?![?*{])", rest), key=len, reverse=True)
