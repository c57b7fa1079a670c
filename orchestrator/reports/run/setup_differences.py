"""Finds how two runs of a case were set up differently, and how their profiles differ."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

from orchestrator.analysis.profile_findings import time_text
from orchestrator.api_models.runs import CaseView, JobView
from workers.common.secret_masking import has_secret_name, mask, shown_params, slow_digest
from workers.common.text import shorten, some, spell
from workers.protocol import Profile, ProfileRow, Recipe, Tree

# A kind of difference, and what A and B had.
Found = tuple[str, str, str]
_MOST_NAMED, _MOST_FUNCTIONS = 6, 3
_WORTH_TELLING = 0.05  # of a profile's time
_COMPILER_FLAG = re.compile(
    r"-(?:[Og]\w{0,5}|[fmW][a-z][\w+-]{1,40}|(?:march|mcpu|mtune|std)=[\w.+-]{1,80}|D[A-Z_]{1,40})"
)
_NAME = re.compile(r"-{0,2}[A-Za-z_][\w-]{0,60}")
_PLAIN_VALUE = re.compile(r"\d{1,4}|on|off|true|false|release|debug|relwithdebinfo|minsizerel", re.I)
_PHONE_FACTS = {"model": "model", "os_build": "OS build", "gpu_driver": "GPU driver"}


@dataclass(frozen=True)
class BuildFacts:
    """The head of one build, for one target. Prebuilt files have no recipe."""

    tree: Tree
    recipe: Recipe | None

    @cached_property
    def flags(self) -> list[str]:
        """The words that went into it, with a short hash in place of whatever could be a secret."""
        if not (recipe := self.recipe):
            return []
        words = recipe.run.split()
        variables = [
            f"${name}" if value is None else f"${name}={_hashed(value, name)}" for name, value in recipe.env.items()
        ]
        if cmake := recipe.cmake:
            words += [*cmake.cflags.split(), *(f"-D{name}={value}" for name, value in cmake.defines.items())]
        return [*map(_shown, words), *variables, *(cmake.backends if cmake else ())]

    @cached_property
    def files(self) -> dict[str, str]:
        return {file.path: file.sha256[:8] for file in self.tree.files}


def _hashed(text: str, name: str = "") -> str:
    return f"#{slow_digest(name, text)[:6]}"


def _shown(word: str) -> str:
    name, _, value = word.partition("=")
    if _COMPILER_FLAG.fullmatch(word) and not has_secret_name(name) and mask(word) == word:
        return word
    if value and _NAME.fullmatch(name):
        is_plain = _PLAIN_VALUE.fullmatch(value) and not has_secret_name(name.lstrip("$-").removeprefix("D"))
        return word if is_plain else f"{name}={_hashed(value, name)}"
    return _hashed(word)


def _listed(words: Iterable[str]) -> str:
    return some([shorten(word, 120) for word in words], _MOST_NAMED) or "none of these"


def _changed(kind: str, old: Mapping[str, str], new: Mapping[str, str]) -> Iterator[Found]:
    if old != new:
        keys = [key for key in {**old, **new} if old.get(key) != new.get(key)]
        a, b = (_listed(f"{key}: {own.get(key, 'none')}" for key in keys) for own in (old, new))
        yield kind, a, b


def of_phones(old: JobView, new: JobView) -> Iterator[Found]:
    a, b = ({name: getattr(job.device, key) or "unknown" for key, name in _PHONE_FACTS.items()} for job in (old, new))
    yield from _changed("phone", {"phone": old.phone_label} | a, {"phone": new.phone_label} | b)


def of_builds(old: BuildFacts, new: BuildFacts) -> Iterator[Found]:
    a, b = old.flags, new.flags
    if set(a) != set(b):
        yield "build flags", _listed(w for w in a if w not in b), _listed(w for w in b if w not in a)
    yield from _changed("build files", old.files, new.files)


def of_cases(old: CaseView, new: CaseView) -> Iterator[Found]:
    a, b = ({key: spell(value) for key, value in shown_params(case.params).items()} for case in (old, new))
    yield from _changed("flags", a, b)
    a, b = (
        {option: f"{file.path} ({file.sha256[:8]})" for option, file in case.files.get("head", {}).items()}
        for case in (old, new)
    )
    if a and b:
        yield from _changed("inputs", a, b)
    if old.profile and new.profile and old.profile.per == new.profile.per:
        yield from _of_profiles(old.profile, new.profile)


def _of_profiles(old: Profile, new: Profile) -> Iterator[Found]:
    """Names the functions and operators whose time differs most between the two heads."""
    if old.cases == new.cases:
        yield from _of_rows(old.operators, new.operators)
        yield from _of_rows(old.rows, new.rows)


def _of_rows(old: list[ProfileRow], new: list[ProfileRow]) -> Iterator[Found]:
    a, b = ({(row.name, row.place): row.head_ms for row in rows} for rows in (old, new))
    if not (a and b):
        return
    least_ms = _WORTH_TELLING * max(sum(a.values()), sum(b.values()))
    gaps = {key: abs(b.get(key, 0) - a.get(key, 0)) for key in a | b}
    if keys := sorted((key for key in gaps if gaps[key] > least_ms), key=lambda key: -gaps[key])[:_MOST_FUNCTIONS]:
        first, second = (
            _listed(f"{shorten(key[0], 80)} {time_text(own[key]) if key in own else 'not listed'}" for key in keys)
            for own in (a, b)
        )
        yield "profile", first, second
