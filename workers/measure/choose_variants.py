"""Chooses the variants that a cell compares, leaving out those that were not built or cannot run."""

from dataclasses import dataclass, field

from workers.common.errors import UnsupportedOnPhone
from workers.measure.checks import crashes
from workers.measure.context import JobContext
from workers.measure.launch import preflight
from workers.measure.launch.failures import Failure
from workers.measure.launch.setup import LaunchSetup
from workers.measure.variant import Variant
from workers.protocol import BASELINE_RUN, RUN, Cell, Check, JobOrder, Role
from workers.runtimes import AppOptions

_CARRY = f"after a rename, run `phonerack baseline {BASELINE_RUN} --carry-to {RUN}`"


@dataclass
class Variants:
    """The head and the other variants that a cell compares it with.

    `gaps` has a check for each side that is missing or unusable. `identical` lists the sides that need no launch
    because their inputs equal the head's.
    """

    head: Variant
    others: list[Variant] = field(default_factory=list)
    gaps: list[Check] = field(default_factory=list)
    identical: list[Role] = field(default_factory=list)


def choose_variants(order: JobOrder, cell: Cell) -> Variants:
    def variant(role: Role, name: str, of: Cell, revision: Role) -> Variant | None:
        tree, files = order.trees.get(of.build, {}).get(revision), of.flashed(revision)
        if tree is None or files.keys() != of.flashed("head").keys():
            return None
        # A copy of an output that a local run left in the build is not an input. One of the `artifacts` can be.
        outputs = {file.path for file in cell.expect.files or ()}
        tree = tree.model_copy(update={"files": [file for file in tree.files if file.path not in outputs]})
        return Variant(role, name, of, tree, files)

    head = variant("head", "head", cell, "head")
    assert head, "cells whose head was not built are never handed out"
    sides = Variants(head)
    wanted: dict[Role, Variant | None] = {role: variant(role, role, cell, role) for role in order.against}
    if cell.reference not in (None, cell.index) and order.noise_pairs is None:
        reference = order.references.get(cell.reference)
        wanted["reference"] = variant("reference", order.reference_name, reference, "head") if reference else None
    gaps: dict[Role, Check] = {
        "base": Check(
            name="base",
            status="unknown",
            code="side_unusable",
            message="the base is unusable: it was not built",
            advice=crashes.another_side("base"),
        ),
        "baseline": Check(
            name="base",
            status="unknown" if order.baseline_required else "notice",
            code="not_in_baseline",
            message="the baseline lacks this build or model, so nothing was compared with it",
            advice=f"{_CARRY}; or {crashes.another_side('baseline')}" if order.baseline_required else None,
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
            sides.gaps.append(gaps[role].model_copy(update={"side": role}))
        elif head.same_inputs(other) and order.noise_pairs is None:
            sides.identical.append(role)
        else:
            sides.others.append(other)
    return sides


def set_up_variants(context: JobContext, sides: Variants) -> dict[Role, LaunchSetup] | Check:
    """Returns each variant's launch setup, or the check that explains why the head cannot run.

    Other variants that cannot run are removed from `sides`.
    """
    setups: dict[Role, LaunchSetup] = {}
    broken: dict[Role, Failure] = {}
    unfit: UnsupportedOnPhone | None = None
    for variant in [sides.head, *sides.others]:
        try:
            setup = LaunchSetup(context, variant)
            if context.order.measure.preflight:
                preflight.check_variant(context, variant, setup.options, list(setup.apks.values()))
            setups[variant.role] = setup
        except (Failure, UnsupportedOnPhone) as error:
            unfit = error if isinstance(error, UnsupportedOnPhone) and variant.role == "head" else unfit
            broken[variant.role] = (
                error if isinstance(error, Failure) else Failure("unfit", f"cannot run here: {error}")
            )
    if unfit and not {"base", "baseline"} & setups.keys():
        raise unfit
    if unfit:  # dropping a phone may be meant, but other phones' passes must not hide it
        return Check(
            name="preflight",
            status="unknown",
            code="head_unsupported",
            message=f"the base fits this phone and the head does not: {unfit}",
            advice="if that is meant, leave the phone out with the suite's `phones`",
        )
    if failure := broken.get("head"):
        shared = "base" in sides.identical or any(role in broken for role in ("base", "baseline"))
        message = f"the program {failure}; nothing was pushed" + ("; the base fails too" if shared else "")
        check = crashes.failure_check("preflight", "unknown" if shared else "failed", "cannot_start", message, failure)
        return check.model_copy(update={"failure": failure.kind})
    for variant in [variant for variant in sides.others if variant.role in broken]:
        sides.others.remove(variant)
        standing = "no reference" if variant.role == "reference" else "unusable"
        message = f"{variant.title} is {standing}: it {broken[variant.role]}"
        check = crashes.failure_check(
            "base",
            "notice" if variant.role == "reference" else "unknown",
            "side_unusable",
            message,
            broken[variant.role],
            crashes.another_side(variant.role),
            variant.role,
        )
        sides.gaps.append(check.model_copy(update={"failure": broken[variant.role].kind}))
    options = setups["head"].options
    replace = isinstance(options, AppOptions) and options.replace_installed
    context.apps.refuse_conflicts([apk for setup in setups.values() for apk in setup.apks.values()], replace=replace)
    return setups
