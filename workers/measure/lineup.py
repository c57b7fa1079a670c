"""The arms that a cell sets side by side, less those that were not built or cannot work."""

from dataclasses import dataclass, field

from workers.errors import Unfit
from workers.measure import error_checks, preflight
from workers.measure.bench import Arm, Bench
from workers.measure.failures import Failure
from workers.measure.stage import Stage
from workers.protocol import BASELINE_RUN, RUN, Cell, Check, JobOrder, Role
from workers.runtimes.android_app import AppOptions

_CARRY = f"after a rename, run `phonerack baseline {BASELINE_RUN} --carry-to {RUN}`"


@dataclass
class Lineup:
    head: Arm
    others: list[Arm] = field(default_factory=list)
    gaps: list[Check] = field(default_factory=list)
    identical: list[Role] = field(default_factory=list)


def line_up(order: JobOrder, cell: Cell) -> Lineup:
    def arm(role: Role, name: str, of: Cell, revision: Role) -> Arm | None:
        tree, files = order.trees.get(of.build, {}).get(revision), of.files.get(revision, {})
        if tree is None or files.keys() != of.files.get("head", {}).keys():
            return None
        # A copy of an output that a local run left in the build is not an input.
        outputs = {file.path for file in cell.expect.files or ()}
        tree = tree.model_copy(update={"files": [file for file in tree.files if file.path not in outputs]})
        return Arm(role, name, of, tree, files)

    head = arm("head", "head", cell, "head")
    assert head, "cells whose head was not built are never handed out"
    lineup = Lineup(head)
    wanted: dict[Role, Arm | None] = {role: arm(role, role, cell, role) for role in order.against}
    if cell.reference not in (None, cell.index) and order.noise_pairs is None:
        reference = order.references.get(cell.reference)
        wanted["reference"] = arm("reference", order.reference_name, reference, "head") if reference else None
    gaps: dict[Role, Check] = {
        "base": Check(
            name="base",
            status="unknown",
            code="side_unusable",
            message="the base is unusable: it was not built",
            advice=error_checks.another_side("base"),
        ),
        "baseline": Check(
            name="base",
            status="unknown" if order.baseline_required else "notice",
            code="not_in_baseline",
            message="the baseline lacks this build or model, so nothing was compared with it",
            advice=f"{_CARRY}; or {error_checks.another_side('baseline')}" if order.baseline_required else None,
        ),
        "reference": Check(
            name="base",
            status="notice",
            code="side_unusable",
            message=f"{order.reference_name} cannot run on this phone",
        ),
    }
    for role, other in wanted.items():
        if other is None:
            lineup.gaps.append(gaps[role].model_copy(update={"side": role}))
        elif head.same_inputs(other) and order.noise_pairs is None:
            lineup.identical.append(role)
        else:
            lineup.others.append(other)
    return lineup


def stage_arms(bench: Bench, lineup: Lineup) -> dict[Role, Stage] | Check:
    """Other arms that cannot work leave the lineup. If the head cannot, the check that says so is returned."""
    stages: dict[Role, Stage] = {}
    doomed: dict[Role, Failure] = {}
    unfit: Unfit | None = None
    for arm in [lineup.head, *lineup.others]:
        try:
            stage = Stage(bench, arm)
            if bench.order.measure.preflight:
                preflight.check_arm(bench, arm, stage.options, list(stage.apks.values()))
            stages[arm.role] = stage
        except (Failure, Unfit) as error:
            unfit = error if isinstance(error, Unfit) and arm.role == "head" else unfit
            doomed[arm.role] = error if isinstance(error, Failure) else Failure("unfit", f"cannot run here: {error}")
    if unfit and not {"base", "baseline"} & stages.keys():
        raise unfit
    if unfit:  # dropping a phone may be meant, but other phones' passes must not hide it
        return Check(
            name="preflight",
            status="unknown",
            code="head_unsupported",
            message=f"the base fits this phone and the head does not: {unfit}",
            advice="if that is meant, leave the phone out with the suite's `phones`",
        )
    if failure := doomed.get("head"):
        shared = "base" in lineup.identical or any(role in doomed for role in ("base", "baseline"))
        message = f"the program {failure}; nothing was pushed" + ("; the base fails too" if shared else "")
        check = error_checks.failure_check(
            "preflight", "unknown" if shared else "failed", "cannot_start", message, failure
        )
        return check.model_copy(update={"failure": failure.kind})
    for arm in [arm for arm in lineup.others if arm.role in doomed]:
        lineup.others.remove(arm)
        message = f"{arm.title} is {'no reference' if arm.role == 'reference' else 'unusable'}: it {doomed[arm.role]}"
        check = error_checks.failure_check(
            "base",
            "notice" if arm.role == "reference" else "unknown",
            "side_unusable",
            message,
            doomed[arm.role],
            error_checks.another_side(arm.role),
            arm.role,
        )
        lineup.gaps.append(check.model_copy(update={"failure": doomed[arm.role].kind}))
    options = stages["head"].options
    replace = isinstance(options, AppOptions) and options.replace_installed
    bench.apps.refuse_conflicts([apk for stage in stages.values() for apk in stage.apks.values()], replace=replace)
    return stages
