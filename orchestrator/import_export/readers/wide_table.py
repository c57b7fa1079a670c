"""Reads wide tables, which have a column for each metric. The notes tell how each column was read."""

import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from itertools import chain, islice

from orchestrator.api_models.history import MOST_COLUMNS, MOST_NAME
from orchestrator.csv_escaping import unescape
from orchestrator.import_export.readers.columns import OtherColumns, whole_or_text
from orchestrator.import_export.readers.commits import CommitColumn
from orchestrator.import_export.readers.csv_table import bracketed, column_name, is_total
from orchestrator.import_export.readers.dates import Dates
from orchestrator.import_export.readers.import_file import ImportFile
from orchestrator.import_export.readers.metric_names import written
from orchestrator.import_export.readers.numbers import Numbers
from orchestrator.import_export.readers.plain_table import check_zone
from orchestrator.import_export.readers.wide_columns import Column, assign_roles, figure_in, is_missing
from orchestrator.import_export.readers.wide_rows import Rows, WideTable
from orchestrator.import_export.samples import (
    REMEMBERED,
    BadInput,
    Details,
    ImportedSample,
    ImportedSeries,
    quoted,
    to_json,
)
from workers.common.text import printable, shorten

_NO_CASE = "all"
_WORKED = re.compile(r"|ok|pass(ed)?|success(ful)?|succeeded|done|completed?|true|yes|[✅✓✔]\ufe0f?", re.I)
_FAILED = re.compile(r"(fail|error|crash|timeout|timed out|oom|killed|abort|skip|[❌✗]).*|false|no", re.I)


def read_wide(
    source: ImportFile, tables: Callable[[], Iterator[WideTable]], usual_mark: str
) -> Iterator[ImportedSample]:
    """Reads each table that has a metric. `usual_mark` is the decimal mark that goes with the file's separator."""
    is_one_of_several, has_metrics, first_line = len(list(islice(tables(), 2))) > 1, False, 0
    for table in tables():
        first_line = first_line or table.line
        try:
            reader = _Reader(source, table, usual_mark, is_one_of_several)
            if is_one_of_several and not reader.metrics:
                source.notes.add(f"The table at line {table.line} of {source.name} has no metric, and is left out.")
                continue
            reader.check_and_tell()
        except BadInput as flaw:
            raise source.error(table.line, flaw) from None
        has_metrics = True
        yield from reader.samples()
    if not has_metrics:
        raise source.error(first_line, "no table has a column of measured values; `--metric COLUMN` names one")


def _titles(columns: Sequence[Column]) -> str:
    return shorten(", ".join(quoted(column.title) for column in columns), 300)


class _Reader:
    """Reads one table. A first pass over the rows gives each column its role."""

    def __init__(self, source: ImportFile, table: WideTable, usual_mark: str, is_one_of_several: bool) -> None:
        if len(table.titles) > MOST_COLUMNS:
            raise BadInput(f"there are more than {MOST_COLUMNS:,} columns")
        if any(len(title) > MOST_NAME for title in table.titles):
            raise BadInput(f"a column's title is longer than {MOST_NAME} characters")
        self._source, self._table, self._others = source, table, OtherColumns(source)
        self._columns = [Column(at, title) for at, title in enumerate(table.titles)]
        for _, cells in self._data_rows():
            for column, cell in zip(self._columns, cells, strict=True):
                column.see(cell)
        assign_roles(self._columns, source.options)
        self.metrics, self._params, self._unclear, self._outcomes = map(
            self._with_role, ("metric", "param", "unclear", "outcome")
        )
        self._names = {column.name: column for column in self._with_role("name")}
        self._labels = [
            *self._params,
            *self._unclear,
            *(one for one in self._names.values() if one.name not in ("date", "commit")),
        ]
        # Two tables may differ in nothing but their headings, such as a phone's name.
        self._heading = [("heading", table.heading)] if is_one_of_several else []
        self._number = Numbers("value", self._all_figures, source.options.decimal, usual_mark)
        self._date = Dates(source.options.date_order, partial(self._cells, "date")).read
        self._commit = CommitColumn(partial(self._cells, "commit")).read
        self._series = lru_cache(REMEMBERED // 16)(self._named)

    def _with_role(self, role: str) -> list[Column]:
        return [column for column in self._columns if column.role == role]

    def _data_rows(self, counts: bool = False) -> Rows:
        """Yields the rows, except empty ones and totals."""
        for line, cells in self._table.rows():
            if not _is_total(cells):
                yield from [(line, cells)] if any(cells) else ()
            elif counts:
                self._source.notes.left_out["because they are totals"] += 1

    def _cell(self, cells: Sequence[str], name: str) -> str:
        return cells[self._names[name].at] if name in self._names else ""

    def _cells(self, name: str) -> Iterator[str]:
        return (self._cell(cells, name) for _, cells in self._data_rows())

    def _all_figures(self) -> Iterator[str]:
        cells = (cells[column.at] for _, cells in self._data_rows() for column in self.metrics)
        return (figure[0] for figure in map(figure_in, cells) if figure)

    def check_and_tell(self) -> None:
        """Raises if a column could be read two ways, and otherwise notes how each is read."""
        options, notes = self._source.options, self._source.notes
        if unclear := [column for column in self._unclear if column.varies]:
            name = shlex.quote(printable(shorten(unclear[0].title, 60)))
            advice = f"pass `--metric {name}`, `--param {name}` or `--ignore {name}`" + ", and so on" * bool(
                unclear[1:]
            )
            raise BadInput(f"the whole numbers of {_titles(unclear)} may be measured or may be a setting; {advice}")
        if not self.metrics:
            raise BadInput("no column holds measured values; `--metric COLUMN` names one")
        seen: dict[tuple[str, str, str], Column] = {}
        for column in (*self.metrics, *self._params):
            if (other := seen.setdefault((column.role, column.case, column.name), column)) is not column:
                raise BadInput(f"{_titles([other, column])} would both be the {column.role} {quoted(column.name)}")
        if date := self._names.get("date"):
            check_zone(bracketed(date.title))
        for flag in chain(options.params, options.ignored):
            if any(column.is_called(flag) for column in self._columns):
                notes.columns.add(column_name(flag))
        for flag in options.metrics:
            if any(column.is_called(flag.rpartition("=")[0] or flag) for column in self._columns):
                notes.followed.add(("--metric", flag))
        notes.columns.update(filter(None, (printable(column_name(one.title)) for one in self._with_role("ignored"))))
        shown = (
            f"{quoted(one.title)} as {one.case + ' ' * bool(one.case)}{printable(one.name)}" for one in self.metrics
        )
        notes.add(
            f"Read as metrics: {shorten(', '.join(shown), 600)}; `--metric COLUMN=NAME` gives another name or unit."
        )
        if self._params:
            notes.add(f"Read as params: {_titles(self._params)}; `--ignore COLUMN` joins rows that differ in one.")
        if not all(column.case for column in self.metrics):
            case = self._names.get("case")
            taken = f"the column {quoted(case.title)}" if case else quoted(options.case or _NO_CASE)
            notes.add(f"The case is {taken}; --case gives another column or name.")
            notes.followed.add(("--case", options.case or ""))

    def samples(self) -> Iterator[ImportedSample]:
        source, line = self._source, self._table.line
        needs_moment = bool(self._names.keys() & {"date", "commit"}) and not (
            source.options.date or source.options.commit
        )
        try:
            for line, cells in self._data_rows(counts=True):
                if any(_has_failed(column, cells[column.at]) for column in self._outcomes):
                    source.notes.left_out["because the run failed"] += 1
                    continue
                values = [self._value(column, cells[column.at]) for column in self.metrics]
                source.notes.empty_cells += values.count(None)
                if values.count(None) == len(values):
                    continue
                date, commit = (self._cell(cells, name) for name in ("date", "commit"))
                time, commit = (
                    self._date("" if is_missing(date) else date),
                    self._commit("" if is_missing(commit) else commit),
                )
                if needs_moment and time is None and not commit:
                    raise BadInput("the date and the commit are both empty; fill one in, or pass --date or --commit")
                series, details = self._series(tuple(cells[column.at] for column in self._labels))
                for one, value in zip(series, values, strict=True):
                    if value is not None:
                        yield ImportedSample(line, one, time, commit, value, None, details)
        except BadInput as flaw:
            raise source.error(line, flaw) from None

    def _value(self, column: Column, cell: str) -> float | None:
        if not (figure := figure_in(cell)):
            if is_missing(cell):
                return None
            raise BadInput(
                f"{quoted(column.title)} is {quoted(cell)}, which is not a number; correct it, or --ignore the column"
            )
        if figure[1] not in ("", column.unit):
            raise BadInput(f"{quoted(column.title)} is {quoted(cell)}, but the column is in {written(column.unit)}")
        return self._number(figure[0])

    def _named(self, cells: tuple[str, ...]) -> tuple[list[ImportedSeries], Details]:
        """The series of each metric, and the context, of the rows that have these labels."""
        options, pairs = self._source.options, list(zip(self._labels, map(unescape, cells), strict=True))
        for column, cell in pairs:
            # An empty cell here often means "as above", and would join the rows of different models or phones.
            is_needed = column.name in ("case", "model") or (column.name == "phone" and not options.phone)
            if not cell and (is_needed or column.at == 0):
                raise BadInput(f"{quoted(column.title)} is empty; fill it in")
        names = {column.name: cell for column, cell in pairs if column.role == "name"}
        unclear = [(column.title, cell) for column, cell in pairs if column.role == "unclear"]
        params, left_out = self._others.sort([*unclear, *self._heading])
        params |= {
            column.name: whole_or_text(cell)
            for column, cell in pairs
            if column.role == "param" and not is_missing(cell)
        }
        shared = ImportedSeries(
            *("table", names.get("case") or options.case or _NO_CASE, "", names.get("phone", ""), to_json(params)),
            *(names.get("project", ""), names.get("suite", ""), names.get("build", "")),
            left_out=to_json(left_out),
        )
        series = [
            shared._replace(case=one.case or shared.case, metric=one.name, better=one.better, unit=written(one.unit))
            for one in self.metrics
        ]
        context = {name: names[name] for name in ("os", "driver") if names.get(name)}
        return series, Details(context=to_json(context) if context else "")


def _has_failed(column: Column, cell: str) -> bool:
    """Whether an exit status, or a word such as `OOM`, says that the row's run failed."""
    if isinstance(number := whole_or_text(cell), int):
        return (number == 0) == (column.name in ("ok", "success", "passed"))
    if not (_FAILED.fullmatch(cell) or _WORKED.fullmatch(cell)):
        raise BadInput(
            f"{quoted(column.title)} is {quoted(cell)}, which is neither ok nor failed; pass --param or --ignore"
        )
    return not _WORKED.fullmatch(cell)


def _is_total(cells: Sequence[str]) -> bool:
    """Whether a row has only a label such as `Average`, and figures. In a full row, `sum` or `mean` is an operator."""
    label = next(filter(None, cells), "")
    if not is_total(label) or (label.lower() in ("sum", "mean") and all(cells)):
        return False
    return all(cell == label or is_missing(cell) or figure_in(cell) for cell in cells)
