"""The options that llama.cpp's tools share, and their translation into each version's flags."""

import re
import shlex
from typing import ClassVar

from pydantic import Field

from workers.runtimes import ANY_ACCELERATOR, CodeError, Options, Place, Usage, ggml_backend

_ALL_LAYERS = 999
# llama.cpp's fitting to memory would silently change options. Versions without it ignore the variable.
NO_FITTING = "LLAMA_ARG_FIT=off "


class LlamaOptions(Options):
    model: str
    threads: int | None = Field(None, ge=1, description="The number of CPU threads.")
    device: str | None = Field(None, description="Such as none, Vulkan0, GPUOpenCL or HTP0.")
    gpu_layers: int | None = Field(None, ge=0, description="The number of layers to offload.")
    flash_attention: bool | None = Field(None, description="Default: the program's own.")
    mmap: bool | None = Field(None, description="Whether to map the model, instead of reading it.")
    args: list[str] = Field(default_factory=list, description="Further arguments for the program.")

    between_devices: ClassVar[str] = ","
    threads_follow_cores = True

    def _last(self, own: object, *flags: str) -> str | None:
        """The last value that `args` gives for one of `flags`, or else the option's `own` value."""
        given = [value for flag, value in zip(self.args, self.args[1:], strict=False) if flag in flags]
        return given[-1] if given else None if own is None else str(own)

    @property
    def _layers(self) -> str | None:
        return self._last(self.gpu_layers, "-ngl", "--gpu-layers", "--n-gpu-layers")

    @property
    def thread_count(self) -> int | None:
        """The most threads that `threads` or `args` ask for."""
        return max(map(int, re.findall(r"\d+", self._last(self.threads, "-t", "--threads") or "")), default=None)

    @property
    def backend(self) -> str | None:
        device = self._last(self.device, "-dev", "--device")
        layers = self._layers
        if layers == "0":
            return "cpu"
        if device and device != "auto":
            return ANY_ACCELERATOR if ggml_backend(device) == "gpu" else ggml_backend(device)
        return ANY_ACCELERATOR if layers not in (None, "auto") else None

    def command(self, program: str, place: Place, usage: Usage, *arguments: object) -> str:
        words = ["-m", place.paths["model"], *(["-t", self.threads] if self.threads else [])]
        words += [*self._placement(usage), *self._flash_attention(usage), *self._mmap(usage), *arguments, *self.args]
        if place.profiled and self.backend == "hexagon" and "-v" not in words:  # its timer logs at the debug level
            words.append("-v")
        return f"{self._hexagon_sessions()}{program} {shlex.join(map(str, words))}"

    def _hexagon_sessions(self) -> str:
        """The GGML_HEXAGON_NDEV assignment to put before the command, if needed. Without it only HTP0 exists.

        Versions that prefer another variable read this one too.
        """
        numbers = re.findall(r"\bHTP(\d{1,2})\b", self._last(self.device, "-dev", "--device") or "")
        count = max(map(int, numbers), default=0) + 1
        is_set = self.env.keys() & {"GGML_HEXAGON_NDEV", "GGML_HEXAGON_DEVICES"}
        return f"GGML_HEXAGON_NDEV={count} " if count > 1 and not is_set else ""

    def _placement(self, usage: Usage) -> list[object]:
        """The flags that choose the device and the number of layers to offload."""
        device, layers = self.device and re.sub("[,/]", self.between_devices, self.device), self.gpu_layers
        if device and not usage.allows("--device"):
            if device != "none":
                raise CodeError("this version has no --device; use gpu_layers instead")
            device, layers = None, 0
        if device not in (None, "none") and self._layers is None and usage.is_known and not usage.lists("--fit"):
            layers = _ALL_LAYERS  # older versions offload nothing unless they are told to
        return [*(["--device", device] if device else []), *([] if layers is None else ["-ngl", layers])]

    def _flash_attention(self, usage: Usage) -> list[object]:
        on, entry = self.flash_attention, usage.entry("--flash-attn")
        if on is None:
            return []
        if not usage.is_known or "on|off" in (entry or ""):
            return ["-fa", "on" if on else "off"]
        return ["-fa", int(on)] if "0|1" in (entry or "") else ["-fa"] * on

    def _mmap(self, usage: Usage) -> list[object]:
        if self.mmap is None:
            return []
        if usage.allows("--load-mode"):
            return ["--load-mode", "mmap" if self.mmap else "none"]
        return ["--mmap", int(self.mmap)] if "0|1" in (usage.entry("--mmap") or "") else ["--no-mmap"] * (not self.mmap)


def load_logging(usage: Usage) -> list[object]:
    """The flags that make recent versions log where the weights went.

    Older versions get none, because at this log level they would log every token.
    """
    # Build 9222 needs 4 although its help calls that "debug", so the help cannot tell the levels apart.
    return ["-lv", 4] if usage.allows("--fit") else []
