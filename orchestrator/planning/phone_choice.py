"""Finds the phones that a lease's `--phone` selectors mean."""

from collections.abc import Sequence

from orchestrator.config.schema import Selector
from orchestrator.planning.plan import CandidatePhone, matches
from workers.common.errors import UsageError
from workers.common.text import shorten, suggest


def parse_selectors(typed: Sequence[str]) -> tuple[list[str], Selector]:
    """Splits selectors such as `pixel-8`, `soc=sm8750,sm8650` and `soc=sm8750,tag=lab` into names and a filter."""
    names, terms = list[str](), dict[str, list[str]]()
    for text in typed:
        values = names
        for part in text.split(","):
            key, is_term, value = (word.strip() for word in part.rpartition("="))
            if is_term and key.lower() not in Selector.model_fields:
                raise UsageError(f"phones cannot be chosen by '{key}'; {suggest(key, Selector.model_fields)}")
            if not value:
                raise UsageError(f"'{shorten(text, 100)}' lacks a value: give a phone's name, or such as soc=sm8750")
            values = terms.setdefault(key.lower(), []) if is_term else values
            values.append(value)
    return names, Selector.model_validate(terms)


def choose_phones(typed: Sequence[str], known: Sequence[CandidatePhone]) -> list[CandidatePhone]:
    """The phones that have one of the names, if any is given, and match all the terms. There is at least one."""
    names, selector = parse_selectors(typed)
    for name in names:
        if not any(phone.answers_to(name) for phone in known):
            raise UsageError(f"no phone is called '{name}'; {suggest(name, [phone.alias for phone in known])}")
    named = [phone for phone in known if not names or any(map(phone.answers_to, names))]
    if not (found := [phone for phone in named if matches(selector, phone)]):
        raise UsageError(f"no phone matches {' and '.join(typed)}; `phonerack devices` lists them")
    return found
