"""Matches phones against selectors, for a suite's `phones`, for `phonerack lease` and for a test's marker."""

import re
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any

Terms = Mapping[str, Sequence[str]]
KEYS = ("soc", "model", "gpu", "serial", "tag", "feature")
# A phone needs all values of these keys, and any one value of the others.
NEED_ALL = ("tag", "feature")
# Variants of one chip add letters: SM8750P has no modem, and SM8750-AC is clocked higher.
_SOC_VARIANT = r"((?:sm|mt|qcs|sa)\d{4})[a-z/-][a-z\d/-]*"


def soc_names(soc: str | None) -> list[str]:
    """The SoC name that a phone reports and then, for a variant, the base chip's name. Both are in lower case."""
    name = (soc or "").casefold()
    return [name, variant[1]] if (variant := re.fullmatch(_SOC_VARIANT, name)) else [name]


def satisfies(phone: Mapping[str, Any], terms: Terms) -> bool:
    """Whether a phone, given as its facts with `alias` and `tags`, meets every term."""
    return all(_meets(phone, key, patterns) for key, patterns in terms.items())


def _meets(phone: Mapping[str, Any], key: str, patterns: Sequence[str]) -> bool:
    known = [value.casefold() for value in _values(phone, key) if value]
    wanted = (f"*{pattern}*" if key == "gpu" else pattern for pattern in patterns)
    found = (any(fnmatchcase(value, pattern.casefold()) for value in known) for pattern in wanted)
    return all(found) if key in NEED_ALL else any(found)


def _values(phone: Mapping[str, Any], key: str) -> Sequence[str | None]:
    if key == "soc":
        return soc_names(phone.get("soc"))
    if key == "serial":
        return [phone.get("serial"), phone.get("id"), phone.get("alias")]
    if key == "feature":
        return [*phone.get("features", ()), *phone.get("vulkan_features", ())]
    return [*phone.get("tags", ())] if key == "tag" else [phone.get(key)]


def as_words(terms: Terms) -> list[str]:
    return [f"{key}={value}" for key, values in terms.items() for value in values]
