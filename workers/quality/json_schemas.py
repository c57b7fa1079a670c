"""Validates JSON against a schema from a dataset, which may neither fetch anything nor match for ever."""

import json
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any

from jsonschema import Draft202012Validator, SchemaError, ValidationError, validators
from referencing import Registry
from referencing.exceptions import Unresolvable

from workers.common.patterns import find_all
from workers.common.text import shorten
from workers.quality.dataset import BadItem


def _pattern(_: Any, pattern: str, value: Any, __: Any) -> Iterator[ValidationError]:
    if isinstance(value, str) and not find_all(f"(?-m){pattern}", value):
        yield ValidationError("no match")


def _objects(node: Any) -> Iterator[dict[str, Any]]:
    if isinstance(node, dict):
        yield node
    for child in node.values() if isinstance(node, dict) else node if isinstance(node, list) else ():
        yield from _objects(child)


@lru_cache(maxsize=64)
def validator(text: str, is_trusted: bool = False) -> Callable[[Any], bool]:
    """Returns a test of validity. Raises BadItem if the text is no usable schema."""
    try:
        schema = json.loads(text)
        if not isinstance(schema, dict):
            raise BadItem("the schema is not a JSON object")
        kind = validators.validator_for(schema, Draft202012Validator)
        kind.check_schema(schema)
        for part in _objects(schema):
            if isinstance(part.get("$schema"), str):
                del part["$schema"]  # it would switch back to a validator whose patterns have no time limit
            if "patternProperties" in part and not is_trusted:
                raise BadItem("patternProperties could match for ever; use propertyNames, or quality.json_schema")
        registry: Registry[Any] = Registry()
        checker = validators.extend(kind, {"pattern": _pattern})(schema, registry=registry)  # type: ignore[no-untyped-call]
        for part in _objects(schema):
            if isinstance(part.get("$ref"), str):
                checker.evolve(schema={"$ref": part["$ref"]}).is_valid(None)
    except SchemaError as error:
        raise BadItem(f"the schema is not valid: {shorten(error.message, 200)}") from None
    except Unresolvable:
        raise BadItem("the schema has a $ref to something that is not in it; nothing is fetched") from None
    except (json.JSONDecodeError, RecursionError, TypeError):
        raise BadItem("the expected answer is not a JSON schema") from None
    # A schema ignores keys that it does not know, so an example answer would let any JSON pass.
    if schema and not schema.keys() & kind.VALIDATORS.keys():
        raise BadItem("the schema has no keyword such as type or required, so any JSON would pass")
    is_valid: Callable[[Any], bool] = checker.is_valid
    return is_valid
