"""One cell from start to end: preflight, flash, launch, judge, and rule out damaged files before blaming the code."""

import logging
from contextlib import ExitStack

from workers.errors import NotThePhone, PhonerackError, Unfit
from workers.measure import acceleration, error_checks
from workers.measure.bench import Arm, Bench, Budget
from workers.measure.circumstances import condition_notice
from workers.measure.failures import NoVerdict, raised
from workers.measure.judging import Evidence, Judge
from workers.measure.launcher import Launcher
from workers.measure.lineup import Lineup, line_up, stage_arms
from workers.measure.policy import Policy
from workers.measure.rounds import Pairing, run_alone, run_sustained
from workers.measure.stage import Stage
from workers.protocol import CaseResult, Cell, Check, Launch, Role
from workers.runtimes.registry import load_runtime

log = logging.getLogger(__name__)


def measure_cell(bench: Bench, cell: Cell, cells_left: int = 1) -> tuple[list[Launch], list[CaseResult]]:
    """`cells_left` includes this one, which gets an equal share of the time that remains."""
    lineup = line_up(bench.order, cell)
    try:
        stages = stage_arms(bench, lineup)
        if isinstance(stages, Check):
            _rule_out_a_damaged_copy(bench, lineup.head)
            return [], _refused(bench, lineup.head, stages)
        return _measure(bench, lineup, stages, cells_left)
    except Unfit as error:
        return [], cell.unmeasured(str(error), skipped=True)
    except NoVerdict as error:
        return [], cell.unmeasured(str(error), skipped=False)
    except (PhonerackError, OSError):
        raise
    except Exception as error:  # a plugin's `command`, say: the other cells may not meet it
        log.exception("cell crashed", extra={"cell": cell.index})
        reason = f"a fault in Phonerack or the runtime '{bench.order.runtime}': {raised(error)}"
        return [], cell.unmeasured(f"{reason}; have it fixed, then `phonerack rerun`", skipped=False)


def _rule_out_a_damaged_copy(bench: Bench, head: Arm) -> None:
    """Preflight reads the host's copies, which a power cut can leave short."""
    files = (*head.files.values(), *head.tree.files)
    if damaged := [file.path for file in files if bench.blobs.drop_if_damaged(file.sha256)]:
        raise NotThePhone(f"{damaged[0]} was damaged in the host's store")


def _refused(bench: Bench, head: Arm, check: Check) -> list[CaseResult]:
    return head.cell.results(
        checks=[check],
        failure=check.failure,
        models=bench.contents.model_facts(head.files),
        acceleration=acceleration.answers(
            head.cell.expect.backend or bench.asked_by(head), check.failure or "unfit", None
        ),
    )


def _measure(
    bench: Bench, lineup: Lineup, stages: dict[Role, Stage], cells_left: int
) -> tuple[list[Launch], list[CaseResult]]:
    cell, arms = lineup.head.cell, [lineup.head, *lineup.others]
    policy, trees = Policy(cell, bench.order.measure), [arm.tree for arm in arms]
    files = {arm.folder_of(option): file for arm in arms for option, file in arm.files.items()}
    for _ in range(2):
        bench.flasher.flash(trees, files)
        with ExitStack() as cleanup:
            Stage.set_up(list(stages.values()), bench.phone, cleanup)
            _run_control(bench, lineup, stages)
            evidence = _gather(bench, policy, lineup, stages, cells_left)
        cases = Judge(bench, policy, evidence).cases()
        statuses = (check.status for case in cases for check in case.checks)
        trouble = error_checks.failures(evidence.observations) or "failed" in statuses
        if not trouble or not bench.flasher.discard_damaged(trees, files):
            return [seen.launch for seen in evidence.observations], cases
    message = "its files changed on the phone twice: the program overwrites them, or the storage is failing"
    advice = "make the program write to new files, or test the storage with `phonerack doctor --phone`"
    check = Check(name="launch", status="unknown", code="files_changed", message=message, advice=advice)
    return [], cell.results(checks=[check])


def _run_control(bench: Bench, lineup: Lineup, stages: dict[Role, Stage]) -> None:
    """The head is suspected of rebooting this phone, so the base goes first. These launches are no samples."""
    bases = [arm for arm in lineup.others if arm.role != "reference"]
    if bases and lineup.head.cell.index == bench.order.cells[0].index:
        launcher = Launcher(bench, stages, None)
        for _ in range(bench.order.control):
            launcher.run(bases[0], "alone")


def _gather(bench: Bench, policy: Policy, lineup: Lineup, stages: dict[Role, Stage], cells_left: int) -> Evidence:
    order, head, others = bench.order, lineup.head, lineup.others
    runtime = load_runtime(order.runtime)
    # Distances from two different sides would not be one metric, so only the last gets to hand over.
    hands_over = others and runtime.hands_over(stages["head"].options)
    launcher = Launcher(bench, stages, others[-1].role if hands_over else None)
    pinning = stages["head"].pinning
    gaps = [*lineup.gaps, *pinning.notices]
    if (refusal := stages["head"].refused_counters) is not None:
        gaps.append(condition_notice("counters_refused", f"simpleperf cannot count here: {refusal}"))
    conditions = [*bench.conditions.held, *pinning.conditions]
    evidence = Evidence(head, launcher.observations, [], gaps, conditions, lineup.identical, pinning.mask)

    sustain_s = 60 * (order.measure.sustained_minutes or 0) if order.noise_pairs is None else 0
    sustaining = [head, *(arm for arm in others if arm.role != "reference")] if sustain_s else []
    for_pairs = Budget(bench.budget.left_s - cells_left * sustain_s * len(sustaining))
    share = Budget(for_pairs.left_s / cells_left)
    # A reference comes last, so one that only informs gets the time that the deciding comparisons leave.
    deciding = sum(other.role != "reference" or bool(head.cell.expect.limit) for other in others)
    for index, other in enumerate(others):
        pairing, seconds = Pairing(bench, launcher, policy, head, other), share.left_s / max(1, deciding - index)
        if order.noise_pairs is None:
            # A suspicion matters more than even shares, so confirming it may take half of the later cells' time.
            reserve_s = max(0, for_pairs.left_s - seconds) / 2 if index < deciding else 0
            evidence.rounds.append(pairing.until_known(seconds, reserve_s))
        else:
            evidence.rounds.append(pairing.fixed(order.noise_pairs, seconds))
        if error_checks.hopeless(evidence.launches("head")):
            return evidence
    if all(error_checks.never_works(round_.other_launches) for round_ in evidence.rounds):
        run_alone(bench, launcher, policy, head, share.left_s)
    for arm in order.random_for(head.cell, "sustained").sample(sustaining, len(sustaining)):
        if evidence.readings(arm.role):
            run_sustained(launcher, arm, sustain_s)
    return evidence
