"""A comparison that has been worked out: its config, and the run to make with it."""

import os
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from orchestrator.api_models.runs import Revision
from orchestrator.compare.programs import shown
from orchestrator.compare.suites import BUILD, Suites
from orchestrator.init.config_text import block, scalar
from orchestrator.init.folder import Place
from orchestrator.init.llama_suites import CORPUS, CORPUS_COPY
from orchestrator.init.proposal import name_for, word, written_path
from orchestrator.submit.prepare import RunRequest
from workers.common.blobs import write_atomically
from workers.common.errors import UsageError
from workers.common.text import printable


@dataclass
class Comparison:
    """`models` are the candidate's files by name, and `base_models` those that the base has instead.

    Every path is absolute, so that the config can be written for any folder.
    """

    base: Revision
    head: Revision
    build: dict[str, Any]
    suites: Suites
    models: dict[str, Path] = field(default_factory=dict)
    base_models: dict[str, Path] = field(default_factory=dict)
    repo: Path | None = None
    subject: str = "programs"
    virtual: int | None = None

    def request(self) -> RunRequest:
        base = [f"{name}={path}" for name, path in self.base_models.items()]
        head = [f"{name}={self.models[name]}" for name in self.base_models]  # so that reports name its files too
        request = RunRequest(self.head, self.base, baseline=False, history=False, models={"head": head, "base": base})
        return replace(request, unchecked=list(map(printable, self.suites.unchecked)))

    def describe(self) -> str:
        """Says what was worked out, since the user may have named none of it."""
        rows = {name: suite["runtime"] for name, suite in self.suites.by_name.items()}
        lines = ["Suites: " + ", ".join(f"{name} ({runtime})" for name, runtime in rows.items())]
        if self.base == self.head:
            lines.append(f"Programs: {shown(self.build['dir'])}")
        same = {name: path for name, path in self.models.items() if name not in self.base_models and path != CORPUS}
        return "\n".join([*lines, *(f"{name.capitalize()}: {shown(path)}" for name, path in same.items())])

    def config_text(self, folder: Path) -> str:
        def written(value: Any) -> Any:
            if isinstance(value, Path):
                return written_path(Place(value.relative_to(folder) if value.is_relative_to(folder) else value))
            if isinstance(value, dict):
                return {key: written(one) for key, one in value.items()}
            return list(map(written, value)) if isinstance(value, list) else value

        def lines() -> Iterator[str]:
            yield f"project: {scalar(name_for(f'compare-{self.subject}'))}"
            if self.repo:
                yield f"repo: {scalar(written(self.repo))}"
            if self.models:
                yield "models:"
            yield from (f"  {name}: {scalar({'path': written(path)})}" for name, path in self.models.items())
            yield "builds:"
            yield from block(BUILD, written(self.build))
            yield "suites:"
            for name, keys in self.suites.by_name.items():
                yield from block(name, keys)

        return "".join(f"{line}\n" for line in lines())

    def command(self, config: Path) -> str:
        """The `phonerack run` that makes this comparison with the saved config."""
        words = ["phonerack run"]
        if self.base != self.head:
            # For a branch, `--base` alone would take the merge base.
            words += [word(self.head.name), "--base", word(self.base.name + "~0" * bool(self.base.commit))]
        words += [f"--base-model {shlex.quote(f'{name}={shown(path)}')}" for name, path in self.base_models.items()]
        return " ".join([*words, "--config", word(shown(config)), *[f"--virtual {self.virtual}"] * bool(self.virtual)])

    def save(self, config: Path) -> None:
        """Writes the config, and beside it our text, whose own place changes when Phonerack is installed again."""
        files, saved = {}, self
        if self.models.get("corpus") == CORPUS:
            files[copy := config.with_name(CORPUS_COPY)] = CORPUS.read_text(encoding="utf-8")
            saved = replace(self, models=self.models | {"corpus": copy})
        files[config] = saved.config_text(config.parent)
        try:
            for path, text in files.items():
                if os.path.lexists(path) and not (path.is_file() and path.read_bytes() == text.encode()):
                    raise UsageError(f"--save would replace {shown(path)}; remove it, or save somewhere else")
            for path, text in files.items():
                write_atomically(path, text)
        except OSError as error:
            raise UsageError(f"cannot write {shown(config)}: {error.strerror}") from error
