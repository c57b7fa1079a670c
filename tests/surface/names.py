"""The public names of today's code, read from the code itself and never from the docs."""

import dataclasses
import inspect
import json
import re
from importlib import import_module
from importlib.metadata import entry_points
from pathlib import Path
from typing import Literal, get_args, get_origin

import yaml
from pydantic import TypeAdapter

from orchestrator.api_models.farm import DeviceView, NewToken, PinView, Pruned, TokenView, Usage
from orchestrator.api_models.history import AlertView, Imported, TrendView
from orchestrator.api_models.picks import Pick
from orchestrator.api_models.plans import Forecast
from orchestrator.api_models.projects import NewProject, ProjectView
from orchestrator.api_models.runs import ExitStatus, RunSummary, RunView
from orchestrator.cli.commands import bisect
from orchestrator.cli.support import settings_file
from orchestrator.cli.support.bisect_driver import BisectResult
from orchestrator.config.json_schema import json_schema
from orchestrator.config.settings import home_folder
from orchestrator.doctor.phone_report import PhoneReport
from orchestrator.init.create_config import InitResult
from orchestrator.reports.explain import LogExplanation
from tests.support.commands import whole_command_line
from tests.support.projects import home, phonerack
from tests.surface.record import REQUIRED, with_parents
from workers.artifacts.apk import Apk
from workers.artifacts.elf import Elf
from workers.artifacts.gguf import Gguf
from workers.artifacts.litertlm import Litertlm
from workers.artifacts.tflite import Tflite
from workers.checkup.results import DoctorCheck
from workers.runtimes.registry import load_runtime

ROOT = Path(__file__).parents[2]
PRINTED = {
    "run": RunView,
    "runs": RunSummary,
    "plan": Forecast,
    "explain": LogExplanation,
    "bisect": BisectResult,
    "init": InitResult,
    "doctor checks": DoctorCheck,
    "doctor --phone": PhoneReport,
    "alerts": AlertView,
    "trends": TrendView,
    "import": Imported,
    "baseline": PinView,
    "devices": DeviceView,
    "project list": ProjectView,
    "project add": NewProject,
    "token list": TokenView,
    "token create": NewToken,
    "db prune": Pruned,
    "db usage": Usage,
    "pick": Pick,
    **{f"inspect {kind.__name__.lower()}": kind for kind in (Apk, Elf, Gguf, Litertlm, Tflite)},
}
# Their JSON has no type of its own, so they are run.
RUN_FOR_JSON = ("logs 2", "repro 2", "export", "doctor", "inspect /bin/sh")
RUN_FOR_CSV = ("report 2", "export")
PYTHON = {
    "workers.measure": "compare Comparison",
    "orchestrator.analysis": "find_changes Change",
    "workers.runtimes": "Case Offload Options Output Place Reading Runtime",
}
# For Phonerack's own programs, whose protocol has a version.
PRIVATE_ROUTE = re.compile(r"POST /(runs|plans)$|(PUT|POST) /blobs|.*/upload$|.* /attempts/|.*/heartbeat$")


def _keys(schema, whole, path, *, given, within=()):
    """A JSON Schema's keys and fixed values. What is `given` by users may be required of them."""
    if not isinstance(schema, dict):
        return
    if reference := schema.get("$ref"):
        target = whole
        for step in reference.split("/")[1:]:
            target = target[step]
        if reference not in within:
            yield from _keys(target, whole, path, given=given, within=(*within, reference))
    for value in [*schema.get("enum", []), *([schema["const"]] if "const" in schema else [])]:
        yield (*path, "(values)", str(value))
    for key, inner in schema.get("properties", {}).items():
        yield (*path, key, *[REQUIRED] * (given and key in schema.get("required", ())))
        yield from _keys(inner, whole, (*path, key), given=given, within=within)
    for inner in (*schema.get("anyOf", ()), *schema.get("oneOf", ()), schema.get("items")):
        yield from _keys(inner, whole, path, given=given, within=within)
    for inner in (schema.get("additionalProperties"), *schema.get("patternProperties", {}).values()):
        yield from _keys(inner, whole, (*path, "(each)"), given=given, within=within)


def _commands(command, path):
    yield path
    arguments = [one for one in command.params if one.param_type_name == "argument"]
    for one in command.params:
        names = [f"argument {arguments.index(one) + 1}"] if one in arguments else [*one.opts, *one.secondary_opts]
        for name in names:
            yield (*path, name, *[REQUIRED] * one.required)
            if get_origin(choices := one.type_descriptor.annotation) is Literal:
                yield from ((*path, name, "(values)", choice) for choice in get_args(choices))
        if one.envvar and one.envvar.startswith("PHONERACK_"):
            yield ("settings", one.envvar)
    for name, inner in getattr(command, "commands", {}).items():
        yield from _commands(inner, (*path, name))


def _settings():
    yield from (("settings", name) for name in settings_file._SETTINGS)
    yield from (("settings", name) for name in settings_file._OF_ANDROID)
    if home_folder() == home():
        yield ("settings", "PHONERACK_HOME")


def _config():
    yield from _keys(schema := json_schema(), schema, ("config",), given=True)
    for runtime in entry_points(group="phonerack.runtimes").names:
        options = load_runtime(runtime).options.model_json_schema()
        yield from _keys(options, options, ("runtimes", runtime), given=True)


def _routes(coordinator):
    whole = coordinator.call("GET", "/openapi.json")
    for address, methods in whole["paths"].items():
        for method, route in methods.items():
            # A caller never sees what a part of the path is called.
            place = re.sub(r"\{\w+\}", "ID", address.removeprefix("/api/v1"))
            if PRIVATE_ROUTE.match(f"{method.upper()} {place}"):
                continue
            yield (path := ("routes", f"{method.upper()} {place}"))
            for one in route.get("parameters", ()):
                if one["in"] == "query":
                    yield (*path, one["name"], *[REQUIRED] * one["required"])
                    yield from _keys(one["schema"], whole, (*path, one["name"]), given=True)
            yield (*path, "(body)")
            yield from _keys(_json_in(route.get("requestBody", {})), whole, (*path, "(body)"), given=True)
            for status, answer in route["responses"].items():
                if status.startswith("2"):
                    yield (*path, status)
                    yield from _keys(_json_in(answer), whole, (*path, status), given=False)


def _json_in(message):
    return message.get("content", {}).get("application/json", {}).get("schema")


def _printed(folder):
    for command, kind in PRINTED.items():
        schema = TypeAdapter(kind).json_schema(mode="serialization")
        yield from _keys(schema, schema, ("json", command), given=False)
    for command in RUN_FOR_JSON:
        found = json.loads(phonerack(*command.split(), "--json", cwd=folder).stdout)
        yield from (("json", command.split()[0], key) for key in (found[0] if isinstance(found, list) else found))
    for command in RUN_FOR_CSV:
        header = phonerack(*command.split(), "--format", "csv", cwd=folder).stdout.splitlines()[0]
        yield from (("csv", command.split()[0], column) for column in header.lstrip("\ufeff").split(","))


def _exit_codes():
    for status in ("passed", "failed", "inconclusive", "cancelled"):
        yield ("exit codes", "run", status, str(ExitStatus.of(status).value))
    yield ("exit codes", "usage", str(ExitStatus.USAGE.value))
    for status in ("found", "confirmed", "absent", "range", "unclear"):
        yield ("exit codes", "bisect", status, str(int(bisect._EXIT_STATUS.get(status, bisect._CANNOT_TELL))))


def _action():
    action = yaml.safe_load((ROOT / "action.yml").read_text())
    for part in ("inputs", "outputs"):
        yield from (("action", part, name, *[REQUIRED] * bool(it.get("required"))) for name, it in action[part].items())


def signature(function, path):
    """Each way to give each parameter, so that a call which worked is a set of these names."""
    yield path
    for place, one in enumerate(inspect.signature(function).parameters.values()):
        if one.name.startswith("_") or one.kind in (one.VAR_POSITIONAL, one.VAR_KEYWORD):
            continue
        yield (*path, one.name, *[REQUIRED] * (one.default is one.empty))
        if one.kind != one.KEYWORD_ONLY:
            yield (*path, one.name, f"(place {place})")
        if one.kind != one.POSITIONAL_ONLY:
            yield (*path, one.name, "(keyword)")


def _members(kind, path):
    own = [base for base in kind.__mro__ if base.__module__.startswith(("workers.", "orchestrator."))]
    names = {name for base in own for name in (*vars(base), *inspect.get_annotations(base))} - {"model_config"}
    for name in (name for name in names if not name.startswith("_")):
        yield (*path, name, *[REQUIRED] * (name in getattr(kind, "__abstractmethods__", ())))
        if inspect.isfunction(member := getattr(kind, name, None)):
            yield from signature(member, (*path, name))
    if dataclasses.is_dataclass(kind) or hasattr(kind, "model_fields"):
        yield from signature(kind, path)


def _python():
    for module, names in PYTHON.items():
        for name in names.split():
            if found := getattr(import_module(module), name, None):
                yield from (_members if inspect.isclass(found) else signature)(found, ("python", module, name))


def public_names(coordinator):
    """The desk's home holds a release's runs, for the commands that need something to print."""
    parts = (
        _settings(),
        _config(),
        _routes(coordinator),
        _printed(coordinator.project.path),
        _exit_codes(),
        _action(),
        _python(),
    )
    return with_parents({path for part in (_commands(whole_command_line(), ("commands",)), *parts) for path in part})
