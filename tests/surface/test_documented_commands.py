"""Every command in the docs exists as it is written there, and every command and flag that exists is in the docs."""

import importlib.util
import re
import shlex
import subprocess

import pytest

from tests.support.commands import whole_command_line
from tests.support.docs import PAGES, ROOT, blocks

PHONERACK = whole_command_line()
SHELL = blocks("sh")
PROSE = "\n".join(re.sub(r"```.*?```", "", page.read_text(), flags=re.S) for page in PAGES)
SPANS = [" ".join(span.split()).replace("\\|", "|") for span in re.findall(r"`([^`]+)`", PROSE)]


def flags_of(command):
    return {flag for one in command.params for flag in (*one.opts, *one.secondary_opts) if flag.startswith("--")}


def walk(command=PHONERACK, path=()):
    yield path, command
    for name, inner in getattr(command, "commands", {}).items():
        yield from walk(inner, (*path, name))


COMMANDS = dict(walk())


def parse(words, command=PHONERACK):
    """As the program would, short of running anything."""
    while words and words[0] in getattr(command, "commands", {}):
        command, words = command.commands[words[0]], words[1:]
    assert not hasattr(command, "commands") or not words or words[0].startswith("-"), f"no command {words[0]}"
    command.make_context("phonerack", words)


def typed_in(block):
    lines = block.replace("\\\n", " ").splitlines()
    start = r"(?:^|[|(] ?|&& |/bin/|exec (?:-T )?\w+ |^(?:\w+=\S+ )+)phonerack ([^|>)&]*)"
    return [shlex.split(found, comments=True) for line in lines for found in re.findall(start, line.split("  #")[0])]


def test_shell_blocks_are_shell_and_their_commands_parse():
    typed = []
    for block in SHELL:
        assert subprocess.run(["bash", "-n"], input=block, text=True, timeout=10).returncode == 0, block
        typed += typed_in(block)
    assert len(typed) > 20
    for words in typed:
        parse(words)


@pytest.mark.parametrize("words", ["run --bass main", "rum", "token create", "report 1 --format pdf", "alerts shwo"])
def test_the_parser_refuses(words):
    with pytest.raises(Exception, match=r"(?i)no such|no command|missing|not one of"):
        parse(words.split())


def test_commands_in_prose_and_tables_have_the_flags_that_they_are_given():
    names, checked = set(PHONERACK.commands), 0
    for span in SPANS:
        words = span.removeprefix("phonerack ").split()
        is_ours = span.startswith("phonerack ") and not words[0].startswith("-")
        if not is_ours and not (words and words[0] in names and "--" in span):
            continue
        assert words[0] in names, span
        family = {path: command for path, command in COMMANDS.items() if path[:1] == (words[0],)}
        if len(family) > 1 and words[1:] and re.fullmatch(r"[a-z|]+", words[1]):
            assert {(words[0], name) for name in words[1].split("|")} <= set(family), span
            family = {path: command for path, command in family.items() if path[-1] in words[1].split("|")}
        known = {"--help"}.union(*map(flags_of, family.values()))
        assert set(re.findall(r"--[a-z][\w-]*", span)) <= known, span
        checked += 1
    assert checked > 40


def passages(page):
    """Each section, with the page's opening. The table of all commands counts a row at a time."""
    opening, *sections = re.split(r"(?m)^## ", page.read_text())
    if page.name == "commands.md":
        return [*opening.splitlines(), *sections]
    return [opening, *(f"{section}\n{opening}" for section in sections)]


def about(path):
    """The passages that name the command."""
    names = [rf"(?:phonerack |`|^){path[0]}\b", rf"\b{path[-1]}\b"] if path else []
    return "\n".join(text for text in PASSAGES if all(re.search(name, text) for name in names))


PASSAGES = [text for page in PAGES for text in passages(page)]


def test_every_command_is_in_the_docs_and_each_flag_is_beside_its_command():
    listed = (ROOT / "docs/commands.md").read_text()
    missing = [
        " ".join(path)
        for path in COMMANDS
        if path and not re.search(rf"[`|]{path[0]}\b.*\b{path[-1]}\b|`{' '.join(path)}\b", listed)
    ]
    for path, command in COMMANDS.items():
        wanted = [one.opts[0] for one in command.params if one.opts[0].startswith("--") and not one.hidden]
        wanted, text = [flag for flag in wanted if flag != "--json"], about(path)  # one sentence covers that flag
        spelled = {flag: rf"--(no-)?{flag[2:]}(?![\w-])" for flag in wanted}
        missing += [f"{' '.join(path)} {flag}" for flag, pattern in spelled.items() if not re.search(pattern, text)]
    assert missing == []


def test_make_targets_modules_and_scripts_exist():
    text, makefile = "\n".join([*SPANS, *SHELL]), (ROOT / "Makefile").read_text()
    for target in set(re.findall(r"^make ([a-z][\w-]*)", text, re.M)):
        assert re.search(rf"^{target}:", makefile, re.M), target
    for module, flags in set(re.findall(r"python -m ((?:benchmarks|tests)[\w.]+)(.*)", text)):
        with open(importlib.util.find_spec(module).origin) as file:  # noqa: PTH123
            source = file.read()
        assert all(f'"{flag}"' in source for flag in re.findall(r"--[\w-]+", flags)), (module, flags)
    for path in set(re.findall(r"(?<![\w/.-])((?:examples|deploy|migrations|tests|docs)/[\w./-]*\w)", text)):
        assert (ROOT / path).exists() or "/work" in path, path
