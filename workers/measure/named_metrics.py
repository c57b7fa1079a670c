"""Limits and checks the metrics whose names come from a program's output, such as one for each operator."""

from collections.abc import Collection, Iterator, Mapping, Sequence

from workers.common.secret_masking import SecretMasker
from workers.common.text import plural, some
from workers.measure.metric_policy import MetricPolicy
from workers.measure.variant import Variant
from workers.protocol import Cell, Check, CheckStatus, JobOrder
from workers.runtimes.metrics import group_of

MOST_NAMES = 300
_MOST_TOLD = 3


class MetricNames:
    """The names that a cell's launches have printed. A name that changes in every launch cannot flood the results."""

    def __init__(self, masker: SecretMasker) -> None:
        self._masker = masker
        self._known: set[str] = set()
        self._refused: dict[str, str] = {}  # the first of each group

    def admit(self, row: Mapping[str, float], groups: Collection[str]) -> dict[str, float]:
        """The row without the names that are past the limit, or that hold a secret."""
        kept = {}
        for name, value in row.items():
            if (group := group_of(name, groups)) and name not in self._known:
                if len(self._known) >= MOST_NAMES or self._masker.text(name) != name:
                    if group not in self._refused:
                        self._refused[group] = self._masker.text(name)
                    continue
                self._known.add(name)
            kept[name] = value
        return kept

    def checks(self, cell: Cell, order: JobOrder) -> Iterator[Check]:
        for group, first in self._refused.items():
            is_needed = not MetricPolicy(cell, order.measure).only_explains(first) or group in cell.expect.metric_bounds
            yield Check(
                name="metric",
                status="unknown" if is_needed else "notice",
                code="too_many_names",
                metric=group,
                message=f"names such as {first} were left out: a case keeps {MOST_NAMES}, and none with a secret",
                advice="narrow the regex's (?P<name>) group; `sum: true` adds up the lines that share a name",
            )


def check_names(
    policy: MetricPolicy, head: Collection[str], other: Variant, theirs: Collection[str]
) -> Iterator[Check]:
    """Tells of the names that only one side prints. If they decide, a lost one leaves the case without a verdict."""
    for group in policy.groups:
        ours, others = ({name for name in side if policy.group(name) == group} for side in (head, theirs))
        for title, alone, is_a_gap in (
            ("the head", ours - others, not ours & others),
            (other.title, others - ours, True),
        ):
            if alone:
                decides = (
                    is_a_gap and other.role != "reference" and any(policy.decides(one, other.role) for one in alone)
                )
                status: CheckStatus = "unknown" if decides else "notice"
                yield Check(
                    name="metric",
                    status=status,
                    code="names_differ",
                    metric=group,
                    side=other.role,
                    message=f"only {title} prints {some(sorted(alone), _MOST_TOLD)}, so nothing was compared there",
                    advice="if that is meant, list it under the suite's known_failures with `checks: metric`"
                    if decides
                    else None,
                )


def bounds_for_each(policy: MetricPolicy, head: Collection[str]) -> dict[str, str]:
    """The suite's bounds, with that of a group set on each of its names that has none of its own."""
    bounds = policy.cell.expect.metric_bounds
    shared = {name: bounds[group] for name in head if (group := policy.group(name)) and group in bounds}
    return shared | {name: bound for name, bound in bounds.items() if name not in policy.groups}


def folded(policy: MetricPolicy, checks: Sequence[Check]) -> list[Check]:
    """Of a group's checks that are alike, keeps the worst few, and says how many more there were. Failures all stay."""
    kept, alike = [], dict[tuple[str | None, ...], list[Check]]()
    for check in checks:
        if check.status != "failed" and (group := policy.group(check.metric or "")):
            alike.setdefault((group, check.status, check.code, check.side), []).append(check)
        else:
            kept.append(check)
    for (group, *_), own in alike.items():
        worst = sorted(own, key=lambda check: -check.severity)[:_MOST_TOLD]
        if more := len(own) - len(worst):
            message = f"{worst[-1].message}; likewise {plural(more, 'more name')} of {group}"
            worst[-1] = worst[-1].model_copy(update={"message": message})
        kept += worst
    return kept
