"""Checks a program's text output, by itself and against the other sides' and the accepted output."""

from collections.abc import Iterator, Sequence

from workers.common.errors import CodeError
from workers.common.patterns import find_all
from workers.common.text import bounded, shorten
from workers.measure.checks import text_quality
from workers.measure.checks.output_changes import (
    OtherOutput,
    OutputRules,
    Text,
    check_against,
    first_difference,
    is_blank,
    is_steady,
    output_check,
)
from workers.protocol import RUN, Check, Produced
from workers.protocol.expectations import OutputExpectation

STORED_TEXT = 20_000
NOTHING_TO_COMPARE = "has nothing to be compared with"
_NOTHING = OutputExpectation()
GIVE_A_BASE = f"give `--base REV`, or record a run's output with `phonerack accept {RUN} --reason TEXT`"


def check_output(
    rules: OutputRules,
    texts: Sequence[Text],
    others: Sequence[OtherOutput],
    accepted: Produced | None,
    *,
    is_language: bool,
    needs_no_comparison: bool,
    same_as_base: bool = False,
) -> Iterator[Check]:
    """Checks the text of every head launch, since text that is wrong only sometimes is still wrong.

    `needs_no_comparison` says that no other side is expected, as for a reference cell.
    """
    expect, compared = rules.expect, [other for other in others if other.texts]
    if not texts:
        if expect.model_copy(update={"exact": expect.exact or None, "sensible": expect.sensible or None}) != _NOTHING:
            advice = "remove expect.output, or give the runtime a prompt"
            yield Check(
                name="output",
                status="unknown",
                code="empty",
                message="this runtime produces no text to check",
                advice=advice,
            )
        elif earlier := [other.title for other in compared if other.role != "reference"]:
            yield output_check("unknown", "empty", f"is missing from the head's launches, although {earlier[0]} has it")
        return
    has_accepted = bool(accepted and accepted.text is not None)
    if accepted and accepted.text is not None:
        blessed = Text(accepted.text, frozenset(accepted.measured))
        stored = [Text(bounded(text.value, STORED_TEXT), text.measured) for text in texts]
        if all(text.agrees(blessed) for text in stored):
            yield output_check("passed", "accepted", f"is the accepted one ({accepted.reason})")
            for other in compared:
                if other.role == "reference":
                    yield from check_against(rules, texts, other)
            return
        base = [text for other in compared if other.role == "base" for text in other.texts]
        # If the base has drifted from the accepted text in the same way, this change is not the cause.
        inherited = same_as_base or (base and all(any(map(text.agrees, base)) for text in texts))
        only_informs = inherited or (base and not expect.needs_other)
        other_output = OtherOutput(None, "accepted", "the accepted one", [accepted], [blessed])
        # Only one launch's text was accepted, and a text with times in it never matches that again.
        varies = not is_steady(stored) and not any(text.agrees(blessed) for text in stored)
        yield from check_against(
            OutputRules(_NOTHING, "log") if only_informs else rules, stored, other_output, varies=varies
        )
    needs_sense = expect.sensible or (expect.sensible is None and is_language and expect.equals is None)
    if needs_sense and not (
        compared and is_blank(rules, [*texts, *(one for other in compared for one in other.texts)])
    ):
        yield _check_sense(list(dict.fromkeys(text.value for text in texts)), others)
    for other in compared:
        yield from check_against(rules, texts, other)
    if expect.needs_other and not (compared or needs_no_comparison or has_accepted):
        yield Check(
            name="base",
            status="unknown",
            code="nothing_to_compare",
            message=f"output {NOTHING_TO_COMPARE}",
            advice=GIVE_A_BASE,
        )


def check_patterns(expect: OutputExpectation, text: str) -> Iterator[Check]:
    """Checks one launch's full text against `equals`, `contains`, `matches` and `forbids`.

    This is done at launch time, because long texts are shortened before `check_output` sees them.
    """
    if expect.equals is not None:
        if text.strip() != expect.equals.strip():
            at, detail = first_difference(("expected", "head"), (expect.equals.strip(), text.strip()))
            yield output_check("failed", "differs", f"differs from the expected text at character {at}", detail)
        else:
            yield output_check("passed", "pattern", "is the expected text")
    if expect.contains:
        found = expect.contains in text
        yield output_check(
            "passed" if found else "failed", "pattern", f"{'contains' if found else 'lacks'} {expect.contains!r}"
        )
    try:
        for pattern in expect.matches or ():
            found = bool(find_all(pattern, text))
            yield output_check(
                "passed" if found else "failed", "pattern", f"{'matches' if found else 'does not match'} /{pattern}/"
            )
        for pattern in expect.forbids or ():
            if hits := find_all(pattern, text):
                yield output_check("failed", "pattern", f"has {shorten(hits[0], 60)!r}, which /{pattern}/ forbids")
            else:
                yield output_check("passed", "pattern", f"is free of /{pattern}/")
    except CodeError as error:
        yield output_check(
            "unknown", "no_evidence", f"could not be checked: {error}", advice="simplify the regex under expect.output"
        )


def _check_sense(texts: Sequence[str], others: Sequence[OtherOutput]) -> Check:
    for text in texts:
        if defect := text_quality.defect(text):
            detail = repr(shorten(text, 200)) if text.strip() else None
            # Small models loop by themselves. That is no pass, but neither is it this change's doing.
            if any(text_quality.defect(old.value) for other in others if other.role == "base" for old in other.texts):
                advice = "use a prompt that the model can answer, or set `sensible: false` under expect.output"
                return output_check("unknown", "sense", f"is {defect}, and the base's is broken too", detail, advice)
            return output_check("failed", "sense", f"is {defect}", detail)
    return output_check("passed", "sense", "is not empty, looping or garbled")
