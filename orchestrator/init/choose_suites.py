"""Chooses the few suites of a first config."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatch

from orchestrator.init.binaries import Model, find_models, prebuilt_proposals, program_names
from orchestrator.init.cmake import cmake_proposals, llama_proposal, llama_trees
from orchestrator.init.folder import Folder, Place
from orchestrator.init.known_tools import known_tools
from orchestrator.init.llama_suites import BENCH, COMPLETION, PERPLEXITY, has_program
from orchestrator.init.printed_metrics import figure_in_script
from orchestrator.init.programs import make_proposals, script_proposals, source_proposals
from orchestrator.init.proposal import Proposal, Rank, name_for, word, written_path
from orchestrator.init.siblings import Siblings, in_release_order, sibling_files, sibling_folders
from workers.common.text import some
from workers.runtimes import ModelFormat
from workers.runtimes.registry import load_runtime

_MOST_SUITES = 3
_MOST_VARIANTS = 4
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
    `variants` has the sibling files that a matrix chooses among, for the formats that have some.
    """

    proposals: list[Proposal]
    models: list[Model] = field(default_factory=list)
    absent: list[Model] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    is_sample: bool = False
    variants: dict[ModelFormat, Siblings] = field(default_factory=dict)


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


def source_choice(folder: Folder) -> list[Proposal]:
    """The best proposals of those that are made from the repository's files, and so differ between commits."""
    return _best([one for one in _proposals(folder) if not (one.repo or (one.top and folder.is_ignored(one.top)))])


def _releases(chosen: Proposal, proposals: Sequence[Proposal]) -> list[Place]:
    """The most folders that have the chosen program for the same target, and whose paths differ in one name."""
    if not (top := chosen.top):
        return []
    alike = {
        one.top
        for one in proposals
        if one.top and (one.tool, one.options) == (chosen.tool, chosen.options)
        if one.build.get("target") == chosen.build.get("target") and len(one.top.parts) == len(top.parts)
    }

    def without(place: Place, at: int) -> tuple[str, ...]:
        return place.parts[:at] + place.parts[at + 1 :]

    groups = ([one for one in alike if without(one, at) == without(top, at)] for at in range(len(top.parts)))
    largest = max(groups, key=len, default=[top])
    return sorted(largest, key=lambda one: in_release_order(str(one)))


def _widen(folder: Folder, chosen: Proposal, proposals: Sequence[Proposal]) -> list[str]:
    """Gives a proposal its sibling releases and its further suites. Returns notes on what it cannot check."""
    tops = _releases(chosen, proposals)
    if tops[1:]:
        releases = sibling_folders(tops)
        chosen.build["dir"], chosen.releases = written_path(Place(releases.template("rev"))), releases.names
        chosen.found = f"{chosen.name} in the releases {some(list(map(str, tops)), 5)}"
    checks = {COMPLETION: "text", PERPLEXITY: "quality"} if chosen.runtime == BENCH else {}
    chosen.checks = [one for one in checks if all(has_program(one, program_names(folder, top)) for top in tops[-2:])]
    return [
        f"no suite checks the {what}: put {runtime} beside {BENCH}, then `phonerack init --force`"
        for runtime, what in checks.items()
        if runtime not in chosen.checks
    ]


def _variants(model: Model) -> list[Place]:
    """The model, and the next larger ones in its folder whose names start with the same word."""

    def family(place: Place) -> tuple[Place, str, str]:
        return place.parent, re.split("[.-]", place.name)[0], place.suffix

    return [one for one in (model.place, *model.others) if family(one) == family(model.place)][:_MOST_VARIANTS]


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
    for one in chosen:
        notes += _widen(folder, one, proposals)
    checking = {name for one in chosen for runtime in one.checks for name in load_runtime(runtime).programs}
    if others := [
        name
        for name in dict.fromkeys(one.name for one in proposals if one not in unfed)
        if name not in checking and all(name != one.name for one in chosen)
    ]:
        notes.append(f"other programs are left out: {', '.join(others[:8])}" + (" and more" if others[8:] else ""))
    if not chosen:
        notes += [f"{place} is a repository of its own: try `phonerack init` there" for place in folder.clones()[:5]]
    used = [model for model in models if model.format in needed]
    variants = {}
    for model in (one for one in used if one.others and one.format in tool_for):
        # A file that goes with one model, such as its tokenizer, may not suit the next.
        users = [one for one in chosen if model.format in one.needs.values()]
        is_alone = not any("tokenizer" in one.needs or _companions(folder, one, used) for one in users)
        own = _variants(model) if is_alone else [model.place]
        if own[1:]:
            variants[model.format] = sibling_files(own)
        if rest := [str(place) for place in model.others if place not in own]:
            command = f"phonerack compare {word(model.place)} {word(rest[0])}"
            notes.append(f"other models are left out: {some(rest, 5)}; try `{command}`")
    for one in chosen:
        companions = _companions(folder, one, used)
        one.options |= {option: name_for(model.format.name) for option, model in companions.items()}
        used += companions.values()
    absent = [_placeholder(kind) for kind in needed if kind not in formats]
    return Choice(chosen or [_sample()], used, absent, notes, is_sample=not chosen, variants=variants)
