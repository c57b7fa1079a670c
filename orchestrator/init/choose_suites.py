"""Chooses the few suites of a first config."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatch

from orchestrator.init.binaries import Model, find_models, prebuilt_proposals
from orchestrator.init.cmake import cmake_proposals, llama_proposal, llama_trees
from orchestrator.init.folder import Folder, Place
from orchestrator.init.known_tools import known_tools
from orchestrator.init.printed_metrics import figure_in_script
from orchestrator.init.programs import make_proposals, script_proposals, source_proposals
from orchestrator.init.proposal import Proposal, Rank, name_for
from workers.runtimes import ModelFormat

_MOST_SUITES = 3
SAMPLE = Place("phonerack-sample/bench.sh")
SAMPLE_SCRIPT = """\
# A stand-in for your own program: it counts for a while, and prints how long that took.
start=$(date +%s%N)
count=0
while [ $count -lt 50000 ]; do count=$((count + 1)); done
end=$(date +%s%N)
# Android's shell has 32-bit numbers, so only the last digits of the milliseconds are subtracted.
recent_ms() { echo "1$(echo "${1%??????}" | tail -c 9)"; }
echo "latency_ms=$(( ($(recent_ms $end) - $(recent_ms $start) + 100000000) % 100000000 ))"
"""


@dataclass
class Choice:
    """The suites and models chosen for a first config.

    `absent` lists the models that are needed but were not found. The config has a placeholder path for each.
    """

    proposals: list[Proposal]
    models: list[Model] = field(default_factory=list)
    absent: list[Model] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    is_sample: bool = False


def _proposals(folder: Folder) -> list[Proposal]:
    trees = llama_trees(folder)
    found = [llama_proposal(folder, top) for top in trees[:1]]
    if Place() in trees or any(one.repo for one in found):  # a config has one repository
        return found
    own, checked_out = folder.without(trees), folder.without([*trees, *folder.clones()])
    # A build system knows better than we do how its sources go together.
    found += (
        list(cmake_proposals(checked_out, trees)) or list(make_proposals(checked_out)) or source_proposals(checked_out)
    )
    return [*found, *prebuilt_proposals(own), *script_proposals(checked_out)]


def _sample() -> Proposal:
    build, options = {"dir": str(SAMPLE.parent)}, {"run": f"sh {SAMPLE.name}"}
    return Proposal("sample", "", Rank.PROGRAM, build, "command", options, figure=figure_in_script(SAMPLE_SCRIPT))


def _best(proposals: Sequence[Proposal]) -> list[Proposal]:
    """The best few proposals, one for each name and known tool. A tool built for a phone beats its host build."""
    ranked = sorted(proposals, key=lambda one: (one.rank, one.build.get("target") == "host"))
    good = [one for one in ranked if one.rank <= Rank.BENCHMARK] or ranked[:1]
    distinct: dict[str, Proposal] = {}
    for one in good:
        if all(one.runtime != other.runtime or not one.tool for other in distinct.values()):
            distinct.setdefault(one.name, one)
    return list(distinct.values())[:_MOST_SUITES]


def _placeholder(kind: ModelFormat) -> Model:
    """A name that fits the format, such as model.onnx."""
    return Model(Place(kind.pattern.replace("*", "model")), kind)


def _companions(folder: Folder, proposal: Proposal, models: Sequence[Model]) -> dict[str, Model]:
    """The files for a tool's optional options that are named after its model, as net.onnx.data is."""
    starts = tuple(str(model.place) for model in models if model.format == proposal.needs.get("model"))
    return {
        option: Model(file, kind)
        for option, kind in (proposal.tool.extras.items() if proposal.tool else ())
        for file in folder.files
        if str(file).startswith(starts) and fnmatch(file.name, kind.pattern)
    }


def choose(folder: Folder) -> Choice:
    tool_for = {tool.needs["model"]: tool.programs[0] for tool in reversed(known_tools()) if "model" in tool.needs}
    proposals = _proposals(folder)
    wanted = dict.fromkeys([*reversed(tool_for), *(kind for one in proposals for kind in one.needs.values())])
    models, notes = find_models(folder, wanted)
    formats = {model.format for model in models}
    unfed = [one for one in proposals if one.before or not formats >= {*one.needs.values()}]
    fed = _best([one for one in proposals if one not in unfed])
    chosen = fed if fed and (fed[0].rank <= Rank.BENCHMARK or not unfed) else _best(unfed)[:1]
    needed = dict.fromkeys(kind for one in chosen for kind in one.needs.values())
    for one in _best(unfed):
        if one not in chosen:
            lacking = " and ".join(kind.pattern for kind in one.needs.values() if kind not in formats)
            notes.append(f"{one.found} is left out: it needs {lacking or 'a model in its folder'}")
    notes += [
        f"{model.place} is left out: add {tool_for[model.format]} to run it, then `phonerack init --force`"
        for model in models
        if model.format not in needed and model.format in tool_for
    ]
    if others := [
        name
        for name in dict.fromkeys(one.name for one in proposals if one not in unfed)
        if all(name != one.name for one in chosen)
    ]:
        notes.append(f"other programs are left out: {', '.join(others[:8])}" + (" and more" if others[8:] else ""))
    if not chosen:
        notes += [f"{place} is a repository of its own: try `phonerack init` there" for place in folder.clones()[:5]]
    used = [model for model in models if model.format in needed]
    for one in chosen:
        companions = _companions(folder, one, used)
        one.options |= {option: name_for(model.format.name) for option, model in companions.items()}
        used += companions.values()
    absent = [_placeholder(kind) for kind in needed if kind not in formats]
    return Choice(chosen or [_sample()], used, absent, notes, is_sample=not chosen)
