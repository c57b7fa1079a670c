"""Substitutes values for `{name}` placeholders, in plain text and in shell commands."""

import re
import shlex
from collections.abc import Mapping
from functools import lru_cache

from workers.common.errors import UsageError
from workers.common.text import spell

# `${name}` belongs to the shell.
_PLACEHOLDER = re.compile(r"(?<!\$)\{([A-Za-z_][\w-]*)\}")
_BACKTICKS = re.compile(r"`(?:\\.|[^`\\])*`", re.S)
_HERE_DOCUMENT = re.compile(r"""<<-?[ \t]*['"\\]?([\w-]+)(?![\w-]).*?\n\t*\1$""", re.S | re.M)


def placeholders(template: str) -> set[str]:
    return set(_PLACEHOLDER.findall(template))


def fill(template: str, values: Mapping[str, object]) -> str:
    """Replace declared `{names}` and leave all other braces alone."""
    return _PLACEHOLDER.sub(lambda match: spell(values.get(match[1], match[0])), template)


def fill_shell(template: str, values: Mapping[str, object]) -> str:
    """Like `fill`, but each value is quoted to suit the quotes that surround its placeholder."""
    pieces, at = [], 0
    for match, quote in _in_a_command(template):
        if match[1] in values:
            word = shlex.quote(text := spell(values[match[1]]))
            if quote is None and word != text:
                raise UsageError(f"{match[0]} cannot be quoted in backticks or a here-document; use $(...) or printf")
            pieces += [template[at : match.start()], f"{quote}{word}{quote}" if quote else word]
            at = match.end()
    return "".join([*pieces, template[at:]])


@lru_cache(2048)  # all cells of a suite share a few templates
def _in_a_command(template: str) -> list[tuple[re.Match[str], str | None]]:
    """Lists each placeholder with the quote that is open around it, or None where quoting cannot protect it."""
    found: list[tuple[re.Match[str], str | None]] = []
    quotes = [""]  # one entry per level of `$(...)`, each of which starts unquoted
    at = 0
    while at < len(template):
        if match := _PLACEHOLDER.match(template, at):
            found.append((match, quotes[-1]))
            at = match.end()
            continue
        backticks = _BACKTICKS.match(template, at) if quotes[-1] != "'" else None
        if match := backticks or (None if quotes[-1] else _HERE_DOCUMENT.match(template, at)):
            found += [(inside, None) for inside in _PLACEHOLDER.finditer(template, at, match.end())]
            at = match.end()
            continue
        token = template[at]
        if quotes[-1] != "'" and (token == "\\" or template.startswith("$(", at)):
            token = template[at : at + 2]
        elif token == "#" and not quotes[-1] and (at == 0 or template[at - 1].isspace()):
            token = template[at:].partition("\n")[0]
        if token == "$(" or (token == "(" and not quotes[-1]):
            quotes.append("")
        elif token == ")" and len(quotes) > 1 and not quotes[-1]:
            quotes.pop()
        elif token in ("'", '"') and quotes[-1] in ("", token):
            quotes[-1] = "" if quotes[-1] else token
        at += len(token)
    return found
