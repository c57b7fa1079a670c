"""Failure signatures: the log lines that show why a launch failed, most specific first, with advice.

These are the lines of Android and of the libraries that several tools embed: ggml, LiteRT and QNN. A runtime adds
its own.
"""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

Weight = Literal["fatal", "cause", "hint"]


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


def _group(kind: str, advice: str, **by_weight: list[str]) -> list[Signature]:
    weights: tuple[Weight, ...] = ("cause", "fatal", "hint")
    return [Signature(kind, text, advice, one) for one in weights for text in by_weight.get(one, ())]


def _shell_says(words: str, *, unmistakable: bool = False) -> str:
    """A regex for a shell's report that a signal ended a program, such as "Killed".

    Progress dots end without a line break, so the words may follow them. `unmistakable` words may follow more kinds of
    text.
    """
    after_its_id = rf"(?<=\d {words}) {{2}}"
    starts = "|".join(f"(?<={start}{words})" for start in (r"\n", r"\.\.", r"\d ", "sh: "))
    before = rf"(?<![^\d:] {words})" if unmistakable else f"(?:{starts})"
    return rf"{words}(?:{after_its_id}|{before}(?= {{0,40}}(?:\n|\(core|\S*/)))"


_ANY = r"[^\n]{0,300}?"
KILLED = [re.compile(text) for text in (_shell_says("Killed"), r"zsh: killed", r"\[Process completed \(signal 9\)")]
LOW_MEMORY = re.compile(r"Kill(?:ing)? '[^\n']{1,200}' \(\d{1,9}\), |Out of memory: Kill")
OUT_OF_MEMORY = (
    "Use a smaller model, quantisation, context or batch, or give the GPU fewer layers. Closing apps frees some memory."
)
SIGNATURES = [
    *_group(
        "illegal_instruction",
        "The program uses an instruction that this CPU lacks. Build with an older -march, or list the features under"
        " the build's `needs` so that such phones are skipped. `phonerack inspect` lists those that a program uses.",
        fatal=[
            r"signal 4 \((?:SIGILL|Illegal instruction)\)",
            _shell_says("Illegal instruction", unmistakable=True),
            r"illegal hardware instruction",
            r"by signal SIGILL",
        ],
    ),
    *_group(
        "wrong_architecture",
        "The program was built for another processor or system. Build it for the phone's ABI with the Android NDK.",
        fatal=[
            r"Exec format error",
            r"not executable: \d\d-bit ELF",
            rf"CANNOT LINK EXECUTABLE{_ANY}(?:-bit instead|e_machine|is for EM_)",
        ],
    ),
    *_group(
        "missing_library",
        "A library on the phone is not the version that the program was linked with. Put the right one in the build.",
        fatal=[rf"CANNOT LINK EXECUTABLE{_ANY}cannot locate symbol", r"symbol lookup error: "],
    ),
    *_group(
        "missing_library",
        "Put the library in the build's folder or its lib/, with the build's `add`, or link it statically.",
        fatal=[r"CANNOT LINK EXECUTABLE", r"error while loading shared libraries: "],
        cause=[r"No dispatch library found in", r"java\.lang\.UnsatisfiedLinkError"],
    ),
    *_group(
        "model_not_compiled_for_npu",
        "This model file is for the CPU and GPU. The NPU needs the file that was compiled for the phone's SoC;"
        " `by_soc` chooses it.",
        cause=[r"TF_LITE_AUX not found", r"tf_lite_aux not found"],
    ),
    *_group(
        "runtime_abi_mismatch",
        "The dispatch and QNN libraries must come from the same release as the runtime. Replace them with the"
        " build's `add`.",
        cause=[
            r"Unsupported dispatch runtime version",
            r"Qnn (?:\w{1,20} ){0,2}library version[^\n]{0,60}? is (?:mismatched|not supported)",
        ],
    ),
    *_group(
        "runtime_abi_mismatch",
        "The runtime is older than the compiled model, or the model is for another SoC. Use the SDK version and the"
        " SoC that the model was compiled for.",
        cause=[rf"Could not create context from binary{_ANY}err 5000"],
    ),
    *_group(
        "runtime_abi_mismatch",
        "QNN libraries of different versions were loaded. Keep /vendor/lib64 out of LD_LIBRARY_PATH.",
        cause=[r"Unable to find a valid interface"],
    ),
    *_group(
        "dsp_load_failed",
        "The DSP could not load its library. Check that the one for this Hexagon version is in the build's folder"
        " or its lib/, and that an app's native libraries are extracted at install.",
        cause=[
            rf"ggml-hex: (?!{_ANY}(?:dspqueue_|Falling back|failed to query))"
            rf"{_ANY}(?:error|err|failed)[ :=]{{1,3}}0x0{{0,7}}(?:80000406|14|72)\b",
            r"ggml-hex: (?:HTP\S{1,20} )?failed to (?:open|create device/|start) ?session(?! with )",
            r"qnn_open failed",
            r"Failed to load skel",
            r"Failed to create device: 14001",
            rf"remote_handle(?:64)?_open\w{{0,20}} failed{_ANY}(?:[sS]kel|htp)",
        ],
    ),
    *_group(
        "gpu_feature_missing",
        "The GPU driver lacks a feature that this backend needs. Use another backend, or add a newer driver to the"
        " build. Listing the feature under the build's `needs` skips such phones.",
        cause=[
            r"does not support (?:16|8)-bit storage",
            r"Vulkan 1\.\d required",
            r"Shared memory size too small",
            r"ErrorFeatureNotPresent",
            r"ErrorExtensionNotPresent",
        ],
    ),
    *_group(
        "gpu_device_lost",
        "The GPU driver reset, often because one batch took too long. Try a smaller one, such as -b 32 -ub 32.",
        fatal=[r"DeviceLostError", r"ErrorDeviceLost", r"VK_ERROR_DEVICE_LOST"],
    ),
    *_group(
        "unsupported_op",
        "The model is newer than the runtime, or uses a type or operator that this backend lacks. Use a newer build,"
        " another backend or another quantisation. `phonerack inspect` lists what a model uses.",
        cause=[
            r"that cannot run the operation",
            r"invalid ggml type \d",
            r"REMOVED, use \w{1,20} with runtime repacking",
            r"unknown (?:model architecture|pre-tokenizer type)",
            r"Error: Missing op:",
            r"error: op not supported",
            r"Select TensorFlow op\(s\)",
            r"Didn't find op for builtin opcode",
            r"Op builtin_code out of range",
            r"Encountered unresolved custom op",
        ],
    ),
    *_group(
        "bad_model_file",
        "The model is cut short, damaged or of another format. Check it with `phonerack inspect`, and fetch it again.",
        cause=[
            r"not within the file bounds",
            r"invalid magic characters",
            r"failed to read (?:magic|header|key-value pairs)",
            r"model identifier '[^\n]{1,20}', should be 'TFL3'",
            r"not a valid Flatbuffer",
            r"Invalid magic number",
        ],
    ),
    *_group(
        "out_of_memory",
        OUT_OF_MEMORY,
        cause=[
            r"Kill '[^\n']{1,200}' \(\d{1,9}\), uid \d{1,9}, oom_score_adj 0 ",  # the app in the foreground
            r"failed to allocate (?:\S{1,40} )?buffer (?:of size|for)",
            rf"failed to allocate {_ANY}\d Mi?B(?! of pinned)",
            r"unable to allocate \S{1,40} buffer",
            r"ggml_opencl: [^\n]{1,400}? error -[46] at",
            r"CL_OUT_OF_HOST_MEMORY",
            r"CL_MEM_OBJECT_ALLOCATION_FAILURE",
            r"std::bad_alloc",
            r"java\.lang\.OutOfMemoryError",
        ],
    ),
    *_group("out_of_memory", OUT_OF_MEMORY, hint=[r"Device memory allocation of size \d{1,20} failed"]),
    # A harmless failure to pin memory has the same error, so only one that ends the run counts.
    *_group(
        "out_of_memory",
        OUT_OF_MEMORY,
        fatal=[
            rf"{start}{_ANY}ErrorOutOf(?:Device|Host)Memory"
            for start in (r"what\(\):", "exception of type", "error loading model")
        ],
    ),
    *_group(
        "no_device",
        "The device was not found. Check that the build has this backend and that the phone has its driver;"
        " --list-devices shows what llama.cpp sees.",
        cause=[r"invalid device: \w"],
    ),
    *_group(
        "wrong_result",
        "The backend's result differs from the CPU's. Avoid this operator and type there, or try another driver.",
        fatal=[rf"\] (?:NMSE|ERR) = {_ANY} > \d", r"\): [^\n]{0,300}?FAIL\n", r"Backend \w{1,40}: FAIL"],
    ),
    *_group(
        "missing_input",
        "The program was given a path that is not on the phone. List the file under `models`, or add it to the build.",
        cause=[
            r"failed to open GGUF file",
            rf"failed to open {_ANY}No such file",
            r"Could not open '[^\n]{1,300}\.tflite'",
        ],
    ),
    *_group(
        "missing_input",
        "The text is shorter than two contexts. Use a longer one, or a smaller context.",
        cause=[r"you need at least \d{1,9} tokens to evaluate perplexity"],
    ),
    *_group(
        "cannot_start",
        "The program is not there, may not be run, or was given a flag that this version lacks.",
        cause=[
            r": inaccessible or not found",
            r": can't execute: ",
            rf"Error: {_ANY} does not exist\.",
            r"error: invalid (?:argument|parameter for argument): ",
        ],
    ),
    *_group(
        "cpu_fallback",
        "Full delegation was required, and part of the model stayed on the CPU.",
        fatal=[r"Disallowed CPU fallback detected", r"Model is not fully accelerated but"],
    ),
    *_group(
        "crash",
        "The GPU driver could not compile a shader. Try another driver or backend.",
        cause=[r"createComputePipeline: Error", r"ggml_opencl: kernel compile error"],
    ),
    *_group(
        "crash",
        "The DSP's side crashed. Try another quantisation or fewer layers, and look in logcat for its own message.",
        cause=[r"dspqueue_(?:read|write) failed"],
    ),
    *_group(
        "crash",
        "Look at the lines around this one, and at the tombstone in `adb logcat -b crash`.",
        fatal=[
            r"GGML_ASSERT[(:]",
            r"Check failed: ",
            r"terminating (?:due to|with) uncaught exception",
            r"terminate called (?:after throwing|without an active|recursively)",
            r": fatal error\n",
            r"assert failed \(",
            r"signal \d{1,2} \(SIG\w{2,6}\), code",
            r"zsh: (?:segmentation fault|abort|bus error)",
            r"terminated by signal SIG(?:SEGV|ABRT|BUS)",
            r"FATAL EXCEPTION",
            r"shortMsg=Process crashed",
            r"Fatal signal \d{1,2} \(",
            r"uncaught target signal \d",
            _shell_says("Segmentation fault", unmistakable=True),
            *map(_shell_says, ("Memory fault", "Bus error", "Aborted", "Trap")),
        ],
    ),
    *_group(
        "crash",
        "The model loaded, and failed when it ran. The lines before this one may say why.",
        fatal=[r"error: failed to run (?:prompt|gen|depth)", r"\) failed to invoke"],
    ),
    *_group(
        "port_taken",
        "Another program on the phone listens on the server's port. Run it again.",
        fatal=[r"couldn't bind (?:HTTP|to) server socket"],
    ),
    *_group(
        "test_failed",
        "A test reported an error. Its own message is in the log.",
        fatal=[r"FAILURES!!!", r"INSTRUMENTATION_FAILED"],
        hint=[r'"error_message": '],
    ),
    *_group(
        "load_failed",
        "The log does not name the cause. Use -v, read logcat too, and check the model with `phonerack inspect`.",
        fatal=[
            r"error loading model",
            r"failed to load model",
            r"unable to load model",
            r"failed to create context",
            r"No usable Dispatch runtime found",
            r"Failed to (?:apply (?:\w{1,40} )?delegate[.:]|initialize the interpreter|create engine)",
            r"Benchmarking failed",
            r"An error occurred during benchmarking",
        ],
    ),
]

# Lines that show a fallback to the CPU, after which the program continues and exits 0.
FALLBACKS = [
    re.compile(text)
    for text in (
        r"no usable GPU found",
        r"ggml_vulkan: No devices found",
        r"ggml_opencl: (?:drop unsupported device|plat?form IDs not available|unsupported GPU)",
        r"Unsupported GPU: ",
        r"ggml-hex: (?:HTP\S{1,20} )?failed to (?:open session(?! with )|create device)",
        r"offloaded 0/\d{1,9} layers",
        r" delegate: (?<!FlexDelegate delegate: )(?<!XNNPackDelegate delegate: )0 nodes delegated",
        r"No operations will run on the GPU",
        r"will not be executed by the delegate",
        r"Restored original execution plan",
        r"Failed to apply compiler plugins",
    )
]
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
    return _WITHOUT_SIGNATURE.get(kind) or next((one.advice for one in reversed(SIGNATURES) if one.kind == kind), None)
