"""Writes the suites of a comparison, with the checks that suit what differs between its sides."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from orchestrator.init.known_tools import KnownTool
from orchestrator.init.llama_suites import BENCH, COMPLETION, OPTIONS, PERPLEXITY, has_program
from orchestrator.init.proposal import Proposal
from workers.common.errors import UsageError
from workers.runtimes.metrics import MEMORY
from workers.runtimes.registry import load_runtime

BUILD = "programs"
# It samples as its model's file says, so one build may give different texts.
_NOT_GREEDY = ("litert-lm",)
_TEXT_BUDGET_S, _PERPLEXITY_TIMEOUT_S = 15, 3600


@dataclass
class Suites:
    """A config's suites, and what they do not check, each with the reason."""

    by_name: dict[str, dict[str, Any]] = field(default_factory=dict)
    unchecked: dict[str, str] = field(default_factory=dict)

    def add(self, name: str, runtime: str, options: Mapping[str, Any], **keys: Any) -> None:
        self.by_name[name] = {"build": BUILD, "runtime": runtime, "with": dict(options), **keys}

    def options(self) -> set[str]:
        return {key for one in self.by_name.values() for key in load_runtime(one["runtime"]).options.model_fields}

    def takes(self, key: str) -> list[dict[str, Any]]:
        """The `with` of each suite whose runtime has this option."""
        return [
            one["with"] for one in self.by_name.values() if key in load_runtime(one["runtime"]).options.model_fields
        ]


def _output(runtime: str, models_differ: bool) -> dict[str, Any]:
    if models_differ:
        # Saying what the text must be like makes another wording a notice. Garbled or looping text still fails.
        return {"output": {"sensible": True, "matches": r"\w"}}
    return {"output": {"sensible": True} if runtime in _NOT_GREEDY else {"exact": True}}


def tool_suites(
    tool: KnownTool,
    files: Mapping[str, str],
    folders: Mapping[str, Collection[str]],
    *,
    models_differ: bool,
    same_tokenizer: bool,
) -> Suites:
    """The suites of a known tool. `files` are the options for its model, and `folders` has each one's file names."""
    suites, options = Suites(), {**files, **tool.suite.options}

    def lacking(runtime: str) -> str | None:
        where = " or ".join(folder for folder, names in folders.items() if not has_program(runtime, names))
        return f"there is no {runtime} in {where}" if where else None

    has_text = "prompt" in options or "audio" in options
    suites.add("speed", tool.runtime, options, **({"expect": _output(tool.runtime, models_differ)} if has_text else {}))
    if tool.runtime != BENCH:
        if not has_text:
            suites.unchecked["output"] = f"{tool.programs[0]} prints only timings"
    elif why := lacking(COMPLETION):
        suites.unchecked["output"] = why
    else:
        # The speed suite judges these figures, and more launches for them here would only repeat its work.
        measure = {"informing": ["prefill_tps", "decode_tps", "load_ms", MEMORY], "budget_s": _TEXT_BUDGET_S}
        expect = _output(COMPLETION, models_differ)
        suites.add("text", COMPLETION, {**files, **OPTIONS[COMPLETION]}, expect=expect, measure=measure)
    if tool.runtime not in (BENCH, COMPLETION):
        suites.unchecked["quality"] = f"{tool.programs[0]} gives no figure for it"
    elif why := lacking(PERPLEXITY):
        suites.unchecked["quality"] = why
    elif not same_tokenizer:
        suites.unchecked["quality"] = (
            "the models have different tokenizers, so their perplexities cannot be compared;"
            " a suite with a `quality` dataset can judge them"
        )
    else:
        limit = {} if models_differ else {"expect": {"limit": {"perplexity": "1%"}}}
        measure = {"informing": ["load_ms", MEMORY], "budget_s": _TEXT_BUDGET_S, "timeout_s": _PERPLEXITY_TIMEOUT_S}
        suites.add("quality", PERPLEXITY, {**files, **OPTIONS[PERPLEXITY]}, **limit, measure=measure)
    return suites


def program_suites(proposal: Proposal) -> Suites:
    """The suite of a program of the user's own, as `init` would write it."""
    suites, options, figure = Suites(), dict(proposal.options), proposal.figure
    if figure and figure.is_certain:
        options["metrics"] = {figure.name: {"regex": figure.regex, "better": figure.better}}
    elif proposal.runtime == "command":
        # With neither speed nor output to check, a pass would prove nothing.
        raise UsageError(
            f"found no figure that {proposal.name} always prints, so there is nothing to compare; write a config with"
            " `phonerack init`, and name its metric under `metrics`"
        )
    suites.add("speed", proposal.runtime, options)
    suites.unchecked["output and quality"] = (
        f"only a config can say which part of {proposal.name}'s output is its result"
    )
    return suites
