"""Compares the head's text output with another side's, and decides whether a difference fails the case."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from workers.measure.checks import text_quality
from workers.protocol import RUN, Cell, Check, CheckCode, CheckStatus, Produced, Role
from workers.protocol.expectations import OutputExpectation, holds
from workers.runtimes import OwnMetrics, Reading
from workers.runtimes.registry import load_runtime

ACCEPT = f"if the new output is right, run `phonerack accept {RUN} --reason TEXT`"
_ENOUGH_ODD_LAUNCHES = 6
# Fewer launches could repeat a random output by chance.
_ENOUGH_TO_BE_STEADY = 4
_SIMILAR_PERCENT = 70
_CONTEXT = 40
_WORD = re.compile(r"-?\w+(?:\.\w+)*")
NUMBER = re.compile(r"(\d+(?:\.\d+)?(?:[eE][-+]?\d+)?)", re.ASCII)


@dataclass(frozen=True)
class Text:
    """One launch's text output. `measured` holds that launch's metric values, which the text may include."""

    value: str
    measured: frozenset[float] = frozenset()

    @cached_property
    def parts(self) -> list[str]:
        """The text split into alternating non-numeric and numeric parts."""
        return NUMBER.split(self.value)

    def is_a_metric(self, index: int) -> bool:
        return index % 2 == 1 and float(self.parts[index]) in self.measured

    @cached_property
    def words(self) -> set[str]:
        """The words of the text, without its metric values."""
        return set(_WORD.findall("".join(" " if self.is_a_metric(at) else part for at, part in enumerate(self.parts))))

    def agrees_at(self, index: int, other: "Text") -> bool:
        return self.parts[index] == other.parts[index] or (self.is_a_metric(index) and other.is_a_metric(index))

    def agrees(self, other: "Text") -> bool:
        """Whether two texts differ at most in their own metric values."""
        if self.value == other.value:
            return True
        return len(self.parts) == len(other.parts) and all(self.agrees_at(at, other) for at in range(len(self.parts)))


@dataclass(frozen=True)
class OtherOutput:
    """The output of another side: its text in each launch, and each distinct result.

    `name` is the side's name in the JSON. Accepted output has no `role`.
    """

    role: Role | None
    name: str
    title: str
    produced: Sequence[Produced]
    texts: Sequence[Text] = ()


@dataclass(frozen=True)
class OutputRules:
    """The rules that a cell's text output is checked against.

    `kind` is `log` for everything that a command printed, `chosen` for text selected as its result, and `generated` for
    a model's words.
    """

    expect: OutputExpectation
    kind: Literal["log", "chosen", "generated"]

    @classmethod
    def of(cls, cell: Cell, runtime: str, readings: Sequence[Reading]) -> "OutputRules":
        expect = cell.expect.output
        if not issubclass(load_runtime(runtime).options, OwnMetrics):
            is_generated = any(reading.generated for reading in readings)
        elif not cell.options.get("output"):
            return cls(expect, "log")
        else:
            is_generated = False
        return cls(expect, "generated" if is_generated or expect.exact is False else "chosen")

    def must_match(self, role: Role | None) -> bool:
        """Whether any difference from that side fails."""
        by_default = self.kind == "chosen" and self.expect.similarity is None and self.expect.equals is None
        return bool(self.expect.exact) or (by_default and role != "reference")

    def texts(self, readings: Sequence[Reading]) -> list[Text]:
        def measured(reading: Reading) -> frozenset[float]:
            counts = self.kind != "generated" and not self.expect.exact
            return frozenset(abs(value) for row in reading.metrics.values() for value in row.values() if counts)

        return [Text(reading.text, measured(reading)) for reading in readings if reading.text is not None]


def output_check(
    status: CheckStatus, code: CheckCode, message: str, detail: str | None = None, advice: str | None = None
) -> Check:
    return Check(name="output", status=status, code=code, message=f"output {message}", detail=detail, advice=advice)


def first_difference(names: tuple[str, str], texts: tuple[str, str]) -> tuple[int, str]:
    """Returns where two texts first differ, counted from 1, and an excerpt of both around that position."""
    at = len(os.path.commonprefix(texts))  # noqa: RUF071
    start, width = max(0, at - _CONTEXT), max(map(len, names))
    rows = (
        f"{name:>{width}}: {'…' * (start > 0)}{text[start : at + _CONTEXT]!r}{'…' * (len(text) > at + _CONTEXT)}"
        for name, text in zip(names, texts, strict=True)
    )
    return at + 1, "\n".join(rows)


def is_steady(texts: Sequence[Text]) -> bool:
    return all(text.agrees(texts[0]) for text in texts)


def _changed(ours: Sequence[Text], theirs: Sequence[Text]) -> list[Text]:
    known = {text.value for text in theirs}
    return [text for text in ours if text.value not in known and not text.agrees(theirs[0])]


def is_in_doubt(rules: OutputRules, role: Role, ours: Sequence[Text], theirs: Sequence[Text]) -> bool:
    """Whether more launches are needed to tell a changed output from one that varies by itself."""
    if not theirs or not rules.must_match(role) or not (odd := len(_changed(ours, theirs))):
        return False
    if len(theirs) < _ENOUGH_TO_BE_STEADY and not rules.expect.exact:
        return True
    return odd < min(len(ours), _ENOUGH_ODD_LAUNCHES) and is_steady(theirs)


def _similarity(ours: Sequence[Text], theirs: Sequence[Text]) -> float:
    old = list(dict.fromkeys(text.value for text in theirs))[:3]
    return 100 * min(max(text_quality.similarity(new, one) for one in old) for new in {text.value for text in ours})


def _always_and_never(these: Sequence[Text], those: Sequence[Text]) -> bool:
    """Whether a word is in all of these, and in none of those."""
    return bool(set.intersection(*(text.words for text in these)).difference(*(text.words for text in those)))


def _a_steady_part_differs(ours: Sequence[Text], theirs: Sequence[Text]) -> bool:
    """Whether a normally constant word or number changed, in texts that otherwise vary, such as by a timestamp."""
    # A single text, as an accepted one is, does not show which of its words vary.
    if _always_and_never(ours, theirs) or (theirs[1:] and _always_and_never(theirs, ours)):
        return True
    return len({len(text.parts) for text in (*ours, *theirs)}) == 1 and any(
        not ours[0].agrees_at(at, theirs[0])
        and all(len({text.parts[at] for text in side}) == 1 for side in (ours, theirs))
        for at in range(len(ours[0].parts))
    )


def is_blank(rules: OutputRules, texts: Sequence[Text]) -> bool:
    """Whether texts that are to be compared are all empty, as when a regex matches nothing."""
    is_compared = rules.expect.needs_other or (rules.kind == "chosen" and rules.expect.equals is None)
    return is_compared and not any(text.value.strip() for text in texts)


def check_against(
    rules: OutputRules, ours: Sequence[Text], other: OtherOutput, *, varies: bool = False
) -> Iterator[Check]:
    """Compares the head's text with another side's. `varies` says that theirs varies, though `texts` do not show it."""
    return (check.model_copy(update={"side": other.role}) for check in _compare(rules, ours, other, varies))


def _compare(rules: OutputRules, ours: Sequence[Text], other: OtherOutput, varies: bool) -> Iterator[Check]:
    expect, theirs = rules.expect, other.texts
    if is_blank(rules, [*ours, *theirs]):
        advice = "make the program print its result to stdout, or correct the `output` regex"
        yield output_check(
            "unknown", "empty", f"is empty, as in {other.title}, so there is nothing to compare", None, advice
        )
        return
    changed, names = _changed(ours, theirs), (other.name, "head")
    at, detail = first_difference(names, (theirs[0].value, (changed or ours)[0].value))
    if expect.similarity:
        share = _similarity(ours, theirs)
        message = f"is {share:.0f}% similar to {other.title}; expected {expect.similarity}"
        met = holds(expect.similarity, share)
        yield (
            output_check("passed", "similarity", message)
            if met
            else output_check("failed", "similarity", message, detail)
        )
        if not expect.exact:
            return
    steady = is_steady(theirs) and not varies
    differs = f"differs from {other.title} at character {at}"
    if expect.exact and not is_steady(theirs):
        advice = "fix the program's seed, or use `similarity` in place of `exact`"
        yield output_check(
            "unknown", "varies", f"of {other.title} varies between launches, so it cannot be matched", None, advice
        )
    elif not changed:
        if theirs[0].value and len({text.value for text in (*ours, *theirs)}) == 1:
            yield output_check("passed", "matches", f"is identical to {other.title}")
    elif rules.must_match(other.role) and (expect.exact or steady):
        yield _mismatch(differs, detail, len(changed), len(ours))
    elif rules.must_match(other.role) and _a_steady_part_differs(ours, theirs):
        message = f"differs from {other.title} in a part that is the same in every launch"
        if len(ours) >= _ENOUGH_TO_BE_STEADY:
            yield output_check("failed", "differs", message, detail, ACCEPT)
        else:
            advice = f"{ACCEPT}; or raise measure.launches and measure.budget_s, to see whether that part varies"
            yield output_check("unknown", "differs", f"{message}, of only {len(ours)}", detail, advice)
    elif (
        other.role != "reference"
        and _lacks_evidence(rules)
        and (share := _similarity(changed, theirs)) < _SIMILAR_PERCENT
    ):
        message = f"is only {share:.0f}% similar to {other.title}, and nothing else shows that it is still sensible"
        advice = f"{ACCEPT}; or say what it must be, with `contains` or `matches` under expect.output"
        yield output_check("unknown", "similarity", message, detail, advice)
    elif steady:
        yield output_check("notice", "differs", differs + _how_often(len(changed), len(ours)), detail)


def _lacks_evidence(rules: OutputRules) -> bool:
    """Whether similarity to the other side is the only evidence that a changed text is still sensible."""
    expect = rules.expect
    described = expect.equals is not None or expect.contains or expect.matches
    return rules.kind != "log" and not described and expect.sensible is not False


def _how_often(odd: int, launches: int) -> str:
    return f", in {odd} of {launches} launches" if odd < launches else ""


def _mismatch(message: str, detail: str, odd: int, launches: int) -> Check:
    message += _how_often(odd, launches)
    if odd < min(launches, _ENOUGH_ODD_LAUNCHES):  # the other side may vary as rarely, and not have done so yet
        advice = "raise measure.max_pairs to see if it recurs, or use `similarity` under expect.output"
        return output_check("unknown", "differs", message, detail, advice)
    return output_check("failed", "differs", message, detail, ACCEPT)
