"""Runs a job on a virtual phone with no coordinator. Each side's program is a shell script."""

from orchestrator.config.project import load_project
from workers.device.facts import read_facts
from workers.device.flashing import Flasher, build_folder
from workers.device.phone import Phone
from workers.measure.job import Job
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
    measure: {{launches: 3, {settings}}}
    {more}
"""


class ScriptBench:
    """Calling it returns the first case. `cases`, `launches` and `progress` have the rest."""

    def __init__(self, adb, plug, files, folder):
        self._adb, self._plug, self._files, self._folder = adb, plug, files, folder
        self.virtual = None

    def plug(self, profile="flagship"):
        self.virtual = self._plug(profile)
        return self.virtual

    def __call__(self, head, base=None, options="", expect="", settings="", more="", **extras):
        path = self._folder / "phonerack.yml"
        path.write_text(_CONFIG.format(options=options, expect=expect, settings=settings, more=more))
        project = load_project(path)
        cells = [cell.model_copy(update={"accepted": extras.get("accepted")}) for cell in project.cells["s"]]
        data = [self._files.file(name, content) for name, content in extras.get("files", {}).items()]
        scripts = {side: _COUNT.format(side) + text for side, text in {"head": head, "base": base}.items() if text}
        trees = {side: Tree(files=[self._files.file("tool.sh", s.encode()), *data]) for side, s in scripts.items()}
        phone = Phone(self._adb, (self.virtual or self.plug(extras.get("profile", "flagship"))).adb_serial)
        order = JobOrder(
            phone=read_facts(phone),
            adb_serial=phone.adb_serial,
            idle_c=extras.get("idle_c"),
            runtime="command",
            cells=cells,
            references=dict(enumerate(cells)),
            reference_name="the reference",
            trees={"b": trees},
            against=["base"] if base else [],
            measure=project.config.measure_of(project.config.suites["s"]),
            family_size=1,
        )
        if before := extras.get("before"):
            Flasher(phone, self._files).flash(list(trees.values()), {})
            phone.ask(f"cd {build_folder(trees['head'])} && {before}", "tampering")
        self.cases, self.launches, self.progress = [], [], []

        def report(_, launches, cases):
            self.launches += launches
            self.cases += cases

        def progress(text):
            self.progress.append(text)
            extras.get("watch", lambda _: None)(text)

        Job(order, phone, self._files, progress).run(report)
        return self.cases[0]


def said(case):
    return " | ".join(f"{check.status} {check.name}: {check.message}" for check in case.checks)
