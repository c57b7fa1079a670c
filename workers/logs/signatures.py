"""What a failure signature is, and the kinds of failure that logs show, with their usual advice."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

Weight = Literal["fatal", "cause", "hint"]
# The rest of a line. It is bounded, so that reading stays linear.
ANY = r"[^\n]{0,300}?"


@dataclass(frozen=True)
class Signature:
    """A regular expression for a log line that shows one kind of failure, with advice for the user.

    A `fatal` line proves that the launch failed. A `cause` line does too, unless the launch went on to give a result.
    A `hint` line is printed by healthy launches too, so it only explains a failure that something else shows. Without
    `advice`, a kind that Phonerack knows gets its usual advice.
    """

    kind: str
    pattern: str
    advice: str = ""
    weight: Weight = "cause"

    @cached_property
    def regex(self) -> re.Pattern[str]:
        return re.compile(self.pattern)


def group(kind: str, advice: str = "", **by_weight: Sequence[str]) -> list[Signature]:
    """Signatures that share a kind and advice."""
    weights: tuple[Weight, ...] = ("cause", "fatal", "hint")
    return [Signature(kind, text, advice, one) for one in weights for text in by_weight.get(one, ())]


# The most specific kind is first.
KINDS = {
    "illegal_instruction": "The program uses an instruction that this CPU lacks. Build with an older -march, or list"
    " the features under the build's `needs` so that such phones are skipped. `phonerack inspect` lists those that a"
    " program uses.",
    "wrong_architecture": "The program was built for another processor or system. Build it for the phone's ABI with"
    " the Android NDK.",
    "missing_library": "Put the library in the build's folder or its lib/, with the build's `add`, or link it"
    " statically.",
    "model_not_compiled_for_npu": "This model file is for the CPU and GPU. The NPU needs the file that was compiled"
    " for the phone's SoC; `by_soc` chooses it.",
    "runtime_abi_mismatch": "The runtime is older than the compiled model, or the model is for another SoC. Use the"
    " SDK version and the SoC that the model was compiled for.",
    "dsp_load_failed": "The DSP could not load its library. Check that the one for this Hexagon version is in the"
    " build's folder or its lib/, and that an app's native libraries are extracted at install.",
    "gpu_feature_missing": "The GPU driver lacks a feature that this backend needs. Use another backend, or add a"
    " newer driver to the build. Listing the feature under the build's `needs` skips such phones.",
    "gpu_device_lost": "The GPU driver reset, often because one batch took too long. Try a smaller one, such as"
    " -b 32 -ub 32.",
    "unsupported_op": "The model is newer than the runtime, or uses a type or operator that this backend lacks. Use a"
    " newer build, another backend or another quantisation. `phonerack inspect` lists what a model uses.",
    "bad_model_file": "The model is cut short, damaged or of another format. Check it with `phonerack inspect`, and"
    " fetch it again.",
    "out_of_memory": "Use a smaller model, quantisation, context or batch, or give the GPU fewer layers. Closing apps"
    " frees some memory.",
    "no_device": "The device was not found. Check that the build has this backend and that the phone has its driver.",
    "wrong_result": "The backend's result differs from the CPU's. Avoid this operator and type there, or try another"
    " driver.",
    "missing_input": "The program was given a path that is not on the phone. List the file under `models`, or add it"
    " to the build.",
    "cannot_start": "The program is not there, may not be run, or was given a flag that this version lacks.",
    "cpu_fallback": "Full delegation was required, and part of the model stayed on the CPU.",
    "crash": "Look at the lines around this one, and at the tombstone in `adb logcat -b crash`.",
    "port_taken": "Another program on the phone listens on the server's port. Run it again.",
    "test_failed": "A test reported an error. Its own message is in the log.",
    "load_failed": "The log does not name the cause. Use -v, read logcat too, and check the model with"
    " `phonerack inspect`.",
}
FAILED_WHILE_RUNNING = "The model loaded, and failed when it ran. The lines before this one may say why."
FALLBACK_ADVICE = (
    "The CPU did the work. Check that the build has this backend, that the phone has its driver,"
    " and that it supports the model's types and operators."
)

# Advice for failures that are detected from how a launch ended, not from its log.
_WITHOUT_SIGNATURE = {
    "timeout": "If it is only slow, raise measure.timeout_s. If it waits for input, give it a flag that makes it exit.",
    "killed": "Something else ended it: a time limit, or a lack of memory. Logcat's lowmemorykiller lines tell which.",
    "missing_metric": "Check the log for an error, and that the metric's regex matches what the program prints.",
    "connection_lost": "The server was still running. Check the cable, and its log for why it might have hung up.",
    "output_flood": "Make the program print less, or write to a file.",
}


def advice_for(kind: str) -> str | None:
    """The most general advice for a kind of failure."""
    return KINDS.get(kind) or _WITHOUT_SIGNATURE.get(kind)
