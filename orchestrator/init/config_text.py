"""Generates the YAML text of a first config."""

import io
import re
from collections.abc import Iterator, Sequence
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.representer import SafeRepresenter

from orchestrator.init.choose_suites import Choice
from orchestrator.init.folder import Place
from orchestrator.init.llama_suites import COMPLETION, CORPUS_COPY, OPTIONS, PERPLEXITY
from orchestrator.init.proposal import Proposal, name_for, written_path
from orchestrator.init.siblings import Siblings
from workers.protocol import PhoneFacts
from workers.runtimes import FirstSuite

SCHEMA_FILE = ".phonerack.schema.json"
USUAL_THREADS = 4
# Maps a CPU feature's name in /proc/cpuinfo to the compiler's name for it.
_EXTENSIONS = {"asimddp": "dotprod", "asimdhp": "fp16", "i8mm": "i8mm"}
_CHECKS = {
    COMPLETION: ("text", "Garbled or looping text fails, and a changed text is shown."),
    PERPLEXITY: ("quality", "A perplexity that is over 2% worse than the base's fails."),
}


class _Representer(SafeRepresenter):
    """Quotes text that starts with ? or :, which ruamel leaves bare inside brackets and then cannot read."""

    def represent_str(self, data: str) -> Any:
        return self.represent_scalar("tag:yaml.org,2002:str", data, "'" if data.startswith(("?", ":")) else None)

    yaml_representers = {**SafeRepresenter.yaml_representers, str: represent_str}


def scalar(value: object) -> str:
    """A value as YAML, on one line."""
    yaml: Any = YAML(typ="safe", pure=True)
    yaml.Representer, yaml.default_flow_style, yaml.width = _Representer, True, 10**9
    yaml.sort_base_mapping_type_on_output, yaml.brace_single_entry_mapping_in_flow_sequence = False, True
    yaml.dump([value], text := io.StringIO())
    return text.getvalue().strip()[1:-1]


def thread_counts(phones: Sequence[PhoneFacts]) -> list[int]:
    """The thread counts to measure: the usual 4, and each phone's number of fast cores.

    No count exceeds the cores of the smallest phone.
    """
    sizes = [[len(cluster.cores) for cluster in sorted(one.clusters, key=lambda c: c.max_mhz or 0)] for one in phones]
    sizes = [own for own in sizes if own]
    # If the slowest cluster is most of the chip, its cores are not little cores.
    fast = [sum(own[1:]) if sum(own[1:]) >= USUAL_THREADS else max(own) for own in sizes]
    fewest = min(map(sum, sizes), default=USUAL_THREADS)
    return sorted({min(count, fewest) for count in (USUAL_THREADS, *fast)})[:3]


def _tuned(build: dict[str, Any], phones: Sequence[PhoneFacts]) -> dict[str, Any] | None:
    """A llama.cpp build tuned for the most capable phone, or None.

    Virtual phones, and phones that lack one of its CPU features, skip this build.
    """
    own = [[name for name in _EXTENSIONS if name in phone.features] for phone in phones if phone.abi == "arm64-v8a"]
    needs = max(own, key=len, default=[])
    if build.get("recipe") != "llama.cpp" or "asimddp" not in needs:
        return None
    cflags = "+".join(["-march=armv8.2-a", *(_EXTENSIONS[name] for name in needs)])
    return build | {"target": "android-arm64-v8a", "cflags": cflags, "needs": needs}


def block(name: str, keys: dict[str, Any]) -> Iterator[str]:
    yield f"  {scalar(name)}:"
    yield from (f"    {key}: {scalar(value)}" for key, value in keys.items())


def _metric_lines(proposal: Proposal) -> Iterator[str]:
    figure = proposal.figure
    name, regex, better = ("latency_ms", r"latency_ms=([\d.]+)", "lower")
    if figure:
        name, regex, better = figure.name, figure.regex, figure.better
    line = f"metrics: {scalar({name: {'regex': regex, 'better': better}})}"
    if figure and figure.is_certain:
        yield "      # A figure to read from what it prints. A confirmed change for the worse fails the run."
        yield f"      {line}"
    else:
        yield "      # As it is, a crash fails the run. To compare speed too, name a figure that it prints:"
        yield f"      # {line}"


def _key(variants: Siblings) -> str:
    """The matrix key that chooses among sibling models."""
    is_quant = all(re.fullmatch(r"(?i)([it]?q|b?fp?|int)\d\w*", name) for name in variants.names)
    return "quant" if is_quant else "variant"


def _suite(proposal: Proposal, is_tuned: bool, phones: Sequence[PhoneFacts], choice: Choice) -> Iterator[str]:
    name = proposal.name
    builds: dict[str, Any] = {"build": [name, f"{name}-tuned"], "compare": {"build": name}}
    yield from block(name, (builds if is_tuned else {"build": name}) | {"runtime": proposal.runtime})
    if proposal.runtime == "command":
        yield "    with:"
        yield "      # Runs on the phone, in the build's folder. Add the arguments that it needs."
        yield f"      run: {scalar(proposal.options['run'])}"
        yield from _metric_lines(proposal)
        return
    suite = proposal.tool.suite if proposal.tool else FirstSuite()
    files = {option: name_for(kind.name) for option, kind in proposal.needs.items()}
    yield f"    with: {scalar({**files, **proposal.options, **suite.options})}"
    models = {_key(one): one.names for kind, one in choice.variants.items() if kind in proposal.needs.values()}
    threads = thread_counts(phones)
    if matrix := models | ({"threads": threads} if suite.sweeps_threads else {}):
        yield f"    matrix: {scalar(matrix)}  # each value is measured apart"
    for runtime in proposal.checks:
        options = {**files, **OPTIONS[runtime], "threads": threads[0]}
        keys = {"build": builds["build"] if is_tuned else name, "runtime": runtime, "with": options}
        suffix, comment = _CHECKS[runtime]
        yield f"  # {comment}"
        yield from block(f"{name}-{suffix}", keys | ({"matrix": models} if models else {}))


def config_text(project: str, choice: Choice, phones: Sequence[PhoneFacts]) -> str:
    models = {name_for(model.format.name): model.place for model in (*choice.models, *choice.absent)}
    models |= {name_for(kind.name): Place(one.template(_key(one))) for kind, one in choice.variants.items()}
    if any(PERPLEXITY in one.checks for one in choice.proposals):
        models["corpus"] = Place(CORPUS_COPY)
    lines = [
        f"# yaml-language-server: $schema={SCHEMA_FILE}",
        "# `phonerack plan` shows what this would do. `phonerack run --base REV` compares with REV.",
        f"project: {scalar(name_for(project, 'project'))}",
        *(f"repo: {scalar(written_path(one.repo))}" for one in choice.proposals if one.repo),
        *(["models:"] if models else []),
        *(f"  {kind}: {scalar({'path': written_path(place)})}" for kind, place in models.items()),
        "builds:  # the files that go on a phone",
    ]
    suites = ["suites:  # what is measured, on every phone"]
    for proposal in choice.proposals:
        if "run" in proposal.build:
            lines.append("  # Runs in a clean checkout, with the compilers for each phone, and fills $OUT.")
        lines += block(proposal.name, proposal.build)
        if tuned := _tuned(proposal.build, phones):
            lines.append("  # With the instructions that your phones have. Any that lacks one skips this build.")
            lines += block(f"{proposal.name}-tuned", tuned)
        suites += _suite(proposal, bool(tuned), phones, choice)
    return "\n".join([*lines, *suites, '    # expect: {temperature_c: "< 42"}  # bounds a metric', ""])
