"""The JSON Schema of phonerack.yml, for editors. It is made from the models that read the file."""

import json
from collections.abc import Callable
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema, models_json_schema

from orchestrator.config.schema import Config
from workers.build.toolchain import TARGETS
from workers.protocol.expectations import Expect
from workers.runtimes.datasets import WITH_DATASET, TakesDatasets
from workers.runtimes.metrics import BOUNDABLE
from workers.runtimes.registry import known_backends, load_runtime, runtime_names

Schema = dict[str, Any]

_DEFINITIONS = "#/definitions/"
_PLACEHOLDER = {"type": "string", "pattern": r"\{[A-Za-z_][\w-]*\}"}
_BOUND = {"type": "string", "pattern": r"^\s*(<|>|==|\{)", "description": 'A bound, such as "< 42".'}
_SHORT_FORMS: list[tuple[object, Schema]] = [
    ("text", {"type": "string"}),
    (["text"], {"type": "array", "items": {"type": ["string", "number"]}}),
]


def _reference(name: str) -> Schema:
    return {"$ref": _DEFINITIONS + name}


def _one_or_more(item: Schema) -> Schema:
    return {"anyOf": [item, {"type": "array", "items": item, "minItems": 1}]}


def _reshaped(validator: Callable[[object], object], value: object) -> object:
    try:
        return validator(value)
    except (ValueError, TypeError):
        return value


class _AsWritten(GenerateJsonSchema):
    """A schema generator that describes what users may write, rather than the values after validation."""

    def sort(self, value: Schema, parent_key: str | None = None) -> Schema:
        return value

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def nullable_schema(self, schema: Any) -> Schema:
        return self.generate_inner(schema["schema"])

    def default_schema(self, schema: Any) -> Schema:
        found = super().default_schema(schema)
        if not isinstance(found.get("default"), str | int | float):
            found.pop("default", None)
        return found

    def str_schema(self, schema: Any) -> Schema:
        return super().str_schema(schema) | {"type": ["string", "number"]}  # a serial or a commit may be all digits

    def function_before_schema(self, schema: Any) -> Schema:
        """Adds the short forms that a before-validator accepts, found by calling it with sample values."""
        full, validator = self.generate_inner(schema["schema"]), schema["function"]["function"]
        if _reshaped(validator, "text") == ["text"]:
            return {"anyOf": [full["items"], full]}
        short = [form for value, form in _SHORT_FORMS if _reshaped(validator, value) != value]
        return {"anyOf": [*short, full]} if short else full

    def model_schema(self, schema: Any) -> Schema:
        found = {key: part for key, part in super().model_schema(schema).items() if key not in ("title", "description")}
        for key, part in found["properties"].items():
            # A runtime that redefines an option keeps the description of the class that it inherits from.
            own = (getattr(model, "model_fields", {}).get(key) for model in schema["cls"].__mro__[:-2])
            if text := part.get("description") or next(
                (one.description for one in own if one and one.description), None
            ):
                found["properties"][key] = {"description": text, **part}
        return found


class _WithNames(_AsWritten):
    """A schema generator for `with` and `expect`, where a `{name}` placeholder may replace any scalar."""

    def generate_inner(self, schema: Any) -> Schema:
        found = super().generate_inner(schema)
        is_single = schema["type"] in ("int", "float", "bool", "literal")
        return {"anyOf": [found, _reference("Placeholder")]} if is_single else found


def _definitions(models: list[type[BaseModel]], generator: type[_AsWritten]) -> tuple[list[str], dict[str, Schema]]:
    """Returns each model's name in the schema, and all the schema's definitions."""
    references, whole = models_json_schema(
        [(model, "validation") for model in models], ref_template=_DEFINITIONS + "{model}", schema_generator=generator
    )
    return [references[model, "validation"]["$ref"].removeprefix(_DEFINITIONS) for model in models], whole["$defs"]


def _suite_rule(runtime: str, name: str, options: Schema, required: list[str]) -> Schema:
    """Returns the rule for suites of one runtime, whose options may be set under `with` or under `matrix`."""
    axes = {key: _one_or_more(_reference(f"{name}/properties/{key}")) for key in options["properties"]}
    then: Schema = {"properties": {"with": _reference(name), "matrix": {"properties": axes}}}
    for key in required:
        places = [{"required": [place], "properties": {place: {"required": [key]}}} for place in ("with", "matrix")]
        then.setdefault("allOf", []).append({"anyOf": places})
    condition: Schema = {
        "required": ["runtime"],
        "properties": {"runtime": {"const": runtime.removesuffix(WITH_DATASET)}},
    }
    has_quality = {"required": ["quality"]}
    condition |= {"allOf": [has_quality]} if runtime.endswith(WITH_DATASET) else {"not": has_quality}
    return {"if": condition, "then": then}


def json_schema() -> Schema:
    """Builds the schema, covering every installed runtime. It uses draft 7, which all editors read."""
    written = runtime_names()
    runtimes = [*written, *(name + WITH_DATASET for name in written if isinstance(load_runtime(name), TakesDatasets))]
    _, definitions = _definitions([Config], _AsWritten)
    (_, *names), filled = _definitions([Expect, *(load_runtime(name).options for name in runtimes)], _WithNames)
    required = {name: filled[name].pop("required", []) for name in set(names)}
    for name in names:
        filled[name].pop("additionalProperties", None)  # the user's own {names}
    for options in (filled[name]["properties"] for name in set(names)):
        one = {key: part for key, part in options["model"].items() if key != "description"}
        options["model"] = {"description": options["model"]["description"], **_one_or_more(one)}
    expect, suite = filled["Expect"], definitions["Suite"]
    expect["properties"] |= dict.fromkeys(sorted({*BOUNDABLE, "temperature_c"}), _reference("Bound"))
    backend = [{"enum": sorted(known_backends()), "type": "string"}, _reference("Placeholder")]
    expect["properties"]["backend"] = {"description": Expect.model_fields["backend"].description, "anyOf": backend}
    expect["additionalProperties"] = _reference("Bound")
    suite["properties"]["expect"] = {
        "description": suite["properties"]["expect"]["description"],
        **_reference("Expect"),
    }
    suite["properties"]["runtime"]["enum"] = written
    suite["allOf"] = [
        _suite_rule(runtime, name, filled[name], required[name]) for runtime, name in zip(runtimes, names, strict=True)
    ]
    definitions["BuildConfig"]["properties"]["target"]["enum"] = list(TARGETS)
    top = definitions.pop("Config")
    definitions |= filled | {"Bound": _BOUND, "Placeholder": _PLACEHOLDER}
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "phonerack.yml",
        **top,
        "definitions": dict(sorted(definitions.items())),
    }


def _laid_out(value: object, indent: str = "") -> str:
    """Formats the schema with one line for each config key, so that changing a key changes one line."""
    inner = f"{indent}  "
    if len(indent) < 8 and isinstance(value, dict) and value and "description" not in value:
        lines = [f"{inner}{json.dumps(key)}: {_laid_out(item, inner)}" for key, item in value.items()]
        return "{\n" + ",\n".join(lines) + f"\n{indent}}}"
    if len(indent) < 8 and isinstance(value, list) and any(isinstance(item, dict) for item in value):
        return "[\n" + ",\n".join(inner + json.dumps(item) for item in value) + f"\n{indent}]"
    return json.dumps(value)


def schema_text() -> str:
    return _laid_out(json_schema()) + "\n"
