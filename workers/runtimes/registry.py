"""Finds runtimes, the built-in ones included, through the `phonerack.runtimes` entry point."""

from functools import cache
from importlib.metadata import entry_points
from typing import Any

from workers.common.plugins import load_plugin
from workers.runtimes.interface import Runtime


@cache
def load_runtime(name: str) -> Runtime[Any]:
    runtime: Runtime[Any] = load_plugin(entry_points(group="phonerack.runtimes"), name, Runtime, instantiate=True)
    return runtime
