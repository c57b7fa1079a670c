"""Text helpers: safe decoding and display of untrusted text, and formatting for messages."""

import codecs
import difflib
import hashlib
import re
from collections.abc import Iterable, Sequence
from datetime import timedelta

import humanize
import pytimeparse2
import webencodings

_ANSI = re.compile(r"\x1b\[[0-9;?]*[ -/]*[@-~]")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def decode(data: bytes) -> str:
    """Decodes UTF-8, escaping invalid bytes and NUL so that different output stays different and fits in SQL."""
    return data.decode(errors="backslashreplace").replace("\0", r"\x00")


def saved_decoder(encoding: str = "utf-8", errors: str = "strict") -> webencodings.IncrementalDecoder:
    """A decoder for a file that a person saved: UTF-8 or UTF-16 if it starts with that BOM, and else `encoding`."""
    return webencodings.IncrementalDecoder(webencodings.Encoding(encoding, codecs.lookup(encoding)), errors)


def decode_saved(data: bytes) -> str:
    """Decodes a whole file that a person saved. Raises UnicodeError."""
    return str(saved_decoder().decode(data, final=True))


def strip_colours(text: str) -> str:
    return _ANSI.sub("", text)


def printable(text: str) -> str:
    """Strips ANSI sequences and escapes control characters, so that the text is safe to print on a terminal."""
    plain = strip_colours(text).replace("\r\n", "\n")
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], plain)


def shorten(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"


def bounded(text: str, limit: int) -> str:
    """Truncates long text and appends its hash, so that texts which differ only after the cut still differ."""
    return text if len(text) <= limit else f"{text[:limit]}… (sha256 {hashlib.sha256(text.encode()).hexdigest()})"


def last_lines(text: str, count: int) -> str:
    return "\n".join(shorten(line, 400) for line in printable(text[-100_000:]).strip().split("\n")[-count:])


def without(text: str, pieces: Iterable[str]) -> str:
    """Removes `pieces` from the text, in order, until one is not found. Short pieces could match by chance and stay."""
    kept, at = [], 0
    for piece in (piece for piece in pieces if len(piece) >= 8):
        if (found := text.find(piece, at)) < 0:
            break
        kept.append(text[at:found])
        at = found + len(piece)
    return "".join([*kept, text[at:]])


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}" + ("" if count == 1 else "es" if noun.endswith("ch") else "s")


def number(value: float) -> str:
    """About four significant digits, without an exponent for everyday sizes."""
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.4g}"


def magnitude(change: float) -> str:
    """Formats a change as an unsigned percentage, for headlines that give the direction in words."""
    return f"{abs(change):.{0 if abs(change) >= 0.1 else 1}%}"


def some(names: Sequence[str], most: int) -> str:
    """Joins the first `most` names, and says how many more there are."""
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def duration(span: timedelta) -> str:
    return humanize.precisedelta(span, suppress=("months", "years"), format="%0.3g")


def roughly(span: timedelta) -> str:
    """An estimated duration, in one unit or to a quarter of an hour."""
    seconds = span.total_seconds()
    step = 1 if seconds < 55 else 60 if seconds < 3600 else 900
    return f"about {duration(timedelta(seconds=step * max(1, round(seconds / step))))}"


def parse_duration(text: str) -> timedelta | None:
    """Reads a time such as `90s`, `2 hours` or `1h30m`. A bare number could be in any unit, so it is refused."""
    seconds = pytimeparse2.parse(text.strip()) if re.fullmatch(r"\d[\w., ]{0,50}[a-z]", text.strip(), re.I) else None
    return timedelta(seconds=seconds) if isinstance(seconds, int | float) and seconds < 1e12 else None


def suggest(word: str, choices: Iterable[str]) -> str:
    """Returns a clause for an error message that names the closest choice, or else lists all choices."""
    known = sorted(choices)
    # difflib takes 40 bytes for each character, and a request may hold any word.
    if close := difflib.get_close_matches(word[:1000], known, n=1):
        return f"did you mean '{close[0]}'?"
    return f"choose from {', '.join(known)}" if known else "none is defined"


def spell(value: object) -> str:
    """Formats a value as YAML would, with booleans in lower case."""
    return str(value).lower() if isinstance(value, bool) else str(value)


def byte_size(count: float) -> str:
    """Spells a size in decimal units, such as 1.5 GB or 660 MB."""
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= 0.9995 * scale:
            return f"{count / scale:,.{int(count < 99.95 * scale)}f} {unit}"
    return f"{count:.0f} B"
