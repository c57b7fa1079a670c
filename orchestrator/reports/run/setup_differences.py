"""Finds how two runs of a case were set up differently, and how their profiles differ."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

from orchestrator.analysis.profile_findings import time_text
from orchestrator.api_models.runs import CaseView, JobView
from workers.common.secret_masking import mask, shown_params
from workers.common.text import shorten, some, spell
from workers.protocol import Profile, ProfileRow, Recipe, Tree

# A kind of difference, and what A and B had.
Found = tuple[str, str, str]
_MOST_NAMED, _MOST_FUNCTIONS = 6, 3
_WORTH_TELLING = 0.05  # of a profile's time
_PHONE_FACTS = {"model": "model", "os_build": "OS build", "gpu_driver": "GPU driver"}


@dataclass(frozen=True)
class BuildFacts:
    """The head of one build, for one target. Prebuilt files have no recipe."""

    tree: Tree
    recipe: Recipe | None

    @cached_property
    def flags(self) -> list[str]:
        """The words that went into it. The values of variables are left out, since they can be secrets."""
        if not (recipe := self.recipe):
            return []
        words = [*mask(recipe.run).split(), *(f"${name}" for name in recipe.env)]
        if cmake := recipe.cmake:
            defines = (mask(f"-D{name}={value}") for name, value in cmake.defines.items())
            words += [*mask(cmake.cflags).split(), *cmake.backends, *defines]
        return words

    @cached_property
    def files(self) -> dict[str, str]:
        return {file.path: file.sha256[:8] for file in self.tree.files}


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
