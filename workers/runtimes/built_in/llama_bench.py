"""The runtime for llama.cpp's `llama-bench`."""

import json
from contextlib import suppress
from typing import Annotated, ClassVar, Self

from pydantic import BeforeValidator, Field, model_validator

from workers.runtimes import (
    Case,
    FirstSuite,
    Log,
    ModelFormat,
    Output,
    Place,
    Reading,
    Runtime,
    Span,
    Usage,
    evidence_in,
    row_name,
)
from workers.runtimes.built_in.llama_options import LlamaOptions

Lengths = Annotated[
    list[Annotated[int, Field(ge=0)]],
    BeforeValidator(lambda value: value if isinstance(value, list) else [value]),
]
_MOST_ROWS = 1000
# Flags that `args` may not have, with the key to use instead. They would add rows that no case expects.
_OWN_FLAGS = {
    "-p": "pp",
    "--n-prompt": "pp",
    "-n": "tg",
    "--n-gen": "tg",
    "-d": "depth",
    "--n-depth": "depth",
}


class BenchOptions(LlamaOptions):
    pp: Lengths | None = Field(None, description="Prompt lengths. Each is a case.")
    tg: Lengths | None = Field(None, description="Numbers of tokens to generate. Each is a case.")
    depth: int = Field(0, ge=0, description="Tokens that are in the context already.")
    repetitions: int = Field(2, ge=1, description="Within one launch.")

    between_devices: ClassVar[str] = "/"  # with commas, llama-bench would measure each device separately

    def lengths(self) -> dict[str, list[int]]:
        if self.pp is None and self.tg is None:
            return {"pp": [512], "tg": [128]}
        given = {"pp": self.pp, "tg": self.tg}
        return {kind: [n for n in dict.fromkeys(values or []) if n] for kind, values in given.items()}

    @model_validator(mode="after")
    def _measures_something(self) -> Self:
        if not any(self.lengths().values()):
            raise ValueError("pp and tg are both 0, so there is nothing to measure")
        for flag in self.args:
            if flag in _OWN_FLAGS:
                raise ValueError(f"use the key '{_OWN_FLAGS[flag]}' instead of {flag} in args")
        return self


class LlamaBench(Runtime[BenchOptions]):
    """Runs `llama-bench` to measure prefill and decode speed. Each length is a separate case."""

    options = BenchOptions
    programs = ("llama-bench",)
    model_formats = {"model": ModelFormat("gguf", "*.gguf")}
    first_suite = FirstSuite({"pp": 64, "tg": 32}, sweeps_threads=True)

    def cases(self, options: BenchOptions) -> list[Case]:
        return [
            Case(
                name=row_name(kind, tokens, options.depth),
                metrics={"prefill_tps" if kind == "pp" else "decode_tps": "higher"},
                params={"pp": None, "tg": None, kind: tokens},
            )
            for kind, lengths in options.lengths().items()
            for tokens in lengths
        ]

    def backend(self, options: BenchOptions) -> str | None:
        return options.backend

    def command(self, options: BenchOptions, place: Place) -> str:
        program = place.program(*self.programs)
        usage = Usage(place.help(program))
        lengths = options.lengths()
        wanted = {
            kind: [n for n in own if row_name(kind, n, options.depth) in place.profiled]
            for kind, own in lengths.items()
        }
        pp, tg = (",".join(map(str, own)) or "0" for own in (wanted if any(wanted.values()) else lengths).values())
        depth = ["-d", options.depth] if options.depth else []
        form = "jsonl" if "jsonl" in usage.text or not usage.is_known else "json"
        # Only -v shows where the layers went.
        return options.command(
            program, place, usage, "-p", pp, "-n", tg, *depth, "-r", options.repetitions, "-o", form, "-v"
        )

    def read(self, options: BenchOptions, output: Output) -> Reading:
        return Reading(Log.of(output.stdout).rows, spans=_spans(output.stdout), **evidence_in(Log.of(output.stderr)))


def _spans(stdout: str) -> dict[str, Span]:
    """In JSONL, the tool prints each row as soon as its repetitions are done."""
    spans: dict[str, Span] = {}
    for line, text in enumerate(stdout.split("\n", _MOST_ROWS)[:_MOST_ROWS]):
        with suppress(ValueError, KeyError, TypeError, RecursionError):
            row = json.loads(text)
            kind, tokens = ("pp", row["n_prompt"]) if row["n_prompt"] else ("tg", row["n_gen"])
            spans.setdefault(row_name(kind, tokens, row.get("n_depth", 0)), Span(line, sum(row["samples_ns"]) / 1e9))
    return spans
