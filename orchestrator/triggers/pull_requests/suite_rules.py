"""Chooses the suites to run for a pull request, from the config's `pull_requests` rules."""

from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase

from pathspec import GitIgnoreSpec

from orchestrator.config.schema import Config
from orchestrator.config.triggers import PullRequestRule
from orchestrator.forges.interface import PullRequestInfo


def choose_suites(config: Config, change: PullRequestInfo, files: Callable[[], Sequence[str]]) -> set[str]:
    """Returns the suites of every matching rule. `files` lazily lists the files that the pull request changes."""
    rules = config.pull_requests or [PullRequestRule()]
    return {suite for rule in rules if _matches(rule, change, files) for suite in rule.suites or config.suites}


def _matches(rule: PullRequestRule, change: PullRequestInfo, files: Callable[[], Sequence[str]]) -> bool:
    labels = {label.casefold() for label in change.labels}
    return (
        (rule.drafts or not change.is_draft)
        and (not rule.branches or any(fnmatchcase(change.target, pattern) for pattern in rule.branches))
        and (not rule.labels or any(label.casefold() in labels for label in rule.labels))
        and (not rule.paths or _touches(rule.paths, files()))
    )


def _touches(patterns: Sequence[str], files: Sequence[str]) -> bool:
    """Whether the patterns select any file. The last match decides, so `!docs/` overrides an earlier pattern."""
    specs = [(GitIgnoreSpec.from_lines([one.removeprefix("!")]), not one.startswith("!")) for one in reversed(patterns)]
    by_default = patterns[0].startswith("!")
    return any(next((counts for spec, counts in specs if spec.match_file(file)), by_default) for file in files)
