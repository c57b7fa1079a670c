"""Escapes untrusted text for the Markdown of GitHub, Gitea and GitLab.

Forges detect mentions, references and emoji after rendering, everywhere except in code. Backslash escapes do not stop
that, so a word that could be one of them goes in a code span.
"""

import re
from collections.abc import Iterable
from urllib.parse import quote

from workers.common.text import printable, shorten

_INVISIBLE = re.compile("[\u061c\u200b\u200e\u200f\u202a-\u202e\u2060-\u206f\ufeff\ufffe\uffff]")
_WORD = re.compile(r"[^ |`]+")
_OPENERS, _CLOSERS = "([\"'", ")]\"',.;:!?"
_ACTIVE = re.compile(
    r"""[!#$&*:<>@\[\\\]^{}~]
    | (?<![a-z0-9])_ | _(?![a-z0-9])    # emphasis
    | %.                                # a GitLab milestone
    | ^/                                # a GitLab quick action
    | www | gh-\d | \b[0-9a-f]{7,}\b    # an address, an issue, a commit
    """,
    re.VERBOSE | re.IGNORECASE | re.ASCII,
)
_STARTS_A_BLOCK = re.compile(r"[-+=]+|\d+[.)]")
_MOST_LINES, _WIDEST_LINE = 12, 200


def _visible(text: str) -> str:
    return _INVISIBLE.sub(lambda match: ascii(match[0])[1:-1], printable(text))


def literal(text: str) -> str:
    """Escapes text as one line that is safe anywhere: at the start of a line, in a table cell or in bold."""
    # Pipes and backticks are not always safe inside a code span, so they are escaped between spans.
    pieces = re.split(r"([|`])", " ".join(_visible(text).split()))
    between = {"|": r"\|", "`": "&#96;"}
    return "".join(between.get(piece) or _words(piece, first=not index) for index, piece in enumerate(pieces))


def _words(piece: str, first: bool) -> str:
    return _WORD.sub(lambda match: _word(match[0], first and not match.start()), piece)


def _word(word: str, first: bool) -> str:
    # Gitea makes a link or an image of [[text]], even if the brackets are escaped.
    if "[[" in word or (first and _STARTS_A_BLOCK.fullmatch(word)):
        return f"`{word}`"
    opened = word.lstrip(_OPENERS)
    core = opened.rstrip(_CLOSERS)
    before, after = word[: len(word) - len(opened)], opened[len(core) :]
    if _ACTIVE.search(core):
        core = f"`{core}`"
    return before.replace("[", r"\[") + core + after.replace("]", r"\]")


def brief(text: str, width: int = 300) -> str:
    """Shortens text and then escapes it. In that order, the cut cannot break any markup."""
    return literal(shorten(text, width))


def with_code(text: str) -> str:
    """Escapes one of Phonerack's own messages, but keeps its backticked commands as code spans."""
    # Spans that touched one another would be read as a longer fence.
    pieces = re.split(r"(?<!\S)`([^`\s](?:[^`]*[^`\s])?)`([.,;:)]*)(?!\S)", text)
    words = [literal(pieces[0])]
    for code, stops, after in zip(pieces[1::3], pieces[2::3], pieces[3::3], strict=True):
        words += [f"`{code}`{stops}" if fits_in_code(code) else literal(f"`{code}`{stops}"), literal(after)]
    return " ".join(filter(None, words))


def fits_in_code(text: str) -> bool:
    """Whether a code span outside a table would show exactly this."""
    return "`" not in text and text == " ".join(_visible(text).split())


def code_block(text: str) -> str:
    """Formats the last lines of the text as an indented code block.

    The indent nests the block in a list item, and stops any line from starting with a GitLab quick action.
    """
    lines = text.strip("\n").rsplit("\n", _MOST_LINES)
    shown = [shorten(_visible(line[: 2 * _WIDEST_LINE]), _WIDEST_LINE) for line in lines[-_MOST_LINES:]]
    if len(lines) > _MOST_LINES:
        shown.insert(0, "…")
    fence = "`" * max([3, *(len(run) + 1 for line in shown for run in re.findall("`+", line))])
    return "\n".join(f"  {line}" for line in (f"{fence}text", *shown, fence))


def table_row(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def hyperlink(title: str, address: str) -> str:
    """Formats a link to an HTTP(S) URL. A file path is shown as text, since a web page cannot link to it."""
    if not re.match(r"https?://", address, re.IGNORECASE):
        return f"{title}: {literal(address)}"
    return f"[{title}]({quote(address, safe=':/?#@&=+,;%', errors='backslashreplace')})"
