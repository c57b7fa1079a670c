"""Checks what was produced, against an expected text and against the base."""

import os
from collections.abc import Iterator, Sequence

from workers.expectations import OutputExpectation
from workers.protocol import Check
from workers.runtimes import Reading

_CONTEXT = 40


def first_difference(names: tuple[str, str], texts: tuple[str, str]) -> tuple[int, str]:
    """The position, counted from 1, and both texts around it."""
    at = len(os.path.commonprefix(texts))  # noqa: RUF071
    start, width = max(0, at - _CONTEXT), max(map(len, names))
    rows = (
        f"{name:>{width}}: {'…' * (start > 0)}{text[start : at + _CONTEXT]!r}{'…' * (len(text) > at + _CONTEXT)}"
        for name, text in zip(names, texts, strict=True)
    )
    return at + 1, "\n".join(rows)


def _texts(readings: Sequence[Reading]) -> list[str]:
    return list(dict.fromkeys(reading.text for reading in readings if reading.text is not None))


def check_output(expect: OutputExpectation, head: Sequence[Reading], base: Sequence[Reading]) -> Iterator[Check]:
    """Every launch counts: text that is wrong only sometimes is wrong."""
    texts = _texts(head)
    if not texts:
        if expect.equals is not None or expect.contains or expect.same_as_base:
            yield Check(name="output", status="unknown", message="this runtime produces no text to check")
        return
    if expect.equals is not None:
        yield _equals(expect.equals.strip(), texts)
    if expect.contains:
        found = all(expect.contains in text for text in texts)
        message = f"output {'contains' if found else 'lacks'} {expect.contains!r}"
        yield Check(name="output", status="passed" if found else "failed", message=message)
    # An exact expected text says what is right, so it can also bless a change from the base.
    by_default = head[0].text_is_answer and expect.equals is None
    binding = by_default if expect.same_as_base is None else expect.same_as_base
    base_texts = _texts(base)
    if binding and not any(text.strip() for text in texts + base_texts):
        yield Check(name="output", status="unknown", message="there was no output to check")
    elif base_texts:
        yield from _against_base(texts, base_texts, binding, demanded=bool(expect.same_as_base))


def _equals(expected: str, texts: list[str]) -> Check:
    for text in texts:
        if text.strip() != expected:
            at, detail = first_difference(("expected", "head"), (expected, text.strip()))
            message = f"output differs from the expected text at character {at}"
            return Check(name="output", status="failed", message=message, detail=detail)
    return Check(name="output", status="passed", message="output is the expected text")


def _against_base(texts: list[str], base_texts: list[str], binding: bool, demanded: bool) -> Iterator[Check]:
    if len(base_texts) > 1:
        if binding:
            message = "the base's own output varies between launches, so the head's cannot be compared with it"
            yield Check(name="output", status="unknown" if demanded else "notice", message=message)
    elif changed := [text for text in texts if text != base_texts[0]]:
        at, detail = first_difference(("base", "head"), (base_texts[0], changed[0]))
        message = f"output differs from the base at character {at}"
        yield Check(name="output", status="failed" if binding else "notice", message=message, detail=detail)
    elif base_texts[0]:
        yield Check(name="output", status="passed", message="output is identical to the base's")
