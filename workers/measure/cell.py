"""Measures one cell: runs preflight checks, pushes the files, launches the variants and checks the results.

Damaged files are ruled out before a failure is blamed on the code.
"""

import logging
from contextlib import ExitStack

from workers.common.errors import HostError, PhonerackError, UnsupportedOnPhone
from workers.measure.budget import Budget
from workers.measure.case_results import CaseChecker, CellEvidence
from workers.measure.checks import acceleration, crashes
from workers.measure.checks.conditions import condition_notice
from workers.measure.choose_variants import Variants, choose_variants, set_up_variants
from workers.measure.context import JobContext
from workers.measure.launch.failures import NoVerdict, raised
from workers.measure.launch.launcher import Launcher
from workers.measure.launch.setup import LaunchSetup
from workers.measure.metric_policy import MetricPolicy
from workers.measure.rounds import Pairing, run_alone, run_sustained
from workers.measure.variant import Variant
from workers.protocol import CaseResult, Cell, Check, LaunchRecord, Role
from workers.runtimes.registry import load_runtime

log = logging.getLogger(__name__)


def measure_cell(context: JobContext, cell: Cell, cells_left: int = 1) -> tuple[list[LaunchRecord], list[CaseResult]]:
    """Measures one cell, and returns its launches and case results.

    `cells_left` includes this cell, which gets an equal share of the time that remains.
    """
    sides = choose_variants(context.order, cell)
    try:
        setups = set_up_variants(context, sides)
        if isinstance(setups, Check):
            _rule_out_a_damaged_copy(context, sides.head)
            return [], _refused(context, sides.head, setups)
        return _measure(context, sides, setups, cells_left)
    except UnsupportedOnPhone as error:
        return [], cell.unmeasured(str(error), skipped=True)
    except NoVerdict as error:
        return [], cell.unmeasured(str(error), skipped=False)
    except (PhonerackError, OSError):
        raise
    except Exception as error:  # such as a bug in a plugin's `command`, which other cells may not hit
        log.exception("cell crashed", extra={"cell": cell.index})
        reason = f"a fault in Phonerack or the runtime '{context.order.runtime}': {raised(error)}"
        return [], cell.unmeasured(f"{reason}; have it fixed, then `phonerack rerun`", skipped=False)


def _rule_out_a_damaged_copy(context: JobContext, head: Variant) -> None:
    """Raises HostError if preflight read a damaged file. A power cut can truncate the host's copies."""
    files = (*head.files.values(), *head.tree.files)
    if damaged := [file.path for file in files if context.blobs.drop_if_damaged(file.sha256)]:
        raise HostError(f"{damaged[0]} was damaged in the host's store")


def _refused(context: JobContext, head: Variant, check: Check) -> list[CaseResult]:
    return head.cell.results(
        checks=[check],
        failure=check.failure,
        models=context.contents.model_facts(head.files),
        acceleration=acceleration.answers(
            head.cell.expect.backend or context.asked_by(head), check.failure or "unfit", None
        ),
    )


def _measure(
    context: JobContext, sides: Variants, setups: dict[Role, LaunchSetup], cells_left: int
) -> tuple[list[LaunchRecord], list[CaseResult]]:
    cell, variants = sides.head.cell, [sides.head, *sides.others]
    policy, trees = MetricPolicy(cell, context.order.measure), [variant.tree for variant in variants]
    files = {variant.folder_of(option): file for variant in variants for option, file in variant.files.items()}
    for _ in range(2):
        context.flasher.flash(trees, files)
        with ExitStack() as cleanup:
            LaunchSetup.set_up(list(setups.values()), context.phone, cleanup)
            _run_control(context, sides, setups)
            evidence = _gather(context, policy, sides, setups, cells_left)
        cases = CaseChecker(context, policy, evidence).cases()
        statuses = (check.status for case in cases for check in case.checks)
        trouble = crashes.failures(evidence.observations) or "failed" in statuses
        if not trouble or not context.flasher.discard_damaged(trees, files):
            return [seen.launch for seen in evidence.observations], cases
    message = "its files changed on the phone twice: the program overwrites them, or the storage is failing"
    advice = "make the program write to new files, or test the storage with `phonerack doctor --phone`"
    check = Check(name="launch", status="unknown", code="files_changed", message=message, advice=advice)
    return [], cell.results(checks=[check])


def _run_control(context: JobContext, sides: Variants, setups: dict[Role, LaunchSetup]) -> None:
    """Launches the base first if the head is suspected of rebooting this phone. These launches give no samples."""
    bases = [variant for variant in sides.others if variant.role != "reference"]
    if bases and sides.head.cell.index == context.order.cells[0].index:
        launcher = Launcher(context, setups, None)
        for _ in range(context.order.control):
            launcher.run(bases[0], "alone")


def _gather(
    context: JobContext, policy: MetricPolicy, sides: Variants, setups: dict[Role, LaunchSetup], cells_left: int
) -> CellEvidence:
    """Makes all of a cell's launches: paired with each other side, alone if need be, and then sustained."""
    order, head, others = context.order, sides.head, sides.others
    runtime = load_runtime(order.runtime)
    # KL divergence needs the other side's logits. With several other sides, use only the last one's, so that all
    # samples measure the same thing.
    hands_over = others and runtime.hands_over(setups["head"].options)
    launcher = Launcher(context, setups, others[-1].role if hands_over else None)
    pinning = setups["head"].pinning
    gaps = [*sides.gaps, *pinning.notices]
    if (refusal := setups["head"].refused_counters) is not None:
        gaps.append(condition_notice("counters_refused", f"simpleperf cannot count here: {refusal}"))
    conditions = [*context.conditions.held, *pinning.conditions]
    evidence = CellEvidence(head, launcher.observations, [], gaps, conditions, sides.identical, pinning.mask)

    sustain_s = 60 * (order.measure.sustained_minutes or 0) if order.noise_pairs is None else 0
    sustaining = [head, *(variant for variant in others if variant.role != "reference")] if sustain_s else []
    for_pairs = Budget(context.budget.left_s - cells_left * sustain_s * len(sustaining))
    share = Budget(for_pairs.left_s / cells_left)
    # A reference comes last, so one that only informs gets the time that the deciding comparisons leave.
    deciding = sum(other.role != "reference" or bool(head.cell.expect.limit) for other in others)
    for index, other in enumerate(others):
        pairing, seconds = Pairing(context, launcher, policy, head, other), share.left_s / max(1, deciding - index)
        if order.noise_pairs is None:
            # Confirming a suspected change matters more than equal shares, so it may use half of later cells' time.
            reserve_s = max(0, for_pairs.left_s - seconds) / 2 if index < deciding else 0
            evidence.rounds.append(pairing.until_known(seconds, reserve_s))
        else:
            evidence.rounds.append(pairing.fixed(order.noise_pairs, seconds))
        if crashes.always_fails(evidence.launches("head")):
            return evidence
    if all(crashes.never_works(round_.other_launches) for round_ in evidence.rounds):
        run_alone(context, launcher, policy, head, share.left_s)
    for variant in order.random_for(head.cell, "sustained").sample(sustaining, len(sustaining)):
        if evidence.readings(variant.role):
            run_sustained(launcher, variant, sustain_s)
    return evidence
