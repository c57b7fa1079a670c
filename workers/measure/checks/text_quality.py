"""Detects empty, looping or garbled generated text, in any language and without a reference.

Each rule leans towards letting text through: a real answer must never fail a run.
"""

import itertools
import unicodedata
from collections import defaultdict
from collections.abc import Sequence

import regex

_EXAMINED = 4000
_LOOP = regex.compile(r"(.{1,300}?)\1{2,}", regex.DOTALL)
_RULE_CHARACTERS = set("-=_*#|~+:. ─━═")
_WIDEST_RULE = 120
# Invalid bytes and NUL arrive as escapes.
_INVALID = regex.compile(r"\\x(?:[89a-f][0-9a-f]|00)|[\ufffd\p{Co}\p{Cn}]|(?![\t\n\r\x1b])\p{Cc}")
_MISDECODED = regex.compile(r"[ÂÃÐÑâã][\x80-\xbf€‚ƒ„…†‡ˆ‰Š‹ŒŽ‘’“”•–—˜™š›œžŸ]")  # noqa: RUF001
_SPECIAL_TOKEN = regex.compile(r"<\|[\w-]+\|>|<(?:unused\d+|pad|unk|mask|0x[0-9A-F]{2})>|\[(?:PAD\d*|UNK|multimodal)\]")
# Scripts without spaces are compared character by character.
_TOKEN = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]|[\p{L}\p{M}\p{N}]+|\S")
_EAST_ASIAN = ("CJK", "HIRAGANA", "KATAKANA", "HANGUL", "BOPOMOFO", "IDEOGRAPHIC", "HALFWIDTH")


def defect(text: str) -> str | None:
    """Describes what is wrong with a text, in words that complete "output is ...". None if nothing is."""
    if not regex.search(r"[^\s\p{Cf}]", text):
        return "empty"
    # Trouble can start at once or only late, so both ends are examined.
    for part in dict.fromkeys((text[:_EXAMINED], text[-_EXAMINED:])):
        part = " ".join(part.split())
        if found := _garbling(part) or _loop(part):
            return found
    return None


def _loop(text: str) -> str | None:
    for match in _LOOP.finditer(text + " "):
        unit, span = match[1], len(match[0])
        repeats, to_the_end = span // len(unit), len(text) - match.end() < len(unit)
        long_enough = span >= (16 if repeats >= 8 else 24 if repeats >= 5 else 60)
        # A refrain or a horizontal rule is no loop, as long as it does not dominate the text.
        share = span / len(text)
        dominates = span >= 400 or share >= (0.5 if to_the_end else 0.7) or (to_the_end and repeats >= 5 and span >= 60)
        is_rule = set(unit) <= _RULE_CHARACTERS and share < 0.9 and not (to_the_end and span > _WIDEST_RULE)
        if long_enough and dominates and not is_rule:
            return f"looping: {unit.strip()[:40]!r} {repeats} times"
    return None


def _share(pattern: regex.Pattern[str], text: str) -> tuple[int, float]:
    found = pattern.findall(text)
    return len(found), sum(map(len, found)) / max(1, len(text))


def _garbling(text: str) -> str | None:
    # The token limit can cut the last character in two.
    text = regex.sub(r"(\\x[89a-f][0-9a-f]){1,3}$|\ufffd$", "", text)
    rules = (
        (_INVALID, 0.1, "invalid or unprintable characters"),
        (_MISDECODED, 0.1, "text decoded with the wrong encoding"),
        (_SPECIAL_TOKEN, 0.4, "the model's special tokens"),
    )
    for pattern, most, name in rules:
        count, share = _share(pattern, text)
        if count >= 3 and share > most:
            return f"garbled: {name}"
    if _mixes_scripts(text):
        return "garbled: several scripts run together within words"
    return "garbled: random symbols" if _is_noise(text) else None


def _script(character: str) -> str | None:
    if not character.isalpha() or unicodedata.category(character) == "Lm":
        return None
    name = unicodedata.name(character, "").removeprefix("FULLWIDTH ")
    return "EAST ASIAN" if name.startswith(_EAST_ASIAN) else name.partition(" ")[0]


def _mixes_scripts(text: str) -> bool:
    """Whether many scripts adjoin within words. Real text joins one or two pairs, such as Latin inside Chinese."""
    glued = [frozenset(pair) for pair in itertools.pairwise(map(_script, text)) if all(pair) and pair[0] != pair[1]]
    return len(set(glued)) >= 3 and len(glued) >= max(4, len(text) / 60)


def _is_noise(text: str) -> bool:
    """Whether the text looks like random ASCII. Code has many symbols too, but reuses a few, between real words."""
    symbols = regex.findall(r"[!-/:-@\[-`{-~]", text)
    words = sum(map(len, regex.findall(r"\p{Ll}{4,}|\b\p{Lu}?\p{Ll}{2,}\b|\b\p{Lu}{3,}\b|\p{Lo}|\d{2,}|\s", text)))
    return len(text) >= 24 and len(set(symbols)) >= 12 and len(symbols) > 0.2 * len(text) and words < 0.22 * len(text)


def similarity(first: str, second: str) -> float:
    """The share of words, in order, that two texts have in common: 0 to 1."""
    ours, theirs = (_TOKEN.findall(text[: 5 * _EXAMINED])[:_EXAMINED] for text in (first, second))
    return 2 * _in_common(ours, theirs) / (len(ours) + len(theirs)) if ours or theirs else 1.0


def _in_common(ours: Sequence[str], theirs: Sequence[str]) -> int:
    """The length of the longest common subsequence, by a bit-parallel algorithm.

    A row of the usual table is one integer, with a zero bit wherever the row steps up. difflib's approximation takes
    minutes on lists of numbers.
    """
    places = defaultdict[str, int](int)
    for at, word in enumerate(ours):
        places[word] |= 1 << at
    row = full = (1 << len(ours)) - 1
    for word in theirs:
        matches = row & places[word]
        row = ((row + matches) | (row - matches)) & full
    return len(ours) - row.bit_count()
