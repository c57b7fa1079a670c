"""The plain table, as people and spreadsheets save it."""

import csv
import io
from contextlib import suppress
from datetime import UTC, datetime

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from orchestrator.import_export.readers.dates import Dates
from orchestrator.import_export.readers.numbers import Numbers
from orchestrator.import_export.samples import BadInput, Notes, microseconds
from tests.support.import_export import HEADER, read
from workers.common.errors import UsageError

ROWS = [
    ["date", "commit", "phone", "case", "metric", "value"],
    ["2026-03-02", "a1b2c3d", "Téléphone", "tg128", "decode_tps", "12.5"],
    ["2026-03-02", "a1b2c3d", "Téléphone", "tg128", "decode_tps", "12.5"],
    ["2026-03-04", "1234567", "Téléphone", "tg128", "decode_tps", "1.234"],
    ["2026-03-14", "b2c3d4e", "Téléphone", "pp512", "prefill_tps", "1234.75"],
]


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def table(rows=ROWS, separator=",", quoting=csv.QUOTE_MINIMAL, **columns):
    """Each of `columns` has the cells that replace that column's."""
    rows = [list(row) for row in rows]
    for name, cells in columns.items():
        for row, cell in zip(rows[1:], cells, strict=True):
            row[rows[0].index(name)] = cell
    csv.writer(text := io.StringIO(), delimiter=separator, quoting=quoting, lineterminator="\n").writerows(rows)
    return text.getvalue()


def dated(first, second, third):
    return table(date=[first, first, second, third])


def test_rows_of_one_time_and_commit_make_one_point_and_the_defaults_are_told():
    points = read(table(), notes := Notes())
    assert [(point.case, point.time.day, point.commit, point.samples) for point in points] == [
        ("tg128", 2, "a1b2c3d", [12.5, 12.5]),
        ("tg128", 4, "1234567", [1.234]),
        ("pp512", 14, "b2c3d4e", [1234.75]),
    ]
    assert {(point.project, point.suite, point.build, point.phone) for point in points} == {
        ("imported", "imported", "imported", "Téléphone")
    }
    assert "The project is taken to be 'imported'; --project names another." in notes()


SAVED = {
    "German": table(separator=";", value=["12,5", "12,5", "1,234", "1.234,75"]),
    "French": table(separator=";", value=["12,5", "12,5", "1,234", "1\u202f234,75"]),
    "Swiss": table(separator=";", value=["12.5", "12.5", "1.234", "1'234.75"]),
    "quoted decimal commas": table(value=["12,5", "12,5", "1,234", "1234,75"]),
    "thousands": table(value=["12.5", "1.25E+01", "1.234", "1,234.75"]),
    "tabs in UTF-16": table(separator="\t").encode("utf-16"),
    "BOM and CRLF": table(quoting=csv.QUOTE_ALL).replace("\n", "\r\n").encode("utf-8-sig"),
    "BOM and sep line": ("\ufeffsep=^\n" + table(separator="^")).encode("utf-16-be"),
    "CR": table().replace("\n", "\r"),
    "a phone in capitals": table(phone=["Téléphone", "TÉLÉPHONE", "téléphone", "Téléphone"]),
    "decomposed accents": table().replace("é", "e\u0301", 3),
    "sep line": "sep=^\n" + table(separator="^"),
    "title rows": "Nightly results,,,,,\nPhone:,Pixel,Date:,March\n,,,,,\n" + table(),
    "blank and total rows": table([*ROWS[:2], [], [""] * 6, ["# a note"], *ROWS[2:], ["Total", *[""] * 4, "1260.9"]]),
    "padded": table([[f" {cell}\xa0 " for cell in row] for row in ROWS]),
    "order and case": table(
        [["Value (mean)", "METRIC", "Case", "Device", "Commit", "Date"], *(r[::-1] for r in ROWS[1:])]
    ),
    "more columns": table([["", *row, "notes" if row is ROWS[0] else "two\nlines", ""] for row in ROWS]),
    "joined files": table(ROWS[:2]) + "\ufeff" + table([ROWS[0], *ROWS[2:]]),
    "Markdown": "".join(f"| {' | '.join(row)} |\n" for row in [ROWS[0], [":--"] * 6, *ROWS[1:]]),
    "day first": dated("02/03/2026", "04/03/2026", "14/03/2026"),
    "month first": dated("3/2/26 12:00 AM", "3/4/26 0:00", "3/14/26"),
    "month names": dated("2-Mar-26", "March 4th, 2026", "14. März 2026"),
    "serial numbers": dated("46083", "46085.0", "46095"),
    "other spellings": dated("2026/3/2", "2026年3月4日", "1773446400"),
    "zones": dated("2026-03-02T05:30:00+0530", "Wed, 04 Mar 2026 00:00:00 GMT", "13.03.2026 16:00 -08:00"),
    "git and date": dated("Mon Mar 2 01:00:00 2026 +0100", "Wed Mar  4 00:00:00 UTC 2026", "20260314"),
    "a commit with thousands": table(commit=["a1b2c3d", "a1b2c3d", "1,234,567", "b2c3d4e"]),
}


@pytest.mark.parametrize("how", SAVED)
def test_a_table_that_a_spreadsheet_saved_reads_like_a_clean_one(how):
    assert read(SAVED[how]) == read(table())


def row(**cells):
    return ",".join((dict(zip(ROWS[0], ROWS[1], strict=True)) | cells).values()) + "\n"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (HEADER + row() + row(value="fast"), "line 3: the value 'fast' is not a number"),
        (HEADER + row(value="1.23.456"), "line 2: the value '1.23.456' is not a number"),
        (HEADER + row(date="March 2026"), "line 2: 'March 2026' is not a date"),
        (HEADER + row(date="14 March"), "line 2: '14 March' is not a date"),
        (HEADER + row(date="Mon March 2026"), "line 2: 'Mon March 2026' is not a date"),
        (HEADER + row(value="NaN"), "line 2: the value 'NaN' is not a number"),
        (HEADER + row(value="1e999"), "line 2: the value '1e999' is not a number"),
        (HEADER + row(value="1_0"), "line 2: the value '1_0' is not a number"),
        ("title\n" + HEADER + row(case='"a\nb"') + row(value=""), "line 5: the value is empty"),
        (HEADER + row(value="12,5"), "line 2: there are 7 cells, but 6 columns"),
        (HEADER + row() + "2026-03-02,a1b2", "line 3: the phone is empty"),
        (HEADER + row(metric=""), "line 2: the metric is empty"),
        (HEADER + row(date="", commit=""), "line 2: the date and the commit are both empty"),
        (HEADER + row(case="x" * 501), "line 2: case: .* at most 500"),
        (HEADER + row(commit="a\0b"), "line 2: the commit holds a NUL"),
        (HEADER + row(date="2026-02-30"), "line 2: '2026-02-30' is not a date"),
        (HEADER + row(date="0026-02-03"), "line 2: the date 0026-02-03 is not between"),
        (HEADER + row(date="14/03/2026") + row(date="03/14/2026"), "line 2: the dates are ambiguous: '14/03/2026'"),
        (HEADER + row(commit="1.23E+45"), r"line 2: a spreadsheet has turned a commit into the number 1.23E\+45"),
        (HEADER + row() + row(commit="123456"), "line 3: the other commits have 7 characters"),
        (HEADER[:-1] + ",notes\n" + row(notes='"open') + row(), "line 2: a quote is opened and never closed"),
        (HEADER[:-1] + ",params\n" + row(params="[1]"), "line 2: params must be a JSON object"),
        (HEADER[:-1] + ",params\n" + row(params='"{""a"": ""\\u0000""}"'), "line 2: .* a NUL character"),
        (HEADER[:-1] + ",params\n" + row(params='"{""a"": NaN}"'), "line 2: .* a NaN"),
        (HEADER[:-1] + ",depth\n" + row(depth="-1"), "line 2: depth is '-1'"),
        (HEADER[:-1] + ",better\n" + row(better="higher") + row(better="lower"), "line 3: better is 'lower', but"),
        (HEADER[:-1] + ",unit\n" + row(metric="m", unit="ms") + row(metric="m", unit="s"), "line 3: unit is 's', but"),
        (HEADER.replace("value", "value (s)") + row(metric="latency_ms"), "the unit is 's', but 'latency_ms' is in ms"),
        (HEADER + row(date="26-03-02") + row(date="26-03-03"), "line 2: the date '26-03-02' is ambiguous"),
        (HEADER[:-1] + ",batch\n" + row(batch="1") + row(batch="32"), "line 3: batch is '32', but '1'.*--param batch"),
        ("title\n" * 10_001 + HEADER + row(), "at most 10,000 lines may come before the header"),
        (HEADER[:-1] + ",Value\n", "line 1: there are two columns called 'value'"),
        (HEADER.replace("commit", "comit") + row(), "line 1: there is no column called 'commit'; if that is 'comit'"),
        (HEADER.replace("value", "result") + row(), "line 1: there is no column called 'value'"),
        ("Dear diary\n", "line 1: this is not a table with the columns"),
        (" \n", "history.txt is empty"),
        (b"PK\x03\x04\x14\0", r"is a workbook \(.xlsx or .ods\).*save the sheet as CSV"),
        (HEADER.encode() + b"\x81\x8d\n", "line 2: this is not text in UTF-8"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_a_bad_table_is_refused_with_its_line(content, message):
    with pytest.raises(UsageError, match=message):
        read(content)


def test_what_could_be_read_two_ways_names_the_flag_that_settles_it():
    days = HEADER + row(date="01/01/2026") + row(date="02/03/2026")
    with pytest.raises(UsageError, match=r"line 3: the date '02/03/2026' is ambiguous.*--date-order"):
        read(days)
    assert [read(days, date_order=order)[1].time.month for order in ("dmy", "mdy")] == [3, 2]
    for values in (HEADER + row(value='"1,234"'), table(ROWS[:2], ";", value=["1.234"])):
        with pytest.raises(UsageError, match=r"line 2: the value .* is ambiguous: 1.234 or 1234\? Pass --decimal"):
            read(values)
        assert sorted(read(values, decimal=mark)[0].samples for mark in ("point", "comma")) == [[1.234], [1234]]


@pytest.mark.parametrize(("encoding", "phone"), [("gbk", "小米14"), ("cp1252", "Téléphone"), ("shift_jis", "ピクセル")])
def test_a_file_in_a_legacy_encoding_is_refused_until_that_is_named(encoding, phone):
    content = (HEADER + row(phone=phone)).encode(encoding)
    with pytest.raises(UsageError, match=r"line 2: this is not text in UTF-8.*--encoding"):
        read(content)
    assert read(content, encoding=encoding)[0].phone == phone


@pytest.mark.parametrize(("saved", "named"), [("utf-8-sig", "gbk"), ("utf-16", "cp1252"), ("utf-16-le", "utf-16-le")])
def test_a_named_encoding_applies_only_to_a_file_without_a_bom(saved, named):
    assert read(table().encode(saved), encoding=named) == read(table())


def test_an_unknown_column_is_a_param_or_is_ignored_as_the_user_says():
    content = "op," + HEADER + "".join(f"{op},{row()}" for op in ("add", "mean", "sum"))
    assert [point.params for point in read(content, params=("op",))] == [{"op": op} for op in ("add", "mean", "sum")]
    assert [point.samples for point in read(content, ignored=("op",))] == [[12.5] * 3]


def test_a_case_may_be_called_like_a_total():
    rows = "".join(f"{case},m,1,2026-03-02\n" for case in ("add", "mean", "sum", "total"))
    assert len(read("case,metric,value,date\n" + rows)) == 4


def test_rows_with_other_settings_stay_apart():
    points = read(HEADER[:-1] + ",Threads,model\n" + row(threads="4", model="a") + row(threads="8", model="a"))
    assert [point.params for point in points] == [{"model": "a", "threads": 4}, {"model": "a", "threads": 8}]


def test_flags_fill_gaps_and_rename_but_never_merge():
    gaps = HEADER + row(date="", commit="") + row(date="2026-03-05", commit="b2c3d4e")
    points = read(gaps, date="2026-01-31 14:05", commit="c3d4e5f", phone="s25", project="llama")
    assert [(point.time.day, point.commit, point.phone, point.project) for point in points] == [
        (31, "c3d4e5f", "s25", "llama"),
        (5, "b2c3d4e", "s25", "llama"),
    ]
    with pytest.raises(UsageError, match="line 3: --phone would merge 'a' and 'b'"):
        read(HEADER + row(phone="a") + row(phone="b"), phone="s25")


def test_rows_without_dates_keep_their_order():
    points = read("commit,case,metric,value\nv2,a,m,1\nv10,a,m,2\nv1,a,m,3\n")
    assert [point.commit for point in sorted(points, key=lambda point: point.time)] == ["v2", "v10", "v1"]
    assert not any(point.dated for point in points)


def test_a_point_with_more_samples_than_the_coordinator_takes_is_refused(monkeypatch):
    monkeypatch.setattr("orchestrator.import_export.spool.MOST_SAMPLES", 3)
    assert len(read(HEADER + row() * 3 + row(case="other"))) == 2
    with pytest.raises(UsageError, match="line 5: more than 3 samples"):
        read(HEADER + row() * 4)


@given(
    st.lists(st.decimals(-(10**7), 10**7, places=3), min_size=1, max_size=4),
    st.sampled_from([("", "."), (",", "."), ("", ","), (".", ","), (" ", ","), ("'", ".")]),
    st.booleans(),
)
def test_a_column_of_numbers_is_read_rightly_or_called_ambiguous(values, marks, is_grouped):
    cells = [f"{value:{',' * is_grouped}f}".translate(dict(zip(b",.", marks, strict=True))) for value in values]
    number = Numbers("value", lambda: cells, None, marks[1])
    assert [number(cell) for cell in cells] == [float(value) for value in values]
    other = Numbers("value", lambda: cells, None, ",."[marks[1] == ","])
    try:
        assert [other(cell) for cell in cells] == [float(value) for value in values]
    except BadInput as flaw:
        assert "ambiguous" in str(flaw)


@given(
    st.lists(st.datetimes(datetime(2000, 1, 1), datetime(2068, 1, 1)), min_size=1, max_size=3),  # noqa: DTZ001
    st.sampled_from(["%d/%m/%Y", "%m/%d/%y", "%d.%m.%y", "%d-%m-%Y", "%b %d, %Y", "%A %d %B %Y", "%d%b%Y", "%Y.%m.%d"]),
    st.sampled_from([" %H:%M:%S", ", %I:%M:%S %p", "T%H:%M:%SZ"]),
)
def test_a_column_of_dates_is_read_rightly_or_called_ambiguous(times, day, clock):
    cells = [time.strftime(day + clock) for time in times]
    try:
        found = list(map(Dates(None, lambda: cells).read, cells))
    except BadInput as flaw:
        assert "ambiguous" in str(flaw) and day[2] in "/-." and ("%y" in day or all(time.day <= 12 for time in times))
    else:
        assert found == [microseconds(time.replace(microsecond=0, tzinfo=UTC)) for time in times]


@given(st.text("0123456789-/.:T +Z", min_size=1, max_size=20))
@example("1")
@example("202603011")
def test_any_text_is_a_date_or_is_refused_with_its_cause(text):
    with suppress(BadInput):
        assert isinstance(Dates(None).read(text), int) or text.isspace()
