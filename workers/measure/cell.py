"""One cell from start to end: preflight, flash, launch, judge, and rule out damaged files before blaming the code."""

import random
from contextlib import ExitStack
from dataclasses import dataclass, field

from workers.errors import Unfit
from workers.measure import acceleration, error_checks, preflight
from workers.measure.bench import Arm, Bench, Budget
from workers.measure.failures import Failure
from workers.measure.judging import Evidence, Judge
from workers.measure.launcher import Launcher
from workers.measure.policy import Policy
from workers.measure.rounds import Pairing, run_alone, run_sustained
from workers.measure.stage import Stage
from workers.protocol import CaseResult, Cell, Check, JobOrder, Launch, Role, conclude
from workers.runtimes.registry import load_runtime


@dataclass
class _Lineup:
    head: Arm
    others: list[Arm] = field(default_factory=list)
    gaps: list[Check] = field(default_factory=list)
    identical: list[Role] = field(default_factory=list)


def _line_up(order: JobOrder, cell: Cell) -> _Lineup:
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
    lineup = _Lineup(head)
    wanted: dict[Role, Arm | None] = {role: arm(role, role, cell, role) for role in order.against}
    if cell.reference not in (None, cell.index) and order.noise_pairs is None:
        reference = order.references.get(cell.reference)
        wanted["reference"] = arm("reference", order.reference_name, reference, "head") if reference else None
    gaps: dict[Role, Check] = {
        "base": Check(name="base", status="unknown", message="the base is unusable: it was not built"),
        "baseline": Check(
            name="base",
            status="unknown" if order.baseline_required else "notice",
            message="the baseline lacks this build or model, so nothing was compared with it",
        ),
        "reference": Check(name="base", status="notice", message=f"{order.reference_name} cannot run on this phone"),
    }
    for role, other in wanted.items():
        if other is None:
            lineup.gaps.append(gaps[role])
        elif head.same_inputs(other) and order.noise_pairs is None:
            lineup.identical.append(role)
        else:
            lineup.others.append(other)
    return lineup


def measure_cell(bench: Bench, cell: Cell, cells_left: int = 1) -> tuple[list[Launch], list[CaseResult]]:
    """`cells_left` includes this one, which gets an equal share of the time that remains."""
    lineup = _line_up(bench.order, cell)
    try:
        stages = _stage(bench, lineup)
        if isinstance(stages, Check):
            return [], _refused(bench, lineup.head, stages)
        return _measure(bench, lineup, stages, cells_left)
    except Unfit as error:
        return [], cell.unmeasured("skipped", str(error))


def _stage(bench: Bench, lineup: _Lineup) -> dict[Role, Stage] | Check:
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
            name="preflight", status="unknown", message=f"the base fits this phone and the head does not: {unfit}"
        )
    if failure := doomed.get("head"):
        shared = "base" in lineup.identical or any(role in doomed for role in ("base", "baseline"))
        message = f"the program {failure}; nothing was pushed" + ("; the base fails too" if shared else "")
        check = error_checks.failure_check("preflight", "unknown" if shared else "failed", message, failure)
        return check.model_copy(update={"failure": failure.kind})
    for arm in [arm for arm in lineup.others if arm.role in doomed]:
        lineup.others.remove(arm)
        message = f"{arm.title} is {'no reference' if arm.role == 'reference' else 'unusable'}: it {doomed[arm.role]}"
        check = error_checks.failure_check(
            "base", "notice" if arm.role == "reference" else "unknown", message, doomed[arm.role]
        )
        lineup.gaps.append(check.model_copy(update={"failure": doomed[arm.role].kind}))
    bench.apps.refuse_conflicts([apk for stage in stages.values() for apk in stage.apks.values()])
    return stages


def _refused(bench: Bench, head: Arm, check: Check) -> list[CaseResult]:
    status, reason = conclude([check])
    found = {
        "checks": [check],
        "failure": check.failure,
        "models": bench.contents.model_facts(head.files),
        "acceleration": acceleration.answers(
            head.cell.expect.backend or bench.asked_by(head), check.failure or "unfit", None
        ),
    }
    return [case.model_copy(update=found) for case in head.cell.unmeasured(status, str(reason))]


def _measure(
    bench: Bench, lineup: _Lineup, stages: dict[Role, Stage], cells_left: int
) -> tuple[list[Launch], list[CaseResult]]:
    cell, arms = lineup.head.cell, [lineup.head, *lineup.others]
    policy, trees = Policy(cell, bench.order.measure), [arm.tree for arm in arms]
    files = {arm.folder_of(option): file for arm in arms for option, file in arm.files.items()}
    for _ in range(2):
        bench.flasher.flash(trees, files)
        with ExitStack() as cleanup:
            Stage.set_up(list(stages.values()), bench.phone, cleanup)
            evidence = _gather(bench, policy, lineup, stages, cells_left)
        cases = Judge(bench, policy, evidence).cases()
        trouble = error_checks.failures(evidence.observations) or any(case.status == "failed" for case in cases)
        if not trouble or not bench.flasher.discard_damaged(trees, files):
            return [seen.launch for seen in evidence.observations], cases
    reason = "its files changed on the phone twice: the program overwrites them, or the storage is failing"
    return [], cell.unmeasured("inconclusive", reason)


def _gather(bench: Bench, policy: Policy, lineup: _Lineup, stages: dict[Role, Stage], cells_left: int) -> Evidence:
    order, head, others = bench.order, lineup.head, lineup.others
    runtime = load_runtime(order.runtime)
    # Distances from two different sides would not be one metric, so only the last gets to hand over.
    hands_over = others and runtime.hands_over(stages["head"].options)
    launcher = Launcher(bench, stages, others[-1].role if hands_over else None)
    mask, gaps = stages["head"].mask, list(lineup.gaps)
    if (refusal := stages["head"].refused_counters) is not None:
        gaps.append(Check(name="conditions", status="notice", message=f"simpleperf cannot count here: {refusal}"))
    conditions = [*bench.conditions.held, *([f"pinned to cores {mask}"] if mask else [])]
    evidence = Evidence(head, launcher.observations, [], gaps, conditions, lineup.identical)

    sustain_s = 60 * (order.measure.sustained_minutes or 0) if order.noise_pairs is None else 0
    sustaining = [head, *(arm for arm in others if arm.role != "reference")] if sustain_s else []
    for_pairs = Budget(bench.budget.left_s - cells_left * sustain_s * len(sustaining))
    share = Budget(for_pairs.left_s / cells_left)
    for index, other in enumerate(others):
        pairing, seconds = Pairing(bench, launcher, policy, head, other), share.left_s / (len(others) - index)
        if order.noise_pairs is None:
            # A suspicion matters more than even shares, so confirming it may take half of the later cells' time.
            evidence.rounds.append(pairing.until_known(seconds, max(0, for_pairs.left_s - seconds) / 2))
        else:
            evidence.rounds.append(pairing.fixed(order.noise_pairs, seconds))
        if error_checks.hopeless(evidence.launches("head")):
            return evidence
    if all(error_checks.never_works(round_.other_launches) for round_ in evidence.rounds):
        run_alone(bench, launcher, policy, head, share.left_s)
    for arm in random.sample(sustaining, len(sustaining)):
        if evidence.readings(arm.role):
            run_sustained(launcher, arm, sustain_s)
    return evidence
