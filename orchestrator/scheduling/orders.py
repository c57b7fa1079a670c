"""Builds the `JobOrder` message, which holds all that a worker needs to run a job."""

from sqlalchemy.orm import Session

from orchestrator.alerts.record_run import enters_history
from orchestrator.api_models.runs import NIGHTLY
from orchestrator.planning.renames import OldNames, builds_in, models_in
from orchestrator.planning.submission import SuiteRequest
from orchestrator.scheduling.baseline_builds import baseline_tree, old_names
from orchestrator.scheduling.reboot_blame import control_launches, suspect_cell
from orchestrator.scheduling.runs import builds_of, cells_left
from orchestrator.store.baselines import accepted_outputs
from orchestrator.store.durations import usual_noise
from orchestrator.store.run_views import view_job
from orchestrator.store.tables import Job, Run
from workers.protocol import Cell, File, JobOrder
from workers.runtimes.metrics import mostly_throttled


def job_order(session: Session, job: Job) -> JobOrder:
    run, soc = job.run, job.phone_facts["soc"]
    suite = job.request
    trees: dict[str, dict[str, object]] = {}
    for build in builds_of(job):
        if build.status == "built" and build.side != "baseline":
            trees.setdefault(build.name, {})[build.side] = build.tree
    suspect = suspect_cell(session, job)
    cells = [suite.cells[index].on(soc) for index in sorted(cells_left(job), key=lambda index: index != suspect)]
    accepted = accepted_outputs(session, job, cells)
    cells = [cell.model_copy(update={"accepted": accepted.get(cell.index)}) for cell in cells]
    if job.baseline:
        for name, own in trees.items():
            if tree := baseline_tree(job, name):
                own["baseline"] = tree
        cells = with_baseline(cells, job, job.baseline)
    wanted = [suite.cells[cell.reference] for cell in cells if cell.reference is not None]
    references = {cell.index: cell.on(soc) for cell in wanted if cell.serves(soc)}
    return JobOrder(
        job_key=f"{job.id} {run.started_at.isoformat()}",
        phone=job.phone.facts,
        alias=job.phone.alias,
        tags=job.phone.tags,
        adb_serial=job.phone.adb_serial or job.phone_id,
        idle_c=job.phone.idle_c,
        runtime=suite.runtime,
        measure=suite.measure,
        cells=cells,
        references=references,
        reference_name=suite.reference_name,
        trees=trees,
        against=[*(["base"] if run.base else []), *(["baseline"] if job.baseline else [])],
        baseline_required=_needs_the_baseline(job, suite),
        family_size=run.family_size,
        noise_pairs=run.submission.noise_pairs,
        seed=job.seed,
        spent_s=job.spent_s,
        control=control_launches(session, job),
        feeds_trends=enters_history(run),
        noise=usual_noise(session, run.project, job.suite, job.phone_id) if run.base or job.baseline else {},
        one_at_a_time=bool(job.lab_faults or job.spent_s),
        profile=run.submission.profile,
        fail_fast=run.submission.fail_fast,
        changed_sources=run.submission.changed_sources,
    )


def _needs_the_baseline(job: Job, suite: SuiteRequest) -> bool:
    """Whether a cell that is missing from the baseline gets no verdict.

    A nightly run is exempt if no build or model vanished, so that it can add new ones.
    """
    if not job.baseline or job.run.trigger != NIGHTLY:
        return True
    names = old_names(job)
    old = job.baseline.submission.suites[names.suite]
    builds, models = builds_in(suite) | {*names.builds.values()}, models_in(suite) | {*names.models.values()}
    return not (builds_in(old) <= builds and models_in(old) <= models)


def with_baseline(cells: list[Cell], job: Job, baseline: Run) -> list[Cell]:
    """Add to each cell the files that it had in the baseline run, and the values measured then on this phone."""
    soc, names = job.phone_facts["soc"], old_names(job)
    old_suite = baseline.submission.suites[names.suite]
    old_cells = [cell.on(soc) for cell in old_suite.cells if cell.serves(soc)]
    old_jobs = [old for old in baseline.jobs if (old.suite, old.phone_id) == (names.suite, job.phone_id)]
    old_cases = [case for old in old_jobs for case in view_job(old).cases]

    def completed(cell: Cell) -> Cell:
        own = [plan.params for plan in cell.cases]
        pinned = {
            case.name: {
                name: metric.value for name, metric in case.metrics.items() if not mostly_throttled(metric.throttled)
            }
            for case in old_cases
            if case.build == names.builds.get(cell.build, cell.build) and case.params in own
        }
        found = {option: _old_file(cell, option, old_cells, names) for option in cell.files.get("head", {})}
        files = cell.files | {"baseline": {option: file for option, file in found.items() if file}}
        return cell.model_copy(update={"files": files, "pinned": pinned})

    return [completed(cell) for cell in cells]


def _old_file(cell: Cell, option: str, old_cells: list[Cell], names: OldNames) -> File | None:
    """Find the baseline run's file for the same entry of `models`: by matching cell, or else by file name."""
    then = names.models.get(name := str(cell.model_of(option)), name)
    had = [(key, old.model_of(key), file) for old in old_cells for key, file in old.files.get("head", {}).items()]
    keys = {key for key, _, _ in had}
    if option in cell.inputs and option not in keys:
        if moved := {file for _, entry, file in had if entry == then}:  # as from {model} to {its_name}
            return moved.pop() if len(moved) == 1 else None
        if keys <= cell.files["head"].keys():
            return cell.files["head"][option]  # the suite has gained this file, so both sides get it, as a base does
    named = [old for old in old_cells if old.model_of(option) == then]
    twins = [old for old in named if old.params | {option: then} == cell.params | {option: then}]
    namesakes = [old for old in named if old.files["head"][option].path == cell.files["head"][option].path]
    files = {old.files["head"][option] for old in twins or namesakes}
    return files.pop() if len(files) == 1 else None
