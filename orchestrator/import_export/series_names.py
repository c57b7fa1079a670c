"""Completes the identity of each imported series: its project, suite, build, phone and params."""

import json
from functools import cached_property
from typing import Any

from orchestrator.analysis.units import contradicts_name, unit_in_name
from orchestrator.config.project import Project, find_config, load_project
from orchestrator.import_export.readers.json_points import checked, tidied
from orchestrator.import_export.samples import EPOCH, BadInput, ImportedSeries, ImportOptions, Notes, quoted, to_json
from orchestrator.import_export.suite_matching import fitting_cases
from workers.common.errors import UsageError
from workers.common.text import spell, suggest
from workers.protocol import Params
from workers.runtimes.metrics import direction_of

_DEFAULT, _NO_PHONE = "imported", "unknown"


class Naming:
    """Takes each name of a series from the flags, else the file, else phonerack.yml, else a default."""

    def __init__(self, options: ImportOptions, notes: Notes) -> None:
        self._options, self._notes = options, notes
        self._replaced: dict[str, str] = {}
        self._spellings: dict[str, str] = {}
        self._continued: dict[tuple[str, ...], str] = {}

    @cached_property
    def _project(self) -> Project | None:
        try:
            path = self._options.config or find_config()
        except UsageError:
            return None
        return load_project(path)

    @cached_property
    def _project_name(self) -> str:
        return self._options.name_of(self._project) if self._project else _DEFAULT

    def _named(self, key: str, own: str) -> str:
        """The flag's value, or else the file's. A flag may replace only one name, or unrelated series would merge."""
        if not (flag := tidied(getattr(self._options, key))):
            return own
        if own and (first := self._replaced.setdefault(key, own)) != own:
            raise BadInput(
                f"--{key} would merge {quoted(first)} and {quoted(own)}; leave it out, or import each by itself"
            )
        return str(flag)

    def _assumed(self, key: str, name: str) -> str:
        self._notes.add(f"The {key} is taken to be {quoted(name)}; --{key} names another.")
        return name

    def whole(self, series: ImportedSeries) -> dict[str, Any]:
        """The fields that all points of the series share."""
        if series.origin not in ("table", "export"):
            spelt = to_json(tidied(json.loads(series.params)))
            series = series._replace(phone=tidied(series.phone), host=tidied(series.host), params=spelt)
        if series.unit and contradicts_name(series.metric, series.unit):
            problem = (
                f"the unit is {quoted(series.unit)}, but {quoted(series.metric)} is in {unit_in_name(series.metric)}"
            )
            raise BadInput(f"{problem}; convert the values, or give the metric another name")
        project = self._named("project", series.project)
        project = project or self._assumed("project", self._project_name)
        suite = self._named("suite", series.suite)
        # An export has its runs' own names already.
        config = self._project if suite and series.origin != "export" else None
        config = config if config and config.name == project and suite in config.cells else None
        suite = suite or self._assumed("suite", _DEFAULT if series.origin in ("table", "export") else series.origin)
        build = self._named("build", series.build) or self._assumed("build", _only_build(config, suite))
        phone = self._named("phone", series.phone) or self._assumed("phone", series.host or _NO_PHONE)
        if not series.phone_id:  # the coordinator takes "Pixel" and "pixel" for one phone
            phone = self._spellings.setdefault(phone.casefold(), phone)
        params, better = json.loads(series.params or "{}"), series.better or None
        if config:
            params, planned = self._continuing(config, suite, build, phone, series, params)
            better = better or planned
        better = self._direction(series, better)
        fields = {"project": project, "suite": suite, "build": build, "case": series.case, "params": params}
        fields |= {"metric": series.metric, "phone": phone, "better": better}
        is_renamed = phone.casefold() != series.phone.casefold()
        fields |= {"phone_id": None if is_renamed else series.phone_id or None, "virtual": series.virtual}
        checked(fields | {"time": EPOCH, "samples": [0], "unit": series.unit or None})
        return fields

    def _direction(self, series: ImportedSeries, own: str | None) -> str | None:
        """The direction that `--higher` or `--lower` gives the series, by its metric or its case, or else its own."""
        for name in (series.case, series.metric):
            for better, named in (("higher", self._options.higher), ("lower", self._options.lower)):
                if name in named:
                    self._notes.followed.add((f"--{better}", name))
                    return better
        if not (own or direction_of(series.metric)) and series.origin != "export" and len(self._notes.undirected) < 30:
            self._notes.undirected.add(series.metric)
        return own

    def _continuing(
        self, config: Project, suite: str, build: str, phone: str, series: ImportedSeries, params: Params
    ) -> tuple[Params, str | None]:
        """The params that runs of the suite give this series, and whether higher or lower is better."""
        if build not in (builds := config.config.suites[suite].build):
            raise BadInput(f"the suite '{suite}' has no build called {quoted(build)}; {suggest(build, builds)}")
        found = {to_json(case.params): case for case in fitting_cases(config, suite, build, series, params)}
        label = " ".join([series.case, *(f"{key}={spell(value)}" for key, value in params.items())])
        if to_json(params) in found:
            found = {to_json(params): found[to_json(params)]}
        if len(found) != 1:
            count = "several cases" if found else "no case"
            self._notes.add(f"{label} fits {count} of the suite '{suite}', so runs will not continue its series.")
            return params, None
        [(planned, case)] = found.items()
        key = (series.origin, suite, build, phone, series.case, series.metric, planned)
        if (other := self._continued.setdefault(key, label)) != label:
            advice = "state what differs in the suite, or import without --suite"
            raise BadInput(f"the same case of the suite '{suite}' fits both {other} and {label}; {advice}")
        return case.params, case.metrics.get(series.metric)


def _only_build(config: Project | None, suite: str) -> str:
    builds = config.config.suites[suite].build if config else [_DEFAULT]
    if len(builds) > 1:
        raise BadInput(f"the suite '{suite}' has several builds; pass --build with one of {', '.join(builds)}")
    return builds[0]
