"""Decides what each column of a wide table holds, from the flags, its title and its cells.

A table is read twice. The first pass gives a role to each column that has:

- The title `date`, `commit`, `phone` or `device`, `project`, `suite`, `build`, `os` or `driver`: the same as in the
  table.
- The title `case`, `test`, `benchmark`, `name`, `scenario`, `workload`, `task`, `input`, `prompt`, `tag` or `label`:
  the case.
- A setting's title, such as `threads`, `batch` or `tokens`, or with text in its cells: a param.
- A unit in its title or cells, a title such as `latency` or `score`, or fractions: a metric. Without a case column,
  `pp512` and `tg128` are `llama-bench`'s cases.
- The title `rc`, `exit_code` or `status`: nothing; a failed run's row is left out.
- Notes, a run's number, a spread or a speed-up: nothing.
- Other whole numbers: nothing if they are all equal. Otherwise the import is refused until a flag says what they are.

No unit is guessed or converted. A bare `prefill` may be a time or a speed, so it keeps that name until `--metric` gives
another.
"""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from orchestrator.import_export.readers.columns import REMARKS
from orchestrator.import_export.readers.csv_table import bracketed, column_name
from orchestrator.import_export.readers.metric_names import (
    direction_of_title,
    known_unit,
    metric_name,
    split_title,
    words_of,
)
from orchestrator.import_export.samples import ImportOptions

# `unclear` is for whole numbers under a title that fits both a figure and a setting.
Role = Literal["metric", "param", "name", "outcome", "ignored", "unclear"]

_FIGURE = re.compile(
    r"([-+\u2212]?(?:\d[\d.,'\u2019 ]*+|[.,]\d+)(?:[eE][-+]?\d+)?) ?([^\s\d±+(]*+) ?"
    r"(?:(?:±|\+/?-) ?[\d.,]++ ?([^\s(]*+))?"
    r"(?: ?\([-+\u2212±]? ?[\d.,]+ ?[x\u00d7%]\))?"  # a comparison, as in 50.2 (2.6x)
)
_FOOTNOTE = re.compile("[†‡⁰¹²³⁴⁵⁶⁷⁸⁹]")
_MISSING = re.compile(
    r"[\s?\u2013\u2014❌✗-]*|#?n/?a|n\.a\.|nan|null|none|tbd|todo|oom|dnf|fail(ed)?|error|crash(ed)?|timeout|skip(ped)?"
    r"|unsupported|not (run|tested|supported|measured)|~~.*~~",
    re.I,
)
# The titles of the columns that name a point, the likeliest first.
_NAMES = {
    "date": "date,date time,datetime,timestamp,date utc,timestamp utc,timestamp s,timestamp ms,test time,"
    "run date,created at,ts,day,time",
    "commit": "commit,sha,hash,revision,rev,git commit,git sha,commit hash,commit sha,commit id,build commit",
    "phone": "phone,device,serial,device name,device model",
    "case": "case,test,benchmark,test name,name,scenario,workload,task,input,prompt,tag,label",
    **{name: name for name in ("project", "suite", "build", "os", "driver")},
}
_SETTING = re.compile(
    r"model|quant\w*|backend|delegate|runtime|engine|precision|dtype|soc|params|parameters|temperature|top [kp]|min p"
    r"|(model |file |batch |input |buffer |block |chunk |image )?size"
    r"|(.* )?(bits|bpw|version|android|timeout|limit|budget|target|interval|cooldown)"
)
# These are settings if they hold whole numbers or text. With fractions they are figures, such as time for 100 tokens.
_COUNT = re.compile(
    r"ngl|pp|tg|n \w+|num \w+|input|prompt|output|runs|reps|iterations"
    r"|(.* )?(threads?|cores|u?batch|chunk|tokens|tok|len|length|ctx|context|layers|depth|seed|resolution|width|height"
    r"|steps|beams?|concurrency|mask|sdk|api)"
)
_PROCESSOR = re.compile(r"(cpu|gpu|npu|dsp|htp|tpu|cuda|vulkan|opencl)\W?\d*", re.I)
_MEASURE = re.compile(r"(.* )?(prefill|decode|score|peak|mean|median|avg|average|p\d\d|(pp|tg) ?\d+)( .*)?|min|max")
_ROW_NUMBER = re.compile(
    r"|(run|rep|repeat|repetition|iter|iteration|trial|round|sample|row)( (id|no|idx|index|number))?|id|index|no|pid"
    r"|unnamed \d+"
)
_DERIVED = re.compile(r"(.* )?(std|stdev|stddev|stderr|variance|speedup)( .*)?|(.* )?(sd|cv|delta|diff|change)")
_ATTACHMENT = re.compile(r"(raw )?logs?( file| path)?|plot|report")
_OUTCOME = re.compile(r"rc|exit( code| status)?|return ?code|status|result|ok|success|passed")
_LLAMA_TEST = re.compile(r"(pp|tg) ?(\d+)")


def figure_in(cell: str) -> tuple[str, str] | None:
    """The number and the unit of a cell such as `12.5`, `12.5 ms` or `12.5 ± 0.2`. None for any other text."""
    text = cell.rstrip("* ") if cell.isascii() else unicodedata.normalize("NFKC", _FOOTNOTE.sub("*", cell)).rstrip("* ")
    found = _FIGURE.fullmatch(text)
    if not found:
        return None
    unit = found[2] or (found[3] if found[3] != "%" else "") or ""
    return None if unit and (unit == "B" or not known_unit(unit)) else (found[1], unit and known_unit(unit))


def is_missing(cell: str) -> bool:
    return bool(_MISSING.fullmatch(cell))


@dataclass
class Column:
    """A column, what its cells are like, and its role. `name` is its metric, its param, or a key such as `phone`."""

    at: int
    title: str
    figures: int = 0
    texts: int = 0
    processors: int = 0
    has_fractions: bool = False
    first: str = ""
    varies: bool = False
    unit: str = ""
    role: Role = "param"
    name: str = ""
    better: str = ""
    case: str = ""

    def see(self, cell: str) -> None:
        if figure := figure_in(cell):
            self.figures += 1
            self.unit = self.unit or figure[1]
            # A spreadsheet may show 4 as 4.00, and 4096 as 4,096.
            self.has_fractions = self.has_fractions or bool(re.search(r"\.\d*[1-9]|,(?!\d{3}\b)\d*[1-9]|±", cell))
            self.first = self.first or cell
            self.varies |= cell != self.first
        elif not is_missing(cell):
            self.texts += 1
            self.processors += bool(_PROCESSOR.fullmatch(cell))

    def is_called(self, flag: str) -> bool:
        """Whether a flag names this column. It may leave out the title's brackets."""
        is_short = not bracketed(flag) and column_name(flag) == column_name(self.title)
        return is_short or (words_of(flag) or flag) == (words_of(self.title) or self.title)


def assign_roles(columns: Sequence[Column], options: ImportOptions) -> None:
    free = [column for column in columns if not _follow_flags(column, options)]
    for name, titles in _NAMES.items():
        if name == "case" and options.case:
            continue
        fitting = (one for title in titles.split(",") for one in free if _names_a_point(one, name, title))
        if found := next(fitting, None):
            found.role, found.name = "name", name
            free.remove(found)
    for column in free:
        _infer(column)
    if not options.case and not any(column.role == "name" and column.name == "case" for column in columns):
        _name_as_llama_bench(column for column in free if column.role == "metric")


def _follow_flags(column: Column, options: ImportOptions) -> bool:
    """Gives the column the role that a flag states, and returns whether one does."""
    renames = (flag.rpartition("=")[::2] if "=" in flag else (flag, "") for flag in options.metrics)
    if (name := next((new for old, new in renames if column.is_called(old)), None)) is not None:
        _as_metric(column, name.strip())
    elif options.case and column.is_called(options.case):
        column.role, column.name = "name", "case"
    elif any(map(column.is_called, options.params)):
        column.role, column.name = "param", _param_name(column)
    elif any(map(column.is_called, options.ignored)):
        column.role = "ignored"
    else:
        return False
    return True


def _names_a_point(column: Column, name: str, title: str) -> bool:
    if title != (words_of(column_name(column.title)) if name == "date" else words_of(column.title)):
        return False
    if title == "device":  # as CPU or GPU, it is a setting
        return not 0 < column.texts == column.processors
    if title in ("time", "day", "ts"):  # as a number it is a figure, unless it counts the seconds since 1970
        return not split_title(column.title)[1] and (not column.figures or bool(re.match(r"\d{10}", column.first)))
    return title not in ("input", "prompt") or column.texts > 0  # as numbers, these are lengths


def _param_name(column: Column) -> str:
    return words_of(column.title).replace(" ", "_") or f"column_{column.at + 1}"


def _infer(column: Column) -> None:
    words, unit = split_title(column.title)
    column.name, is_numeric = _param_name(column), column.figures >= max(column.texts, 1)
    if _is_about_the_row(column, words, unit):
        column.role = "ignored"
    elif _OUTCOME.fullmatch(words) and not unit and not (words == "result" and is_numeric):
        column.role = "outcome"
    elif _is_setting(column, words, unit or column.unit):
        column.role = "param"
    elif unit and column.texts and not column.figures:  # such as 36.3 -> 39.1
        column.role = "ignored"
    elif (
        unit
        or (column.figures and (direction_of_title(column.title, words, "") or _MEASURE.fullmatch(words)))
        or (is_numeric and (column.has_fractions or column.unit))
    ):
        _as_metric(column)
    elif is_numeric:
        column.role = "unclear"
    elif not column.texts:
        column.role = "ignored"


def _is_about_the_row(column: Column, words: str, unit: str) -> bool:
    """Whether a column has a remark, a row's number or time of day, or a spread. A `run` called "cold" is a setting."""
    if words == "time":
        return not unit and not column.figures
    is_number = not column.texts and _ROW_NUMBER.fullmatch(words) and not unit
    return bool(
        REMARKS.fullmatch(column.name) or is_number or _DERIVED.fullmatch(words) or _ATTACHMENT.fullmatch(words)
    )


def _is_setting(column: Column, words: str, unit: str) -> bool:
    """Whether a title names a setting. With a unit, only a size or a limit does: `tokens (t/s)` is a figure."""
    if unit:
        is_bound = words.endswith(("size", "timeout", "limit", "budget", "target", "interval", "cooldown"))
        return is_bound and bool(_SETTING.fullmatch(words)) and "/" not in unit
    is_count = _COUNT.fullmatch(words) and not (column.has_fractions or direction_of_title("", words, ""))
    return bool(is_count or _SETTING.fullmatch(words))


def _as_metric(column: Column, name: str = "") -> None:
    words, unit = split_title(column.title)
    new_words, new_unit = split_title(name)
    column.role, column.unit = "metric", unit or column.unit or new_unit
    column.name = name or metric_name(words, column.unit)
    column.better = direction_of_title(column.title, new_words or words, column.unit)


def _name_as_llama_bench(columns: Iterable[Column]) -> None:
    """Makes a column such as `pp512` the case of that name, as llama-bench's rows are."""
    for column in columns:
        if (test := _LLAMA_TEST.fullmatch(split_title(column.title)[0])) and column.unit in ("", "t/s"):
            column.case, column.unit, column.better = test[1] + test[2], "t/s", "higher"
            column.name = "prefill_tps" if test[1] == "pp" else "decode_tps"
