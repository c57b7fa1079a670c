"""Defines the sections of a run's report, in order. To add one, write a function here and list it in `SECTIONS`."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from orchestrator.analysis.findings import Finding
from orchestrator.analysis.pytest_cases import is_test
from orchestrator.api_models.runs import CaseView, JobView, RunView
from orchestrator.reports.charts import run_charts
from orchestrator.reports.run import energy, offload, profiles, quality, rows, suite_extras, summary
from orchestrator.reports.run.rows import Row
from orchestrator.reports.run.shapes import Cell, Findings, Level, Lines, Section, Status, Table
from workers.common.text import plural

_NOISE_HEADERS = ("phone", "case", "metric", "median", "noise", "detectable", "pairs", "throttled")
_NOTES: dict[str, Callable[[Row], object]] = {
    "Changes come from neighbouring launches, so the other side's figure is adjusted for drift.": (
        lambda row: row.adjusted_base
    ),
    "A cell to compare with is launched again beside each other cell, so its figure varies.": (
        lambda row: row.comparison and row.comparison.role == "reference" and row.comparison.pairs > 1
    ),
}


@dataclass(frozen=True)
class Report:
    """A run, with the derived data from which its report's sections are built.

    `said` is the headline, which the sections need not repeat. With `units`, a metric such as decode_tps is called
    "decode", and its values end in "t/s". With `terse`, what was not tested is left out if the headline names it all.
    """

    run: RunView
    said: str
    units: bool = False
    terse: bool = False

    @cached_property
    def rows(self) -> list[Row]:
        few = suite_extras.without_most_names(summary.telling_rows(self.run))
        return [row for row in few if not row.case.quality]  # scores have their own table

    @cached_property
    def changed(self) -> list[Row]:
        return [row for row in self.rows if row.changed]

    @cached_property
    def cases(self) -> list[tuple[JobView, CaseView]]:
        return [(job, case) for job in self.run.jobs for case in job.cases]

    @cached_property
    def findings(self) -> list[Finding]:
        """The findings to list. Slowdowns with no advice are left out, since the table of changes reports them."""
        found = summary.findings_below(self.run, self.said)
        return [one for one in found if (one.check, one.status) != ("speed", "failed") or one.advice]

    @cached_property
    def change_lines(self) -> list[str]:
        return rows.change_lines(self.run)

    def sections(self, most: Level = Level.BACKGROUND) -> list[Section]:
        """Returns the non-empty sections, down to the level `most`."""
        wanted = (make for make in SECTIONS if most == Level.BACKGROUND or make not in _BACKGROUND)
        return [one for one in (make(self) for make in wanted) if one.body.items and one.level <= most]


def _metric_table(report: Report, measured: Sequence[Row]) -> Table:
    others = {row.against for row in measured} - {""}
    only = next(iter(others)) if len(others) == 1 else None  # then it can head its own column

    def cells(row: Row) -> tuple[Cell, ...]:
        name, unit = rows.name_and_unit(row.metric) if report.units else (row.metric, "")
        known = " (known)" * (row.speed_check == "known")
        return (
            *(
                Status(row.word + known, row.informs) if row.word else "",
                row.job.phone_label,
                row.case_name,
                name,
            ),
            *(
                "" if only else row.against,
                row.base and f"{row.base} {unit}".rstrip(),
                f"{row.head}{row.margin} {unit}".rstrip(),
            ),
            *(row.change, row.throttling, rows.temperature_text(row.case)),
        )

    headers = ("", "phone", "case", "metric", "against", only or "other", "head", "change (95%)", "throttled", "peak")
    return Table(headers, list(map(cells, measured)), numeric=(*headers[5:7], "peak"), extra=["peak"])


def _metric_note(report: Report, measured: Sequence[Row]) -> str:
    """Explains the figures of a table, unless an earlier table has."""
    told = [] if measured is report.changed else report.changed
    return " ".join(
        note for note, is_for in _NOTES.items() if any(map(is_for, measured)) and not any(map(is_for, told))
    )


def _changes(report: Report) -> Section:
    def figures() -> Iterator[run_charts.CaptionedChart]:
        return (figure for row in report.changed for figure in run_charts.sample_figures(row))

    table, note = _metric_table(report, report.changed), _metric_note(report, report.changed)
    return Section("Changes", "changed result", 2, table, note=note, figures=figures)


def _quality(report: Report) -> Section:
    level = Level.NEWS if quality.has_moved(report.run) else Level.ROUTINE
    return Section("Quality", "score", 2, quality.score_table(report.run), level)


def _flips(report: Report) -> Section:
    level, more = Level.NEWS if quality.has_moved(report.run) else Level.ROUTINE, quality.flips_left_out(report.run)
    note = f"{more:,} more flipped. `phonerack logs {report.run.id} --files FOLDER` saves every answer." * bool(more)
    return Section("Answers that flipped", "flipped answer", 3, quality.flip_table(report.run), level, note)


def _profiles(report: Report) -> Section:
    found = profiles.profiles_of(report.run)
    title = "Why it got slower" if any(rows.worst_slowdown(one.cases[0]) for one in found) else "Where the time goes"
    return Section(title, "profile line", 2, Lines(profiles.told(found)), about_profiles=True)


def _energy(report: Report) -> Section:
    table = energy.energy_table(report.run)
    has_moved = any(str(cells[0]) in ("worse", "better") for cells in table.items)
    note = "Power is that of the whole phone, or of its metered rails. Figures from different sources are not alike."
    return Section("Energy", "energy row", 4, table, Level.NEWS if has_moved else Level.ROUTINE, note)


def _no_energy(report: Report) -> Section:
    return Section("Energy was not measured", "energy note", 8, Lines(energy.reasons(report.run)), Level.BACKGROUND)


def _noise(report: Report) -> Section:
    table = Table(_NOISE_HEADERS, rows.noise_rows(report.run), numeric=_NOISE_HEADERS[3:])
    note = "Noise is the spread of one launch. A slowdown as large as the detectable one is found 4 times in 5."
    return Section("Noise", "noise figure", 2, table, note=note)


def _findings(report: Report) -> Section:
    return Section("Findings", "finding", 1, Findings(report.findings))


def _how_the_sides_compared(report: Report) -> Section:
    places = [(row.job, row.case, row.against) for row in report.changed]
    places += [(job, case, one) for job, case in report.cases if case.status == "failed" for one in case.differences]
    distinct = {(id(case), other): (job, case, other) for job, case, other in places if case.differences}
    lines = [rows.comparison_text(*place) for place in distinct.values()]
    return Section("How the sides compared", "comparison note", 3, Lines(lines), Level.ROUTINE)


def _warnings(report: Report) -> Section:
    return Section("Warnings", "warning", 4, Lines(report.run.warnings))


def _libraries(report: Report) -> Section:
    return Section("Libraries and drivers that changed", "library note", 4, Lines(report.change_lines))


def _output(report: Report) -> Section:
    """Builds the section that counts the cases by how their output fared. The findings have the details."""
    counts = rows.output_outcomes(report.run)
    words = {
        "doubtful": "It changed, or needs a look, in",
        "identical": "It is identical to what it was compared with in",
        "right": "It passed its checks, but was not shown identical, in",
    }
    lines = [f"{start} {plural(counts[kind], 'case')}" for kind, start in words.items() if counts[kind]]
    if not lines and report.rows and not any(case.quality or is_test(case) for _, case in report.cases):
        lines = ["No case's text or files were checked"]
    return Section("Output", "output note", 4, Lines(lines), Level.NEWS if counts and report.changed else Level.ROUTINE)


def _not_tested(report: Report) -> Section:
    gaps = report.run.not_tested
    is_said = report.terse and all(gap in report.said for gap in gaps)
    return Section("Not tested", "untested item", 0, Lines([] if is_said else gaps))


def _measurements(report: Report) -> Section:
    own = [row for row in report.rows if not (row.changed or row.is_overhead or energy.has_own_table(row))]
    title, note = "Other results" if report.changed else "Measurements", _metric_note(report, own)
    return Section(title, "other result", 5, _metric_table(report, own), Level.ROUTINE, note)


def _overheads(report: Report) -> Section:
    table = _metric_table(report, [row for row in report.rows if row.is_overhead])
    return Section("Memory and load time", "memory or load figure", 5, table, Level.ROUTINE)


def _offload(report: Report) -> Section:
    table = Table(offload.RUN_HEADERS, offload.run_rows(report.run))
    return Section("Where the work ran", "offload row", 6, table, Level.ROUTINE)


def _acceleration(report: Report) -> Section:
    answers = [case.acceleration for _, case in report.cases if case.acceleration]
    says_more = any(not one.accelerated or one.faster_than_cpu is not None for one in answers)
    table = Table(offload.ANSWER_HEADERS, offload.answer_rows(report.run))
    return Section("Acceleration", "acceleration row", 6, table, Level.ROUTINE if says_more else Level.BACKGROUND)


def _sweeps(report: Report) -> Section:
    lines = [rows.sweep_text(job, one) for job in report.run.jobs for one in job.sweeps]
    return Section("Best of each sweep", "sweep", 6, Lines(lines), Level.ROUTINE)


def _sustained(report: Report) -> Section:
    def figures() -> Iterator[run_charts.CaptionedChart]:
        return (figure for job, case in report.cases for figure in run_charts.sustained_figures(job, case))

    lines = [
        f"{rows.case_name(job, case)} on {job.phone_label}, {role}: {rows.sustained_text(one)}"
        for job, case in report.cases
        for role, one in case.sustained.items()
    ]
    note = "Each side ran once without a pause, so this is shown and not judged."
    return Section("Sustained", "sustained run", 6, Lines(lines), Level.ROUTINE, note, figures)


def _models(report: Report) -> Section:
    return Section("Models", "model", 7, Lines(rows.model_lines(report.run)), Level.ROUTINE)


def _named_metrics(report: Report) -> Section:
    return suite_extras.named_metrics(report.run, summary.telling_rows(report.run))


def _first_loads(report: Report) -> Section:
    return suite_extras.first_loads(report.run)


def _kept_files(report: Report) -> Section:
    return suite_extras.kept_files(report.run)


def _coverage(report: Report) -> Section:
    lines = ["No suite, case or attached phone was left out."] * (not report.run.not_tested)
    lines += ["Nothing was compared, because the run has no base."] * (not summary.has_other_side(report.run))
    return Section("Coverage", "coverage note", 8, Lines(lines), Level.BACKGROUND)


def _library_hashes(report: Report) -> Section:
    shown = set(report.change_lines)
    lines = [line for line in rows.change_lines(report.run, whole=True) if line not in shown]
    return Section("Library hashes", "library hash", 8, Lines(lines), Level.BACKGROUND)


def _phones(report: Report) -> Section:
    def cells(job: JobView) -> tuple[str, ...]:
        phone = job.device
        cores = ", ".join(f"{len(one.cores)} at {one.max_mhz or '?'} MHz" for one in phone.clusters)
        facts = phone.model, phone.soc, cores, phone.gpu, phone.gpu_driver, phone.os_build
        return job.phone_label, *(fact or "" for fact in facts)

    headers = ("name", "model", "SoC", "cores", "GPU", "GPU driver", "OS build")
    table = Table(headers, list(dict.fromkeys(map(cells, report.run.jobs))), extra=["cores"])
    return Section("Phones", "phone", 2, table, Level.BACKGROUND)


def _builds(report: Report) -> Section:
    builds = [
        (Status(one.status), "yes" * one.cached, one.name, one.side, one.revision, one.target, (one.digest or "")[:16])
        for one in report.run.builds
    ]
    headers = ("", "cached", "build", "side", "revision", "target", "hash of its files")
    return Section("Builds", "build", 8, Table(headers, builds, extra=headers[-1:]), Level.BACKGROUND)


# These are always at the level BACKGROUND, so they are built only when that is asked for.
_BACKGROUND = (_coverage, _no_energy, _library_hashes, _phones, _builds)
SECTIONS: list[Callable[[Report], Section]] = [
    *(_changes, _profiles, _quality, _flips, _noise, _findings),
    *(_how_the_sides_compared, _warnings, _libraries, _output, _not_tested),
    *(_measurements, _named_metrics, _overheads, _first_loads, _energy),
    *(_offload, _acceleration, _sweeps, _sustained, _models, _kept_files),
    *_BACKGROUND,
]
