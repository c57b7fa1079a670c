"""Every command in the docs exists as it is written, every command is listed, and its help explains each flag."""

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
    assert checked > 30


def test_every_command_is_listed():
    listed = set()
    for span in re.findall(r"`([a-z\\| -]+)`", (ROOT / "docs/commands.md").read_text().partition("\n## ")[0]):
        first, _, rest = span.partition(" ")
        listed |= {(first,), *((first, name) for name in rest.split("\\|") if name)}
    assert set(COMMANDS) - {()} - listed == set()


def test_the_help_explains_every_command_and_flag():
    missing = [path for path, command in COMMANDS.items() if not command.help]
    for path, command in COMMANDS.items():
        flags = [one for one in command.params if one.opts[0].startswith("--") and not one.hidden]
        missing += [(*path, one.opts[0]) for one in flags if len((one.help or "").split()) < 2]
    assert missing == []


def test_make_targets_modules_and_scripts_exist():
    text, makefile = "\n".join([*SPANS, *SHELL]), (ROOT / "Makefile").read_text()
    for target in set(re.findall(r"^make ([a-z][\w-]*)", text, re.M)):
        assert re.search(rf"^{target}:", makefile, re.M), target
    for module, flags in set(re.findall(r"(?m)(?:python -m |^)((?:benchmarks|tests)\.[\w.]+)(.*)", text)):
        with open(importlib.util.find_spec(module).origin) as file:  # noqa: PTH123
            source = file.read()
        assert all(f'"{flag}"' in source for flag in re.findall(r"--[\w-]+", flags)), (module, flags)
    for path in set(re.findall(r"(?<![\w/.-])((?:examples|deploy|migrations|tests|docs)/[\w./-]*\w)", text)):
        assert (ROOT / path).exists() or "/work" in path, path
