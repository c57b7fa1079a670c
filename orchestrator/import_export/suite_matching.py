"""Matches an imported row to the suite's case with the same settings, so that runs continue its series.

A run's series has the params that its suite states. A row takes those of the one case of the same name that it fits:

- `llama-bench`: the same model file (for Markdown, the same quantisation in its name) and settings, `args` included.
  The backend is not compared, nor are threads that the suite leaves open.
- Google Benchmark: the same program name.
- Table, wide table: no param that has another value in the row.
- Other tools: any, if the suite's runtime is `command`.

A row that fits no case, or several, keeps its own params and gets a note. Two unlike rows that fit the same case are
refused.
"""

import re
from collections.abc import Iterator
from pathlib import PurePosixPath

from orchestrator.config.project import Project
from orchestrator.import_export.readers.llama_settings import params_of_options
from orchestrator.import_export.samples import ImportedSeries
from workers.common.placeholders import fill
from workers.common.text import spell
from workers.protocol import CasePlan, Cell, Params
from workers.runtimes.registry import load_runtime

# llama-bench prints these whether or not they were asked for.
_ALWAYS_PRINTED = ("threads", "backend")
_NOT_OPTIONS = ("model", "model_size", "pp", "tg", "depth")
# The case names of these runtimes are known only at run time.
_OPEN_ENDED = ("google-benchmark", "command", "android-app")


def fitting_cases(
    project: Project, suite: str, build: str, series: ImportedSeries, params: Params
) -> Iterator[CasePlan]:
    runtime = project.config.suites[suite].runtime
    for cell in (cell for cell in project.cells[suite] if cell.build == build):
        cases = [case for case in cell.cases if case.name == series.case]
        for case in cases or (cell.cases[:1] if runtime in _OPEN_ENDED else ()):
            if series.origin == runtime == "llama-bench":
                fits = _has_settings(cell, params) and _has_model(project, cell, params)
            elif (series.origin, runtime) == ("mnn", "mnn-llm"):
                fits = _is_the_mnn_cell(runtime, cell, params)
            elif series.origin in ("table", runtime):
                fits = all(_agrees(case.params, key, value) for key, value in params.items())
            else:
                fits = runtime == "command"  # a tool's output, which the command may print
            if fits:
                yield case


def _agrees(written: Params, key: str, value: object) -> bool:
    """Whether an imported param matches the case's. One that the suite does not set, such as backend, matches."""
    if key == "program" and key in written:
        return PurePosixPath(str(written[key])).name == value
    return spell(written.get(key, value)) == spell(value)


def _has_settings(cell: Cell, params: Params) -> bool:
    wanted = params_of_options(cell.options)
    ignored = (*_NOT_OPTIONS, *(name for name in _ALWAYS_PRINTED if name not in wanted))
    return wanted == {name: value for name, value in params.items() if name not in ignored}


def _is_the_mnn_cell(runtime: str, cell: Cell, params: Params) -> bool:
    """llm_bench's table names a model by its folder. Any further setting keeps a row and a cell apart."""
    options = load_runtime(runtime).options.model_validate(cell.options).model_dump()
    wanted = {name: options[name] for name in ("backend", "threads", "precision")}
    wanted["model"] = PurePosixPath(options["folder"]).name
    given = {name: spell(value).lower() for name, value in params.items() if name not in ("model_size", "pp", "tg")}
    return not options["args"] and given == {name: spell(value).lower() for name, value in wanted.items()}


def _has_model(project: Project, cell: Cell, params: Params) -> bool:
    model = str(params.get("model", ""))
    locations = project.config.models[str(cell.options["model"])].locations
    files = [PurePosixPath(fill(location, cell.params)).name.removesuffix(".gguf") for location in locations]
    # The Markdown table has no file, but a description such as "llama 1B Q4_K - Medium".
    if described := re.fullmatch(r"\S+ \S+ (?:.* )?([A-Z]+\d\w*)(?: - (\w).*| \(.*)?", model):
        quantisation = described[1] + (f"_{described[2]}" if described[2] and described[2].isalpha() else "")
        return any(quantisation.lower() in file.lower() for file in files)
    return not model or model in files
