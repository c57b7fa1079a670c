"""Redacts a run for sharing: removes keys, personal paths, serial numbers, prompts and generated text."""

import re
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from orchestrator.api_models.runs import CaseView, RunView
from orchestrator.reports.run.next_steps import without_own_paths
from orchestrator.reports.run.public_fields import FIELDS
from workers.common.secret_masking import HIDDEN, mask, texts_in, without_env_values
from workers.common.text import shorten, spell
from workers.protocol import Check
from workers.runtimes.built_in.pytest_suite import TEST

# Parameters with these keys are hidden even if their text looks harmless. Free text is hidden under any key.
_PRIVATE_KEY = re.compile(
    r"prompt|question|message|secret|passw|credential|auth|key|token(?!s)|^(env|args|extras|run)$", re.I
)
_PLAIN_VALUE = re.compile(r"[\w.,+:/-]{0,64}", re.ASCII)
_FRAGMENT, _SHORTEST = 12, 4
# Beyond what is masked everywhere: short keys, e-mail addresses, and any value with a name like a secret's.
_KEYS = re.compile(
    r"\b(?:hf_|sk-|gh[pousr]_|eyJ)[\w.-]{12,}|(?<=Bearer )\S+|\b[\w.+-]{1,64}@[\w-]{1,63}\.[a-z]{2,}[\w.-]*"
)
_QUERY = re.compile(r"(?<=\?)[\w.%-]{1,60}=[^\s'\"]*")
_SECRET = r"(?:key|token|secret|password|passwd|credential|signature|authorization)(?!s\b|iz)[\w-]{0,20}"
_ASSIGNED = re.compile(
    rf"({_SECRET}[\"']?(?:=|: )\s?(?:Basic |Bearer )?|(?<![\w-])--[\w-]{{0,30}}{_SECRET} +)([\"']?)[^\s\"'&;,]+", re.I
)
# Any folder but Android's own may bear a person's name.
_FOLDERS = (
    r"(?:/mnt/\w)?/(?:home|Users)/[^/\s:'\"]+(?: [^/\s:'\"]+(?=/))?|[A-Za-z]:\\Users\\[^\\\n]+|~"
    r"|/(?!data/local/tmp/|system|vendor/|apex/|proc/|sys/)[\w.-]+(?=/)"
)
_TOKEN_BY_TOKEN = re.compile(r"\d -> '|':\d+[, ]")
_NEVER_PRIVATE = ("model", "device", "backend", "delegate", "cores")
# The messages of output and log checks quote what was produced or expected.
_WITH_PARAMETERS = re.compile(r"([^[]*::[^[]*)\[")
_QUOTING = re.compile(r"""(['"]).*\1|/.*/""", re.S)


def redact(run: RunView, folders: Iterable[Path] = ()) -> RunView:
    """Returns a redacted copy of the run. `folders` are local folders to hide besides the usual path patterns."""
    cases = [case for job in run.jobs for case in job.cases]
    private = {key for case in cases for key, value in case.params.items() if _is_private(key, value)}
    # What was filled into a prompt is part of it.
    private |= {
        key
        for case in cases
        for prompt in texts_in([case.params[name] for name in private & case.params.keys() - {"run"}])
        for key, value in case.params.items()
        if isinstance(value, str) and key not in _NEVER_PRIVATE and len(value) > 2 and value in prompt
    }
    values = [text for case in cases for key in private & case.params.keys() for text in texts_in(case.params[key])]
    whole = [spell(case.params[key]) for case in cases for key in private & case.params.keys()]
    texts = [*values, *(one.text for case in cases for one in case.produced.values() if one.text)]
    swaps = {
        form: f"[redacted {n}]" for n, text in enumerate(dict.fromkeys([*whole, *values]), 1) for form in _forms(text)
    }
    swaps |= {name: HIDDEN for job in run.jobs for name in (job.device.id, job.device.serial) if name}
    swaps |= {
        c.message: _QUOTING.sub(HIDDEN, c.message) for case in cases for c in case.checks if c.name in ("output", "log")
    }
    # A test's assertion and its parameters may quote prompts and answers.
    swaps |= {
        c.message: f"{c.message.partition(': ')[0]}: {HIDDEN}"
        for case in cases
        for c in case.checks
        if c.name == TEST and c.quotes_stdout and ": " in c.message
    }
    swaps |= {case.name: f"{found[1]}{HIDDEN}" for case in cases if (found := _WITH_PARAMETERS.match(case.name))}
    env: dict[str, set[str]] = {}
    for own in (case.params.get("env") for case in cases):
        for name, value in own.items() if isinstance(own, dict) else ():
            env.setdefault(name, set()).add(str(value))
    scrub = _Scrubber(swaps, texts, folders, env)
    data: dict[str, Any] = without_own_paths(run).model_dump(mode="json") | {"report": None}
    for job, job_data in zip(run.jobs, data["jobs"], strict=True):
        job_data["device"] |= {"id": HIDDEN, "serial": None}
        for case, case_data in zip(job.cases, job_data["cases"], strict=True):
            case_data |= _without_text(case, private, scrub)
            case_data["launches"] = [launch | {"command": ""} for launch in case_data["launches"]]
            if profile := case_data["profile"]:
                profile |= {"flame": [], "rows": [row | {"sources": []} for row in profile["rows"]]}
    return RunView.model_validate(_shown(RunView.model_validate(data), scrub.text, _hidden))


def _shown(node: Any, scrub: Callable[[str], str], text: Callable[[str], str]) -> Any:
    """Converts `node` to redacted JSON data.

    `text` rewrites the node's own strings. Each model inside it is redacted according to its entry in `FIELDS`.
    """
    if isinstance(node, BaseModel):
        safe, scrubbed = FIELDS.get(type(node), ("", ""))
        rules = dict.fromkeys(safe.split(), str) | dict.fromkeys(scrubbed.split(), scrub)
        return {name: _shown(value, scrub, rules.get(name, _hidden)) for name, value in node}
    if isinstance(node, dict):
        return {text(key): _shown(value, scrub, text) for key, value in node.items()}
    if isinstance(node, list | tuple):
        return [_shown(item, scrub, text) for item in node]
    return text(node) if isinstance(node, str) else node


def _hidden(_: str) -> str:
    return HIDDEN


def _is_private(key: str, value: Any) -> bool:
    if isinstance(value, bool | int | float):
        return False
    return bool(_PRIVATE_KEY.search(key)) or not all(_PLAIN_VALUE.fullmatch(text) for text in texts_in(value))


def _forms(text: str) -> set[str]:
    """Returns the text in full, and shortened as labels and messages show it."""
    return {text, shorten(text, 30), shorten(text, 40)}


def _without_text(case: CaseView, private: set[str], scrub: "_Scrubber") -> dict[str, Any]:
    def check(one: Check) -> dict[str, Any]:
        detail = None if one.name == "output" or not one.detail or one.quotes_stdout else scrub.log(one.detail)
        return one.model_dump() | {"detail": detail}

    return {
        "params": {key: HIDDEN if key in private else value for key, value in case.params.items()},
        "checks": list(map(check, case.checks)),
        "output": None,
        "base_output": None,
        "produced": {},
    }


class _Scrubber:
    """Removes known private values, secrets and personal paths from free text."""

    def __init__(
        self, swaps: dict[str, str], texts: Iterable[str], folders: Iterable[Path], env: dict[str, set[str]]
    ) -> None:
        self._env = env
        self._swaps = swaps
        # Index the values by prefix. A single regex would try each value at every position of every text.
        lengths: dict[str, set[int]] = {}
        for old in swaps:
            lengths.setdefault(old[:_SHORTEST], set()).add(len(old))
        self._lengths = {start: sorted(own, reverse=True) for start, own in lengths.items()}
        self.text = cache(self._text)
        self._fragments = {text[at : at + _FRAGMENT] for text in set(texts) for at in range(len(text) - _FRAGMENT + 1)}
        own = sorted((re.escape(str(folder)) for folder in folders if len(folder.parts) > 1), key=len, reverse=True)
        self._paths = re.compile(
            rf"(?<![\w./])(?:{'|'.join([*own, _FOLDERS])})(?![\w.-])(?:[/\\][^/\\\s:'\"]+(?=[/\\]))*"
        )

    def log(self, text: str) -> str:
        """Scrubs a log, and hides each line that echoes private text.

        Logs quote prompts in pieces, or token by token.
        """

        def is_private(line: str) -> bool:
            echoes = any(line[at : at + _FRAGMENT] in self._fragments for at in range(len(line)))
            return echoes or bool(_TOKEN_BY_TOKEN.search(line))

        return "\n".join(HIDDEN if is_private(line) else line for line in self.text(text).split("\n"))

    def _known_at(self, text: str, at: int) -> str | None:
        """Returns the longest private value that starts at `at`.

        A very short one matches only as a whole value after `=`.
        """
        for length in self._lengths.get(text[at : at + _SHORTEST], ()):
            if length >= _SHORTEST and (old := text[at : at + length]) in self._swaps and len(old) == length:
                return old
        if at and text[at - 1] == "=":
            for end in range(min(len(text), at + _SHORTEST - 1), at, -1):
                if text[at:end] in self._swaps and not re.match(r"\w", text[end : end + 1]):
                    return text[at:end]
        return None

    def _swapped(self, text: str) -> str:
        pieces, at = [], 0
        while at < len(text):
            old = self._known_at(text, at)
            pieces.append(self._swaps[old] if old else text[at])
            at += len(old) if old else 1
        return "".join(pieces)

    def _text(self, text: str) -> str:
        known = _QUERY.sub(HIDDEN, without_env_values(mask(self._swapped(text)), self._env))
        return self._paths.sub("…", _ASSIGNED.sub(rf"\1\2{HIDDEN}", _KEYS.sub(HIDDEN, known)))
