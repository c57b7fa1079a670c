"""Finds runtimes, the built-in ones included, through the `phonerack.runtimes` entry point."""

from functools import cache
from importlib.metadata import entry_points
from typing import Any

from workers.common.errors import UsageError
from workers.common.text import suggest
from workers.runtimes.interface import Runtime


@cache
def load_runtime(name: str) -> Runtime[Any]:
    installed = entry_points(group="phonerack.runtimes")
    if name not in installed.names:
        raise UsageError(f"no runtime is called '{name}'; {suggest(name, installed.names)}")
    try:
        runtime = installed[name].load()()
    except Exception as error:
        raise UsageError(f"runtime '{name}' ({installed[name].value}) cannot be loaded: {error!r}") from error
    if not isinstance(runtime, Runtime):
        raise UsageError(f"runtime '{name}' ({installed[name].value}) is not a subclass of Runtime")
    return runtime
