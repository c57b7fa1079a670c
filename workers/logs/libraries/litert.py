"""The failure lines of TFLite, LiteRT and LiteRT-LM, and of their delegates."""

from workers.logs.signatures import ANY, FAILED_WHILE_RUNNING, group

_NNAPI = "NN API returned error ANEURALNETWORKS_"
_NODE = r"Node number \d{1,9} "

# An app can go on with the CPU after a delegate's error, so those are hints.
SIGNATURES = [
    *group(
        "missing_library",
        cause=[r"No dispatch library found in", r"Failed to load qnn shared library"],
        hint=[r"Unable to load external delegate from"],
    ),
    *group("model_not_compiled_for_npu", cause=[r"TF_LITE_AUX not found", r"tf_lite_aux not found"]),
    *group(
        "runtime_abi_mismatch",
        "The dispatch and QNN libraries must come from the same release as the runtime. Replace them with the"
        " build's `add`.",
        cause=[
            r"Unsupported dispatch runtime version",
            r"Incompatible dispatch version",
            r"Qnn (?:\w{1,20} ){0,2}library version[^\n]{0,60}? is (?:mismatched|not supported)",
        ],
    ),
    *group(
        "runtime_abi_mismatch",
        cause=[
            r"Unsupported context binary version",
            r"Context binary (?:\([\d.]{1,30}\) is newer than|isn't compatible with) the current SDK",
        ],
    ),
    *group("dsp_load_failed", hint=[r"Failed to fetch Hexagon NN version"]),
    *group(
        "unsupported_op",
        cause=[
            r"Select TensorFlow op\(s\)",
            r"Regular TensorFlow ops are not supported",
            r"Didn't find (?:op for builtin opcode|custom op for name)",
            r"Op builtin_code out of range",
            r"Encountered unresolved custom op",
            r"Unsupported data type \d{1,9} in tensor",
            r"This reader doesn't support version",
        ],
        hint=[
            rf"{_NNAPI}BAD_DATA at line \d{{1,9}} while (?:adding|setting (?:new )?operand|finalizing|completing)",
            r"TfLiteGpuDelegate Init: (?:[A-Z][A-Z_\d]{1,40}: |No shader implementation)",
            # The default delegate prints this as a warning, and is then left out.
            rf"only supports static-sized tensors{ANY}\n(?:ERROR: )?Failed to apply ",
            r"Failed to apply delegate: Attempting to use a delegate that only supports static-sized",
        ],
    ),
    *group(
        "bad_model_file",
        cause=[
            r"model identifier '[^\n]{1,20}', should be 'TFL3'",
            r"not a valid Flatbuffer",
            r"Invalid magic number",
            r"Model provided (?:is schema version|must have at least \d bytes)",
            r"Constant buffer \d{1,9} specified an out of range offset",
            r"Unsupported or unknown file format",
            r"Cannot mmap empty file",
        ],
    ),
    *group(
        "out_of_memory",
        cause=[r"Mmap of '\d{1,9}' at offset '\d{1,20}' failed with error '12'"],
        hint=[rf"{_NNAPI}OUT_OF_MEMORY"],
    ),
    *group(
        "no_device",
        "OpenCL was not found. The phone may lack it, and an app must list libOpenCL.so under `uses-native-library`.",
        hint=[
            r"Can not find OpenCL library",
            # This is harmless if OpenGL then works.
            rf"Can not open OpenCL library(?:{ANY}\n){{1,3}}{ANY}OpenGL-based API disabled",
        ],
    ),
    *group("no_device", hint=[r"Could not find the specified NNAPI accelerator", rf"{_NNAPI}UNAVAILABLE_DEVICE"]),
    *group(
        "missing_input",
        cause=[r"Could not open '[^\n]{1,300}\.(?:tf)?lite'", r"open\(\) failed: \S{1,300}\.(?:litertlm|task|tflite)"],
    ),
    *group(
        "cpu_fallback",
        fatal=[r"Disallowed CPU fallback detected", r"Model is not fully accelerated but"],
        cause=[r"Some ops are not accelerated\. Add"],
    ),
    *group(
        "crash",
        "An input or an output has another shape or type than the model's.",
        cause=[r"Cannot (?:copy (?:between|to|from)|convert between) a TensorFlowLite (?:tensor|buffer)"],
    ),
    *group(
        "crash",
        FAILED_WHILE_RUNNING,
        fatal=[r"\) failed to invoke", r"Aborting since NNAPI returned failure"],
        cause=[r"Internal error: Failed to run on the given Interpreter"],
    ),
    *group(
        "load_failed",
        "NNAPI's driver took the model and could not compile it. Try another accelerator or quantisation.",
        hint=[rf"{_NNAPI}OP_FAILED at line \d{{1,9}} while completing"],
    ),
    *group(
        "load_failed",
        "An operator refused the shapes or types of its inputs. The line before this one says why.",
        cause=[rf"{_NODE}\((?!LITERT_|ML_DRIFT|DELEGATE)(?:[A-Z_\d]{{1,60}}|TfLiteFlexDelegate)\) failed to prepare"],
    ),
    *group(
        "load_failed",
        fatal=[
            r"No usable Dispatch runtime found",
            r"Failed to (?:apply (?:\w{1,40} )?delegate[.:]|initialize the interpreter|create engine)",
            r"Benchmarking failed",
            r"An error occurred during benchmarking",
        ],
        cause=[
            r"Failed to (?:(?:load|mmap) model(?! from cache)|compile model|allocate tensors|create QNN context)",
            r"Internal error: (?:Error applying delegate|Cannot create interpreter|Unexpected failure when preparing)",
        ],
    ),
]
FALLBACKS = [
    r" delegate: (?<!FlexDelegate delegate: )(?<!XNNPackDelegate delegate: )0 nodes delegated",
    r"No operations will run on the GPU",
    r"will not be executed by the delegate",
    r"Restored original execution plan",
    rf"{_NODE}\(TfLite(?:Gpu|Nnapi|Hexagon|Qnn)Delegate\w{{0,9}}\) failed to prepare",
    r"Failed to apply compiler plugins",
    r"Could not create Hexagon delegate",
    r"Hexagon Delegate is not supported",
    r"acceleration is unsupported on this platform",
    r"Unable to load external delegate from",
]
