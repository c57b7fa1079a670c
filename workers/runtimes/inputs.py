"""The files of a case, as a runtime's `preflight` sees them."""

import json
import os
import posixpath
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from workers.artifacts.bounded_reader import Malformed, Window
from workers.artifacts.detect import failed_download
from workers.runtimes.interface import ToolError

T = TypeVar("T")


@dataclass(frozen=True)
class InputFile:
    """A model or a file of the build, before it is pushed. `name` is the one that it will have on the phone."""

    name: str
    size: int
    _on_host: Callable[[], Path] = field(repr=False)

    def read(self, parse: Callable[[Window], T]) -> T:
        """Parses the host's copy. If `parse` raises `Malformed`, the case fails as `bad_model_file`."""
        with self._on_host().open("rb") as file:
            window = Window(file, os.fstat(file.fileno()).st_size)
            try:
                return parse(window)
            except Malformed as problem:
                why = failed_download(os.pread(file.fileno(), 200, 0)) or f"the file {problem}"
                raise ToolError("bad_model_file", f"cannot load {self.name}: {why}") from problem

    def require(self, size: int) -> None:
        """Fails the case as `bad_model_file` if the file has fewer bytes."""
        self.read(lambda file: file.require(size, "its data"))

    def json(self) -> dict[str, Any]:
        """The file as a JSON object, such as a model's config."""
        return self.read(_json_object)


def _json_object(file: Window) -> dict[str, Any]:
    try:
        found = json.loads(file.read(0, file.size))
    except (ValueError, RecursionError) as error:
        raise Malformed(f"is not JSON: {error}") from error
    if not isinstance(found, dict):
        raise Malformed("is not a JSON object")
    return found


@dataclass(frozen=True)
class Inputs:
    """The files of a case: its `models` by option, and its `build` by path."""

    models: Mapping[str, InputFile]
    build: Mapping[str, InputFile]

    def in_build(self, *parts: str) -> InputFile:
        """The build's file at this path. If there is none, the case fails as `missing_input`."""
        if (path := posixpath.normpath(posixpath.join(*parts))) not in self.build:
            raise ToolError("missing_input", f"needs {path}, which is not in the build")
        return self.build[path]
