"""Finds, reads and validates a project's phonerack.yml."""

import os
from dataclasses import dataclass
from pathlib import Path

from orchestrator.config.cross_checks import check_triggers
from orchestrator.config.matrix import expand_suites
from orchestrator.config.schema import Config
from orchestrator.config.sources import ModelSource
from orchestrator.config.yaml_document import Document, read_document
from workers.common.errors import UsageError
from workers.protocol import Cell

NAMES = ("phonerack.yml", "phonerack.yaml")


@dataclass(frozen=True)
class Project:
    """A validated phonerack.yml: the YAML document, the typed config and each suite's cells."""

    document: Document
    config: Config
    cells: dict[str, list[Cell]]

    @property
    def folder(self) -> Path:
        return self.document.path.absolute().parent.resolve()

    @property
    def name(self) -> str:
        return self.config.project or self.folder.name

    def resolve(self, path: str) -> Path:
        """Resolves a path from the config. Relative paths start from the config's folder."""
        return self.folder / os.path.expanduser(path)  # noqa: PTH111 - Path.expanduser raises for an unknown user


def find_config() -> Path:
    here = Path.cwd()
    for folder in (here, *here.parents):
        for name in NAMES:
            if (folder / name).is_file():
                return Path(name) if folder == here else folder / name
    raise UsageError(
        f"no phonerack.yml in {here} or above it; write one with `phonerack init`, or name one with --config"
    )


def load_project(path: Path, shown: Path | None = None) -> Project:
    """Reads and validates a config file. `shown` replaces the file's path in error messages."""
    document = read_document(path, shown)
    config = document.validate(Config, document.data)
    check_triggers(document, config)
    cells = expand_suites(document, config)
    # A dataset that is given by its path is read like an entry of `models`.
    paths = {cell.quality.dataset for own in cells.values() for cell in own if cell.quality} - config.models.keys()
    models = config.models | {path: ModelSource(path=path) for path in sorted(paths)}
    return Project(document, config.model_copy(update={"models": models}), cells)
