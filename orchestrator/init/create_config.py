"""Writes a first config, and works out what is left to do before it runs."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path

from orchestrator.config.json_schema import schema_text
from orchestrator.config.project import NAMES
from orchestrator.init.choose_suites import SAMPLE, SAMPLE_SCRIPT, Choice, choose
from orchestrator.init.config_text import SCHEMA_FILE, config_text
from orchestrator.init.folder import Folder, read_folder
from orchestrator.init.known_tools import known_tools
from orchestrator.init.llama_suites import CORPUS, CORPUS_COPY, PERPLEXITY
from orchestrator.init.proposal import word
from workers.build.tools import installed_tools, missing_tools_for
from workers.common.blobs import write_atomically
from workers.common.errors import UsageError
from workers.protocol import PhoneFacts


@dataclass(frozen=True)
class InitResult:
    """What `phonerack init` wrote and found, and what is left to do.

    `before` lists the steps that only the user can take, and `next` the commands that then lead to a verdict.
    """

    written: list[str]
    found: list[str]
    phones: list[str]
    notes: list[str]
    before: list[str]
    next: list[str]


def config_name(path: Path, force: bool) -> str:
    existing = next((name for name in NAMES if os.path.lexists(path / name)), None)
    if existing and not force:
        raise UsageError(f"{existing} is already here; --force replaces it")
    return existing or NAMES[0]


def start(path: Path, force: bool, phones: Sequence[PhoneFacts], builds_here: bool) -> InitResult:
    """Writes a first config and its schema in `path`, plus a sample script if there is nothing to measure."""
    name, folder = config_name(path, force), read_folder(path)
    choice = choose(folder.without([SAMPLE.parent]))
    files = {name: config_text(path.name, choice, phones), SCHEMA_FILE: schema_text()}
    if choice.is_sample:
        files[str(SAMPLE)] = SAMPLE_SCRIPT
    if any(PERPLEXITY in one.checks for one in choice.proposals):
        files[CORPUS_COPY] = CORPUS.read_text(encoding="utf-8")
    # The sample and the text may have become the user's own, so not even --force replaces them.
    written = [one for one in files if not os.path.lexists(path / one) or (force and one in (name, SCHEMA_FILE))]
    for one in reversed(written):
        try:
            write_atomically(path / one, files[one])
        except OSError as error:
            raise UsageError(f"cannot write {path / one}: {error.strerror}") from error
    found = [one.found for one in choice.proposals if one.found]
    for model in choice.models:
        own = choice.variants.get(model.format)
        found.append(f"the models {own.template(','.join(own.names))}" if own else f"the model {model.place}")
    targets = {one.build.get("target") for one in choice.proposals}
    is_virtual = targets == {"host"} or (not phones and not targets.isdisjoint([None, "host"]))
    before = [
        *(f"put the {one.format.name} file at {one.place}, or correct its path in {name}" for one in choice.absent),
        *(step for one in choice.proposals for step in one.before),
        *([] if phones or is_virtual else ["connect a phone with USB debugging on: virtual ones cannot run this"]),
        *_missing_tools(choice, ["host"] if is_virtual else [phone.target for phone in phones if builds_here]),
    ]
    *commands, run = _commands(folder, choice)
    described = [" ".join(filter(None, (one.model or one.id, one.soc and f"({one.soc})"))) for one in phones]
    return InitResult(written, found, described, choice.notes, before, [*commands, run + " --virtual 1" * is_virtual])


def _missing_tools(choice: Choice, targets: Sequence[str]) -> list[str]:
    builds, tools = [one.build for one in choice.proposals], installed_tools()
    found = (
        missing_tools_for(one.get("run", ""), one.get("recipe"), (), to, tools) for one in builds for to in targets
    )
    return sorted({str(tool) for lacking in found for tool in lacking})


def _commands(folder: Folder, choice: Choice) -> Iterator[str]:
    """The commands to run next. Git setup comes first if sources must be built and there is no commit yet."""
    sources = [source for one in choice.proposals for source in one.sources]
    if sources and not folder.has_commit:
        if not folder.is_repository:
            yield "git init"
        patterns = {tool.needs["model"].pattern for tool in known_tools() if "model" in tool.needs}
        models = sorted(pattern for pattern in patterns if any(fnmatch(file.name, pattern) for file in folder.files))
        yield " ".join(["git add .", *(word(f":!*{pattern.lstrip('*')}") for pattern in models)])
        yield 'git commit -m "First commit"'
    releases = next((one.releases for one in choice.proposals if one.releases), None)
    yield f"phonerack run {word(releases[-1])} --base {word(releases[-2])}" if releases else "phonerack run"
