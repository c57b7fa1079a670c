"""Reads each side's builds and models from the config in that side's own commit.

The run's own config, called the governing config, defines the suites, their parameters and their checks. Only the
entries in use are read from another commit's config, so that a mistake elsewhere in it, or a key of another version,
does no harm.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from pydantic import JsonValue

from orchestrator.config.input_files import entry_in, listed_models
from orchestrator.config.project import Project
from orchestrator.config.schema import Suite
from orchestrator.config.sources import BuildConfig, ModelFile, ModelSource
from orchestrator.config.yaml_document import Document, Location
from workers.common.placeholders import fill
from workers.common.text import spell, suggest
from workers.protocol import Cell, Params
from workers.runtimes.datasets import WITH_DATASET
from workers.runtimes.registry import load_runtime

Value = TypeVar("Value")
# These build keys select phones and limit the farm's time, so they always come from the governing config.
_GOVERNED = ("target", "needs", "timeout_s")


def counterpart(value: Value, ours: Sequence[Value], theirs: Sequence[Value]) -> Value:
    """The item of `theirs` that corresponds to `value` in `ours`: the same value, or the one that it replaced."""
    added, removed = [one for one in ours if one not in theirs], [one for one in theirs if one not in ours]
    return removed[added.index(value)] if value in added and len(added) == len(removed) else value


@dataclass(frozen=True)
class NamedModel:
    """A model file as a config names it. `values` fill its placeholders, and `at` is its place in the `document`."""

    file: ModelFile
    name: str
    values: Params
    document: Document
    at: Location


def _axes(suite: Suite) -> dict[str, list[JsonValue]]:
    return {key: [value] for key, value in suite.with_.items()} | suite.matrix


def _mapping(value: Any) -> Mapping[str, Any]:
    return value if isinstance(value, dict) else {}


def _named(name: str, source: ModelSource, values: Params, soc: str, document: Document) -> NamedModel | None:
    file = source.on(soc)
    under = next((("by_soc", key) for key, one in (source.by_soc or {}).items() if one is file), ())
    return NamedModel(file, name, values, document, ("models", name, *under)) if file else None


class SideConfig:
    """The builds and models of one side. It falls back to the governing config for whatever `own` lacks."""

    def __init__(self, governing: Project, own: Document | None) -> None:
        self._governing = governing
        self._own = own if own and own.text != governing.document.text else None
        self._suites: dict[str, Suite | None] = {}
        if self._own and not (self._section("builds") and self._section("suites")):
            raise self._own.error_at(1, "it needs 'builds' and 'suites'")

    def _section(self, key: str) -> Mapping[str, Any]:
        return _mapping(_mapping(self._own.data).get(key)) if self._own else {}

    def _suite(self, name: str) -> Suite | None:
        if name not in self._suites:
            self._suites[name] = None
            if self._own and (own := name if name in self._section("suites") else self._former_name(name)):
                data = _mapping(self._section("suites")[own])
                used = {key: data[key] for key in ("build", "runtime", "with", "matrix") if key in data}
                self._suites[name] = self._own.validate(Suite, used, lambda at: ("suites", own, *at))
        return self._suites[name]

    def _former_name(self, name: str) -> str | None:
        """The name of a renamed suite on this side: one that only this side has, with the same runtime and options."""
        suite, ours = self._governing.config.suites[name], self._governing.config.suites
        runtime = load_runtime(suite.runtime)

        def options(written: Mapping[str, Any]) -> dict[str, Any]:
            keys = runtime.options.model_fields.keys() - runtime.file_options
            return {key: value for key, value in written.items() if key in keys}

        alike = (
            own
            for own, data in self._section("suites").items()
            if own not in ours and _mapping(data).get("runtime") == suite.runtime.removesuffix(WITH_DATASET)
            if options(_mapping(data.get("with"))) == options(suite.with_)
        )
        return next(alike, None)

    def other_options(self, suite: str) -> list[str]:
        """The suite's runtime options that this side's own config sets differently. Those values have no effect."""
        ours, theirs = self._governing.config.suites[suite], self._suite(suite)
        runtime = load_runtime(ours.runtime)
        keys = runtime.options.model_fields.keys() - runtime.file_options - {"metrics", "output"}
        return sorted(key for key in keys if theirs and _axes(ours).get(key) != _axes(theirs).get(key))

    def build(self, name: str, suites: Sequence[str]) -> Project:
        """The governing project, with this side's recipe under `name`. `suites` are those that run it."""
        config = self._governing.config
        owns = {
            counterpart(name, config.suites[suite].build, own.build) if (own := self._suite(suite)) else name
            for suite in suites
        }
        if len(owns) > 1 and self._own:
            problem = f"the suites of build {name} have different builds here; run them one at a time, with --suite"
            raise self._own.error(("suites",), problem)
        own_name, entries = owns.pop(), self._section("builds")
        if own_name != name and own_name not in entries and self._own:
            raise self._own.error(("builds",), f"no build is called '{own_name}'; {suggest(own_name, entries)}")
        if not self._own or own_name not in entries:
            return self._governing
        build = self._own.validate(BuildConfig, entries[own_name], lambda at: ("builds", own_name, *at))
        build = build.model_copy(update={key: getattr(config.builds[name], key) for key in _GOVERNED})
        if build == config.builds[name]:
            return self._governing
        builds = config.builds | {name: build}
        return replace(self._governing, document=self._own, config=config.model_copy(update={"builds": builds}))

    def _source(self, suite: str, cell: Cell, option: str) -> tuple[str, ModelSource, Params] | None:
        """This side's own entry of `models`, with its name and the values that fill it."""
        if not self._own:
            return None
        name, values = str(cell.model_of(option)), self._values(suite, cell)
        chosen = listed_models(values).get(option) or (
            entry_in(values.get(option)) if option in cell.inputs else values.get(option)
        )
        own, entries = spell(chosen or name), self._section("models")
        if own in entries:
            return own, self._own.validate(ModelSource, entries[own], lambda at: ("models", own, *at)), values
        if own != name:
            raise self._own.error(("models",), f"no model is called '{own}'; {suggest(own, entries)}")
        return None

    def depends_on_soc(self, suite: str, cell: Cell, option: str) -> bool:
        own = self._source(suite, cell, option)
        return bool((own[1] if own else self._governing.config.models[str(cell.model_of(option))]).by_soc)

    def model(self, suite: str, cell: Cell, option: str, soc: str) -> NamedModel:
        own, name = self._source(suite, cell, option), str(cell.model_of(option))
        found = _named(*own, soc, self._own) if own and self._own else None
        found = found or _named(name, self._governing.config.models[name], cell.params, soc, self._governing.document)
        assert found, "only the SoCs that the governing config serves are asked for"
        return found

    def _values(self, suite: str, cell: Cell) -> Params:
        """The cell's parameters as this side has them, since those choose the model and fill its location."""
        if not (own := self._suite(suite)):
            return cell.params
        ours, values = _axes(self._governing.config.suites[suite]), dict(cell.params)
        for key, theirs in _axes(own).items():
            if len(ours.get(key, ())) > 1:
                values[key] = counterpart(values[key], ours[key], theirs)
            elif values.get(key) not in theirs and (len(theirs) == 1 or key not in values):
                values[key] = theirs[0]
        return {key: fill(value, values) if isinstance(value, str) else value for key, value in values.items()}
