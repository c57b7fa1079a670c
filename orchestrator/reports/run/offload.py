"""Builds the table rows that show where the work ran: by model and delegate, and by phone and backend."""

from collections.abc import Collection, Iterator

from humanize import naturalsize

from orchestrator.api_models.runs import CaseView, JobView, RunView
from orchestrator.reports.run.rows import case_name
from workers.protocol.offload import Offload

HEADERS = ("model", "subgraph", "backend", "took", "partitions", "splits", "weights")
RUN_HEADERS = ("phone", "case", *HEADERS, "on the base")
ANSWER_HEADERS = (
    "phone",
    "model",
    "quantisation",
    "backend",
    "case",
    "runs",
    "accelerated",
    "faster than CPU",
    "why not",
)


def cells(entry: Offload) -> tuple[str, ...]:
    subgraph = " ".join(str(part) for part in (entry.subgraph, entry.subgraph_name) if part is not None)
    splits = "" if entry.splits is None else str(entry.splits)
    if entry.batch_splits not in (None, entry.splits):
        splits += f" ({entry.batch_splits} in batches)"
    return (
        entry.model or "",
        subgraph,
        entry.backend + (f" ({entry.hardware})" if entry.hardware not in (None, entry.backend) else ""),
        entry.share_text,
        "" if entry.partitions is None else str(entry.partitions),
        splits,
        ", ".join(f"{backend} {naturalsize(count)}" for backend, count in entry.weight_bytes.items()),
    )


def _cells_of_a_job(job: JobView) -> Iterator[CaseView]:
    """Returns the first case of each cell. The cell's other cases share its launches."""
    firsts = {tuple(one.started_at for one in case.launches): case for case in reversed(job.cases) if case.launches}
    return reversed(firsts.values())


def run_rows(run: RunView) -> list[tuple[str, ...]]:
    """Returns a run's offload rows, without the cases that were only meant to run on the CPU."""
    return [
        (job.phone_label, case_name(job, case), *cells(entry), _on_the_base(entry, index, case))
        for job in run.jobs
        for case in _cells_of_a_job(job)
        if case.acceleration or any(entry.backend != "cpu" for entry in (*case.offload, *case.base_offload))
        for index, entry in enumerate(case.offload)
    ]


def _on_the_base(entry: Offload, index: int, case: CaseView) -> str:
    """Describes the base's matching offload entry, where it differs from this one."""
    if not case.base_offload:
        return ""
    alike = [old for old in case.base_offload if (old.backend, old.subgraph) == (entry.backend, entry.subgraph)]
    nth = sum((one.backend, one.subgraph) == (entry.backend, entry.subgraph) for one in case.offload[:index])
    if nth >= len(alike):
        return "not used"
    labels = ("{}", "{} partitions", "{} splits", "{}")
    pairs = zip(labels, cells(alike[nth])[3:], cells(entry)[3:], strict=True)
    return "; ".join(label.format(old) for label, old, new in pairs if old and old != new) or "the same"


def _rest_of_name(job: JobView, case: CaseView, shown: Collection[str]) -> str:
    """Returns the case's name without the settings that have columns of their own."""
    name = case_name(job, case)
    for key, value in case.params.items():
        if value in shown or key in ("backend", "delegate") or (key == "device" and "," not in str(value)):
            name = name.replace(f" {key}={value}", "")
    return name


def answer_rows(run: RunView) -> list[tuple[str, ...]]:
    """Returns the acceleration table's rows: whether each case runs, is accelerated, and is faster than the CPU."""

    def word(answer: bool | None, asked: bool | None) -> str:
        return "" if not asked else {True: "yes", False: "no", None: "unknown"}[answer]

    rows: list[tuple[str, ...]] = []
    for job in run.jobs:
        for case in job.cases:
            if found := case.acceleration:
                model = case.models.get("model")
                names = (str(case.params.get("model", "")), (model and model.quantisation) or "", found.backend)
                answers = (word(found.runs, True), word(found.accelerated, found.runs))
                faster = word(found.faster_than_cpu, found.accelerated)
                rows.append(
                    (job.phone_label, *names, _rest_of_name(job, case, names), *answers, faster, found.obstacle or "")
                )
    return rows
