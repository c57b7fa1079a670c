"""History as CSV or JSON, a page at a time. Both import back whole."""

import json
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from itertools import zip_longest
from typing import Any

from orchestrator.cells import cell_of, csv_line
from orchestrator.exchange.plain import ABOUT_POINTS, MAIN, MORE
from workers.agent.client import Client

Point = dict[str, Any]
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
    """A list, with a point on each line."""
    before = "[\n"
    for point in points:
        yield before + json.dumps(point)
        before = ",\n"
    yield "[]\n" if before == "[\n" else "\n]\n"


def as_csv(points: Iterable[Point]) -> Iterator[str]:
    """A sample on each row."""
    cell = lru_cache(4096, typed=True)(cell_of)
    yield csv_line((*MAIN, *MORE, *ABOUT_POINTS, "throttled", "unit", "dropped"))
    for point in points:
        context = dict(point["context"])
        own = {key: context.pop(key) if _fits_a_cell(context.get(key)) else None for key in _OWN_COLUMNS}
        row = point | own | {"date": point["time"], "params": _json(point["params"]), "context": _json(context)}
        before = ",".join(cell(row[name]) for name in MAIN[:-1])
        after = ",".join(cell(row[name]) for name in (*MORE, *ABOUT_POINTS))
        end = f"{cell(point.get('unit'))},{cell(point.get('dropped'))}"
        for value, throttled in zip_longest(point["samples"], point["throttled"]):
            yield f"{before},{value!r},{after},{cell(throttled)},{end}\n"


def _fits_a_cell(text: str | None) -> bool:
    return bool(text and text.isprintable())


def _json(fields: Mapping[str, Any]) -> str | None:
    return json.dumps(fields, ensure_ascii=False, sort_keys=True) if fields else None
