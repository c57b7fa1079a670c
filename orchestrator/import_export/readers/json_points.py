"""Reads points in the JSON format that `phonerack export --format json` writes."""

from collections.abc import Iterator, Mapping
from itertools import zip_longest
from typing import Any

from pydantic import ValidationError

from orchestrator.api_models.history import PointRecord, SeriesName
from orchestrator.csv_escaping import tidy
from orchestrator.import_export.readers.columns import OtherColumns
from orchestrator.import_export.samples import BadInput, Details, ImportedSample, ImportedSeries, microseconds, to_json


class NamedPoint(PointRecord, SeriesName):
    """A point together with the fields that name its series."""


_KEYS = frozenset(NamedPoint.model_fields)


def checked(fields: Mapping[str, Any]) -> NamedPoint:
    """Validates a point by the coordinator's own rules. Raises BadInput for the first problem."""
    try:
        return NamedPoint.model_validate(fields)
    except ValidationError as error:
        first = error.errors()[0]
        problems = {
            "missing": "is missing",
            "string_too_short": "is empty",
            "string_pattern_mismatch": "holds a NUL character",
            "recursion_loop": "is nested too deeply",
        }
        name, problem = first["loc"][0], problems.get(first["type"])
        raise BadInput(f"the {name} {problem}" if problem else f"{name}: {first['msg']}") from None


def tidied(value: Any) -> Any:
    """Normalises a string, or a dict's keys and string values, in the same way as a table's cells."""
    if isinstance(value, dict):
        return {tidy(key): tidy(part) if isinstance(part, str) else part for key, part in value.items()}
    return tidy(value) if isinstance(value, str) else value


def read_point(line: int, fields: Mapping[str, Any], others: OtherColumns) -> Iterator[ImportedSample]:
    # A record with a phone id comes from an export. Its names are exactly those of the runs, so leave them as they are.
    point = checked(fields if fields.get("phone_id") else {key: tidied(value) for key, value in fields.items()})
    params, left_out = others.sort((key, value) for key, value in fields.items() if key not in _KEYS)
    if len(point.throttled) not in (0, len(point.samples)):
        raise BadInput("throttled must be empty, or have a flag for each sample")
    series = ImportedSeries(
        *("export", point.case, point.metric, point.phone, to_json(params | point.params), point.project, point.suite),
        *(point.build, point.better or "", point.phone_id or "", point.virtual, point.unit or ""),
        left_out=to_json(left_out) if left_out else "",
    )
    context = to_json(point.context) if point.context else ""
    details = Details(point.dated, point.depth, point.temperature_c, context, point.dropped)
    time = microseconds(point.time)
    for value, throttled in zip_longest(point.samples, point.throttled):
        yield ImportedSample(line, series, time, point.commit or "", value, throttled, details)
