"""Finds runtimes, the built-in ones included, through the `phonerack.runtimes` entry point."""

import logging
import re
from collections.abc import Sequence
from functools import cache
from importlib.metadata import EntryPoints, entry_points
from typing import Any

from workers.common.errors import UsageError
from workers.common.plugins import load_plugin
from workers.logs.signatures import Signature
from workers.protocol.offload import BACKENDS, Hardware
from workers.runtimes.datasets import WITH_DATASET, TakesDatasets
from workers.runtimes.interface import Runtime

log = logging.getLogger(__name__)


@cache
def _entry_points() -> EntryPoints:
    return entry_points(group="phonerack.runtimes")


@cache
def load_runtime(name: str) -> Runtime[Any]:
    if name.endswith(WITH_DATASET):
        return _dataset_runtime(name.removesuffix(WITH_DATASET))
    runtime: Runtime[Any] = load_plugin(_entry_points(), name, Runtime, instantiate=True)
    if problem := _problem_with_patterns(runtime):
        raise UsageError(f"runtime '{name}' ({_entry_points()[name].value}) cannot be loaded: {problem}")
    return runtime


def _dataset_runtime(name: str) -> Runtime[Any]:
    if not isinstance(runtime := load_runtime(name), TakesDatasets):
        able = [other for other, one in installed_runtimes().items() if isinstance(one, TakesDatasets)]
        raise UsageError(f"{name} cannot answer a dataset; a suite with `quality` needs one of {', '.join(able)}")
    return runtime.dataset_runtime()


def _problem_with_patterns(runtime: Runtime[Any]) -> str | None:
    """Every log is searched for every runtime's lines, so one bad pattern would spoil all readings."""
    signatures, fallbacks = runtime.signatures, runtime.fallbacks
    if not isinstance(signatures, Sequence) or not all(isinstance(one, Signature) for one in signatures):
        return "its `signatures` are not a list of Signature"
    if isinstance(fallbacks, str) or not isinstance(fallbacks, Sequence):
        return "its `fallbacks` are not a list of regular expressions"
    for pattern in (*(one.pattern for one in signatures), *fallbacks):
        try:
            if re.search(pattern, "\n"):
                return f"the pattern {pattern!r} matches every log"
        except (re.error, TypeError, OverflowError) as error:
            return f"the pattern {pattern!r} is no regular expression: {error}"
    return None


def runtime_names() -> list[str]:
    return sorted(_entry_points().names)


@cache
def installed_runtimes() -> dict[str, Runtime[Any]]:
    """The runtimes that load, by name. A broken package must not stop the others."""
    found = {}
    for name in runtime_names():
        try:
            found[name] = load_runtime(name)
        except UsageError as error:
            log.warning("%s", error)
    return found


def known_backends() -> dict[str, Hardware | None]:
    """The backends that `expect.backend` can name, with the hardware of each if that is fixed."""
    return {name: kind for one in installed_runtimes().values() for name, kind in one.backends.items()} | BACKENDS


def is_cpu_backend(name: str | None) -> bool:
    return name is not None and (BACKENDS if name in BACKENDS else known_backends()).get(name) == "cpu"


def log_formats(runtime: Runtime[Any]) -> list[Runtime[Any]]:
    """The runtimes whose lines can be in this one's log. One that names no program of its own may run any tool."""
    return [runtime] if runtime.programs or runtime.signatures else list(installed_runtimes().values())
