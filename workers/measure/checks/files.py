"""Checks the files that a program wrote, against a reference in the build or against other sides'."""

from collections.abc import Iterator, Sequence

from workers.common.errors import CodeError
from workers.device.flashing import BlobSource
from workers.measure.checks.output import GIVE_A_BASE, NOTHING_TO_COMPARE
from workers.measure.checks.output_changes import OtherOutput
from workers.protocol import Check, CheckCode, CheckStatus, Produced, Role, Tree
from workers.protocol.expectations import FileExpectation


def _hashes(produced: Sequence[Produced], path: str) -> list[str]:
    return list(dict.fromkeys(one.files[path] for one in produced if path in one.files))


def check_file(
    expect: FileExpectation,
    head: Sequence[Produced],
    others: Sequence[OtherOutput],
    accepted: Produced | None,
    *,
    tree: Tree,
    blobs: BlobSource,
    needs_no_comparison: bool,
) -> Iterator[Check]:
    from workers.measure.checks import arrays

    def check(
        status: CheckStatus, code: CheckCode, message: str, advice: str | None = None, side: Role | None = None
    ) -> Check:
        message = f"{expect.path} {message}"
        return Check(name="file", status=status, code=code, side=side, message=message, advice=advice)

    def against(title: str, ours: Sequence[str], theirs: str, side: Role | None = None) -> Check:
        try:
            reference = arrays.load(blobs.fetch(theirs), expect.dtype)
        except CodeError as error:
            advice = "correct `dtype` or `reference` under expect.files"
            return check("unknown", "unreadable", f"of {title} {error}", advice, side)
        for sha256 in ours:
            try:
                agrees, how = arrays.difference(expect, arrays.load(blobs.fetch(sha256), expect.dtype), reference)
            except CodeError as error:
                return check("failed", "unreadable", str(error))
            if not agrees:
                return check("failed", "differs", f"differs from {title}: {how}", side=side)
        return check("passed", "matches", f"agrees with {title}: {how}", side=side)

    ours = _hashes(head, expect.path)
    if expect.reference:
        if stored := [file.sha256 for file in tree.files if file.path == expect.reference]:
            yield against(expect.reference, ours, stored[0])
        else:
            message = f"lacks its reference {expect.reference} in the build"
            yield check("unknown", "nothing_to_compare", message, "put it there, with `add` on the build")
        return

    compared = [(other, hashes) for other in others if (hashes := _hashes(other.produced, expect.path))]
    if accepted and expect.path in accepted.files:
        result = against("the accepted one", ours, accepted.files[expect.path])
        # Matching the accepted file passes. On a mismatch, the base shows whether this change is the cause.
        if result.status == "passed" or not any(other.role == "base" for other, _ in compared):
            yield result
            compared = [row for row in compared if row[0].role == "reference"]
        else:
            yield check("notice", "differs", "differs from the accepted one")
    for other, hashes in compared:
        if against(other.title, hashes, hashes[0]).status == "failed":
            yield check(
                "unknown",
                "varies",
                f"of {other.title} has NaN or varies past the tolerance, so it cannot be compared with",
                "raise `atol` or `rtol` under expect.files, or give it a `reference`",
                other.role,
            )
        else:
            yield against(other.title, ours, hashes[0], other.role)
    if not compared and not (accepted and expect.path in accepted.files):
        yield (
            against("its own first launch", ours, ours[0])
            if needs_no_comparison
            else check("unknown", "nothing_to_compare", NOTHING_TO_COMPARE, GIVE_A_BASE)
        )
