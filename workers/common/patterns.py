"""Validates users' regular expressions, and runs them with a timeout."""

import regex

from workers.common.errors import CodeError

MATCH_TIMEOUT_S = 10.0


def count_groups(pattern: str) -> int:
    try:
        return regex.compile(pattern).groups
    except (regex.error, RecursionError, OverflowError) as error:
        raise ValueError(f"not a valid regular expression: {error}") from error


def group_names(pattern: str) -> set[str]:
    return set(regex.compile(pattern).groupindex)


def find_groups(pattern: str, text: str, *groups: int | str) -> list[list[str]]:
    try:
        matches = regex.finditer(pattern, text, regex.MULTILINE, concurrent=True, timeout=MATCH_TIMEOUT_S)
        return [[match[group] or "" for group in groups] for match in matches]
    except TimeoutError:
        raise CodeError(f"the regex {pattern} ran for over {MATCH_TIMEOUT_S:g} s on the output") from None


def find_all(pattern: str, text: str, group: int = 0) -> list[str]:
    return [found for (found,) in find_groups(pattern, text, group)]
