"""Reads a file on the host with the formats that runtimes declare."""

from fnmatch import fnmatch
from pathlib import Path

from workers.artifacts.bounded_reader import Artifact
from workers.artifacts.detect import MODEL_FORMATS, UNKNOWN, read_artifact, read_with
from workers.runtimes.interface import ModelFormat
from workers.runtimes.registry import installed_runtimes


def read_as(path: Path, kind: ModelFormat) -> Artifact:
    """Reads a file that should be of this format. Errors in its content are listed in `problems`."""
    return read_artifact(path) if kind.name in MODEL_FORMATS else read_with(path, kind.name, kind.check)


def read_any(path: Path) -> Artifact:
    """Reads a file by its first bytes or, if they say nothing, as the runtime's format that its name suggests."""
    found = read_artifact(path)
    formats = (kind for runtime in installed_runtimes().values() for kind in runtime.model_formats.values())
    fitting = (kind for kind in formats if kind.check and fnmatch(path.name, kind.pattern))
    return read_as(path, kind) if found.format == UNKNOWN and (kind := next(fitting, None)) else found
