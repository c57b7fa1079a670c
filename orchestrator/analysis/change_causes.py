"""Finds what besides the code changed when a series did, such as the OS build or a model file."""

import json
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from orchestrator.api_models.history import Context
from workers.common.text import shorten


class Cause(NamedTuple):
    """A reason, other than a commit, why a series moved. Symptoms whose causes have the same `key` share an alert."""

    key: str
    text: str


NO_NEW_COMMIT = Cause("no_new_commit", "the commit stayed the same")
ENERGY_SOURCE = "energy source"
_NAMES = {"os": "the OS build", "driver": "the GPU driver"}
_NEIGHBOURS, _MOST_NAMED = 10, 3


def find_cause(contexts: Sequence[Context], good: int, bad: int) -> Cause | None:
    """Returns what differs between the contexts of two points.

    Values that change most of the time, such as the libraries of a nightly release, are ignored.
    """
    around = [*pairwise(contexts[max(0, good - _NEIGHBOURS) : good + 1]), *pairwise(contexts[bad : bad + _NEIGHBOURS])]
    found = []
    for key, before in sorted(contexts[good].items(), key=lambda item: (item[0] not in _NAMES, item[0])):
        after = contexts[bad].get(key, before)
        if after != before and 2 * sum(one.get(key) != other.get(key) for one, other in around) <= len(around):
            found.append((key, _short(before), _short(after)))
    named = [f"{_NAMES.get(key, key)} changed from {before} to {after}" for key, before, after in found[:_MOST_NAMED]]
    more = [f"and {len(found) - _MOST_NAMED} more"] if len(found) > _MOST_NAMED else []
    return Cause(json.dumps([found[:_MOST_NAMED], len(found)]), "; ".join([*named, *more])) if found else None


def _short(value: str) -> str:
    return value[:12] if len(value) == 64 and value.isalnum() else shorten(value, 120)
