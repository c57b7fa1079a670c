"""Exports history as CSV or JSON, fetching it a page at a time. Both formats can be imported without loss."""

import json
from collections.abc import Iterable, Iterator, Mapping
from itertools import zip_longest
from typing import Any

from orchestrator.csv_escaping import csv_line
from orchestrator.import_export.readers.plain_table import ABOUT_POINTS, MAIN, MORE
from workers.client.http import Client

Point = dict[str, Any]
_COLUMNS = (*MAIN, *MORE, *ABOUT_POINTS, "throttled", "unit", "dropped")
_PAGE = 2000
_OWN_COLUMNS = ("os", "driver")


def read_points(client: Client, filters: Mapping[str, str | None]) -> Iterator[Point]:
    after = None
    while True:
        page = json.loads(client.call("GET", "/points", query={**filters, "limit": _PAGE, "after": after}))
        for series in page["items"]:
            points = series.pop("points")
            if not series["unit"]:
                del series["unit"]
            for point in points:
                if not point["dropped"]:
                    del point["dropped"]
                yield series | point
        if (after := page["next"]) is None:
            return


def as_json(points: Iterable[Point]) -> Iterator[str]:
    """Yields the text of a JSON list, with one point on each line."""
    before = "[\n"
    for point in points:
        yield before + json.dumps(point)
        before = ",\n"
    yield "[]\n" if before == "[\n" else "\n]\n"


def as_csv(points: Iterable[Point]) -> Iterator[str]:
    """Yields the lines of a CSV file, with one sample on each row."""
    yield csv_line(_COLUMNS)
    for point in points:
        context = dict(point["context"])
        own = {key: context.pop(key) if _fits_a_cell(context.get(key)) else None for key in _OWN_COLUMNS}
        row = point | own | {"date": point["time"], "params": _json(point["params"]), "context": _json(context)}
        row |= {"unit": point.get("unit"), "dropped": point.get("dropped")}
        for value, throttled in zip_longest(point["samples"], point["throttled"]):
            yield csv_line(map((row | {"value": value, "throttled": throttled}).get, _COLUMNS))


def _fits_a_cell(text: str | None) -> bool:
    return bool(text and text.isprintable())


def _json(fields: Mapping[str, Any]) -> str | None:
    return json.dumps(fields, ensure_ascii=False, sort_keys=True) if fields else None
