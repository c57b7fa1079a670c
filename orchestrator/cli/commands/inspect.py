"""Describe a model, a program or an APK.

Reads GGUF, .litertlm, .tflite, ELF and APK files, and checks other runtimes' models. Exits 1 if it finds problems.
"""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from orchestrator.cli.support.output import JsonFlag, print_json, show
from orchestrator.reports.inspect import print_inspection
from workers.artifacts.detect import UNKNOWN, read_artifact
from workers.artifacts.elf import Elf
from workers.artifacts.instructions import features_in


def inspect(file: Annotated[Path, typer.Argument(metavar="FILE")], as_json: JsonFlag = False) -> None:
    artifact = read_artifact(file)
    if artifact.format == UNKNOWN:
        from workers.runtimes.model_files import read_any  # loading the runtimes takes a third of a second

        artifact = read_any(file)
    found: dict[str, Any] = asdict(artifact)
    if isinstance(artifact, Elf):
        found["cpu_features"] = features_in(file) if artifact.machine == "aarch64" else None
    if as_json:
        print_json(found)
    else:
        show(lambda console: print_inspection(console, found))
    raise typer.Exit(1 if artifact.problems else 0)
