"""The options that llama.cpp's tools share."""

import shlex

from pydantic import Field

from workers.runtimes.interface import Options, Place


class LlamaOptions(Options):
    model: str
    threads: int | None = Field(None, ge=1)
    device: str | None = None
    gpu_layers: int | None = Field(None, ge=0)
    args: list[str] = Field(default_factory=list)

    def command(self, program: str, place: Place, *arguments: object) -> str:
        flags = {"-m": place.paths["model"], "-t": self.threads, "--device": self.device, "-ngl": self.gpu_layers}
        shared = [word for flag, value in flags.items() if value is not None for word in (flag, value)]
        return f"{place.program(program)} {shlex.join(map(str, [*shared, *arguments, *self.args]))}"
