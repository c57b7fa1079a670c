"""Runs a job on a virtual phone with no coordinator."""

import json
import shutil
import uuid
from pathlib import Path

from orchestrator.analysis.verdict import judge_case
from orchestrator.config.project import load_project
from workers.build.tree import scan
from workers.common.secret_masking import SecretMasker
from workers.device.adb_device import AdbDevice
from workers.device.facts import read_facts
from workers.device.flashing import Flasher, build_folder
from workers.measure.context import HostForTests
from workers.measure.job import JobRunner
from workers.protocol import JobOrder, Tree

GOPS = "metrics: {gops: {regex: 'GOPS=(\\S+)', better: higher}}"
ANSWER = "output: {regex: '^A:(.*)'}"
# Sets $n to the number of this side's launch, from 1.
_COUNT = 'n=$(($(cat "$HOME/{0}" 2>/dev/null) + 1)); echo $n >"$HOME/{0}"; '
_CONFIG = """
builds: {{b: {{dir: .}}}}
suites:
  s:
    build: b
    runtime: command
    with: {{run: 'sh tool.sh', {options}}}
    expect: {{{expect}}}
    measure: {{launches: {launches}, {settings}}}
    {more}
"""
_TOOL_CONFIG = """
builds: {{b: {{dir: .}}}}
measure: {{launches: 1, warmup: 0}}
suites:
  s:
    build: b
    runtime: {runtime}
    with: {{{options}}}
    expect: {{{expect}}}
    measure: {{{settings}}}
    {more}
"""


class Reporter:
    """Keeps what a job reports. `cases` and `launches` are in the order of the cells."""

    def __init__(self, watch):
        self._watch, self._final = watch, {}
        self.cases, self.launches, self.texts, self.early = [], [], [], []

    def report(self, cell, launches, cases, *, early, last):
        if early:
            self.early.append((cell.index, len(launches), len(self._final)))
            return
        self._final[cell.index] = launches, cases
        self.launches[:] = [launch for _, (own, _) in sorted(self._final.items()) for launch in own]
        self.cases[:] = [judge_case(case) for _, (_, own) in sorted(self._final.items()) for case in own]

    def progress(self, text):
        self.texts.append(text)
        self._watch(text)

    def expect_end(self, seconds):
        assert seconds >= 0

    def must_yield(self):
        return False

    def is_withdrawn(self, cell):
        return False


class CellRunner:
    """Calling it runs a script for each side, and returns the first case. `cases` and `launches` have the rest."""

    def __init__(self, adb, attach_phone, files, folder):
        self._adb, self._plug, self._files, self._folder = adb, attach_phone, files, folder
        self.virtual = None

    def attach_phone(self, profile="flagship"):
        self.virtual = self._plug(profile)
        return self.virtual

    def __call__(self, head, base=None, options="", expect="", settings="", more="", **extras):
        launches = extras.get("launches", 3)
        config = _CONFIG.format(options=options, expect=expect, settings=settings, more=more, launches=launches)
        scripts = {side: _COUNT.format(side) + text for side, text in {"head": head, "base": base}.items() if text}
        sides = {side: {"tool.sh": text.encode(), **extras.get("files", {})} for side, text in scripts.items()}
        return self._run(config, sides, {}, extras)

    def tool(self, runtime, options, head, base=None, expect="", settings="", more="", models=None, **extras):
        """Each side is its files by path, or a folder. `models` are by file name, and called by its stem."""
        config = _TOOL_CONFIG.format(runtime=runtime, options=options, expect=expect, settings=settings, more=more)
        stored = {Path(name).stem: self._files.file(name, content) for name, content in (models or {}).items()}
        config += f"\nmodels: {json.dumps({name: {'path': name} for name in stored})}"
        return self._run(
            config, {side: files for side, files in {"head": head, "base": base}.items() if files}, stored, extras
        )

    def _tree(self, files):
        if isinstance(files, Path):
            return scan(files, self._files.link)
        return Tree(files=[self._files.file(path, content, 0o755) for path, content in files.items()])

    def _run(self, config, sides, models, extras):
        (self._folder / "phonerack.yml").write_text(config)
        project = load_project(self._folder / "phonerack.yml")
        suite, cells = project.config.suites["s"], []
        for cell in project.cells["s"]:
            own = {key: models[name] for key, name in cell.models(["model"]).items()}
            if cell.quality:
                own["dataset"] = self._files.file(
                    "items.jsonl",
                    Path(shutil.copy(self._folder / cell.quality.dataset, self._folder / uuid.uuid4().hex)),
                )
            cells.append(
                cell.model_copy(update={"accepted": extras.get("accepted"), "files": dict.fromkeys(sides, own)})
            )
        trees = {side: self._tree(files) for side, files in sides.items()}
        phone = extras.get("phone") or AdbDevice(
            self._adb, (self.virtual or self.attach_phone(extras.get("profile", "flagship"))).adb_serial
        )
        order = JobOrder(
            job_key="1",
            phone=read_facts(phone),
            adb_serial=phone.adb_serial,
            idle_c=extras.get("idle_c"),
            runtime=suite.runtime,
            cells=cells,
            references=dict(enumerate(cells)),
            reference_name="the reference",
            trees={"b": trees},
            against=["base"] if "base" in sides else [],
            measure=project.config.measure_of(suite),
            family_size=1,
            seed=extras.get("seed", 0),
            feeds_trends=extras.get("feeds_trends", False),
            profile=extras.get("profile_when", "slowdowns"),
        )
        if before := extras.get("before"):
            Flasher(phone, self._files).flash(list(trees.values()), {})
            phone.ask(f"cd {build_folder(trees['head'])} && {before}", "tampering")
        reporter = Reporter(extras.get("watch", lambda _: None))
        self.cases, self.launches, self.progress, self.early = (
            reporter.cases,
            reporter.launches,
            reporter.texts,
            reporter.early,
        )
        host = extras.get("host", HostForTests(self._folder, SecretMasker()))
        job = JobRunner(order, phone, self._files, reporter, self._folder / "answers", host)
        job.run()
        self.pushed_bytes = job.flasher.pushed_bytes
        return self.cases[0]

    def shell(self, command):
        return AdbDevice(self._adb, (self.virtual or self.attach_phone()).adb_serial).ask(command, "a test's command")


def said(case):
    """Each check as `status name code: message`."""
    return " | ".join(f"{check.status} {check.name} {check.code}: {check.message}" for check in case.checks)


def codes(case, status=None):
    """As `status name code`, or as `name code` for those with this status."""
    return [
        f"{check.name} {check.code}" if status else f"{check.status} {check.name} {check.code}"
        for check in case.checks
        if status in (None, check.status)
    ]
