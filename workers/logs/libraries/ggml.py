"""The failure lines of ggml and its backends, and of llama.cpp, which apps embed too."""

from workers.logs.signatures import ANY, FAILED_WHILE_RUNNING, group

_HEXAGON = r"ggml-hex: (?:HTP\S{1,20} )?"

SIGNATURES = [
    *group("missing_library", cause=[r"no backends are loaded"]),
    *group(
        "dsp_load_failed",
        cause=[
            rf"ggml-hex: (?!{ANY}(?:dspqueue_|Falling back|failed to query|buffer mapping|profiling|tracing|QOS))"
            rf"{ANY}(?:error|err|failed)[ :=]{{1,3}}0x0{{0,7}}(?:80000406|14|72)\b",
            rf"{_HEXAGON}failed to (?:(?:open|create device/|start|reserve new) ?session(?! with )|enable unsigned PD)",
        ],
    ),
    *group(
        "gpu_feature_missing",
        cause=[r"does not support (?:16|8)-bit storage", r"Vulkan 1\.\d required", r"Shared memory size too small"],
    ),
    *group("gpu_device_lost", fatal=[r"ggml_vulkan: device lost on "]),
    *group(
        "unsupported_op",
        cause=[
            r"that cannot run the operation",
            r"invalid ggml type \d",
            r"REMOVED, use \w{1,20} with runtime repacking",
            r"unknown (?:model architecture|pre-tokenizer type)",
            r"Error: Missing op:",
            r"error: op not supported",
        ],
        hint=[r"dsp-rsp: NO-SUPPORT"],
    ),
    *group(
        "bad_model_file",
        cause=[
            r"not within the file bounds",
            r"invalid magic (?:characters|number)",
            r"failed to read (?:magic|header|key-value pairs|tensor (?:info|data))",
            r"unexpectedly reached end of file",
            r"GGUFv1 is no longer supported",
        ],
    ),
    *group(
        "out_of_memory",
        "The DSP has no room to map the weights. Give it fewer layers, or spread them over several HTP devices.",
        cause=[rf"{_HEXAGON}(?:buffer mapping|fastrpc_mmap) failed"],
    ),
    *group(
        "out_of_memory",
        cause=[
            r"failed to allocate (?:(?:\S{1,40} )?buffer (?:of size|for|: size)|compute (?:\w\w )?buffers)",
            rf"failed to allocate {ANY}\d Mi?B(?! of pinned)",
            r"unable to allocate \S{1,40} buffer",
            r"mmap failed: (?:Out of memory|Cannot allocate memory)",
            r"ggml_opencl: [^\n]{1,400}? error -(?:4|6|61) at",
        ],
        fatal=[rf"ggml_vulkan: {ANY}error ErrorOutOf(?:Device|Host)Memory at"],
        hint=[r"Device memory allocation of size \d{1,20} failed"],
    ),
    *group(
        "out_of_memory",
        "One of ggml's own buffers of fixed size is too small. Use a newer build or a smaller input, and check that the"
        " model is for this program.",
        cause=[r"not enough space in the (?:context's memory pool|scratch memory)"],
    ),
    *group(
        "no_device",
        "The device was not found. Check that the build has this backend and that the phone has its driver;"
        " --list-devices shows what llama.cpp sees.",
        cause=[
            r"invalid device: \w",
            r"ggml_opencl: (?:no (?:platform|device) matching|invalid device number)",
            r"ggml_vulkan: (?:Invalid device index|Device with index \d{1,9} does not exist)",
        ],
    ),
    *group(
        "wrong_result",
        fatal=[rf"\] (?:NMSE|ERR) = {ANY} > \d", rf"\): {ANY}FAIL\n", r"Backend \w{1,40}: FAIL"],
    ),
    *group("missing_input", cause=[r"failed to open GGUF file", rf"failed to open {ANY}No such file"]),
    *group(
        "missing_input",
        "The text is shorter than two contexts. Use a longer one, or a smaller context.",
        cause=[r"you need at least \d{1,9} tokens to evaluate perplexity"],
    ),
    *group(
        "cannot_start",
        cause=[
            rf"Error: {ANY} does not exist\.",
            r"error: (?:invalid (?:argument|parameter for argument)|unknown argument): ",
            r'error while handling argument "',
        ],
    ),
    *group(
        "crash",
        "An OpenCL call failed; the number is its error code. Try another driver, quantisation or backend.",
        fatal=[r"ggml_opencl: [^\n]{1,400}? error -\d{1,4} at \S{1,300}:\d"],
    ),
    *group("crash", fatal=[r"GGML_ASSERT[(:]"]),
    *group(
        "crash",
        FAILED_WHILE_RUNNING,
        fatal=[r"error: failed to run (?:prompt|gen|depth)"],
        cause=[r": failed to eval\n"],
    ),
    *group("port_taken", fatal=[r"couldn't bind (?:HTTP|to) server socket"]),
    *group(
        "load_failed",
        fatal=[r"error loading model", r"failed to load model", r"unable to load model", r"failed to create context"],
    ),
]
FALLBACKS = [
    r"no usable GPU found",
    r"not compiled with GPU offload support",
    r"ggml_vulkan: (?:No devices found|Error: Vulkan 1\.\d required)",
    # Two of these are misspelt in some versions.
    r"ggml_opencl: (?:drop unsupported device|plat?form IDs not available|unsupported GPU|could (?:not )?find any)",
    r"Unsupported GPU: ",
    rf"{_HEXAGON}failed to (?:open session(?! with )|create device|load \S{{0,200}}cdsprpc|dlsym)",
    r"offloaded 0/\d{1,9} layers",
]
