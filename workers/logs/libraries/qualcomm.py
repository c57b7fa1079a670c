"""The failure lines of Qualcomm's QNN and FastRPC libraries."""

import re

from workers.logs.signatures import ANY, FAILED_WHILE_RUNNING, group

# The codes that follow are those of QnnCommon.h and QnnContext.h.
_NO_CONTEXT = rf"create context from binary{ANY}err(?:or)?[ :=]{{1,3}}"

# A program that prints one of these has given up the DSP and goes on, so the errors in `NOT_STARTED` did not end it.
WENT_ON = [
    re.compile(text)
    for text in ("QNN SetupBackend failed", "Hexagon Delegate is not supported", "Could not create Hexagon delegate")
]
NOT_STARTED = [
    *group(
        "runtime_abi_mismatch",
        "QNN libraries of different versions were loaded. Take them all from one SDK, and keep /vendor/lib64 out of"
        " LD_LIBRARY_PATH.",
        cause=[r"Unable to find a valid interface", r"lib id mismatch: expected"],
    ),
    *group(
        "dsp_load_failed",
        cause=[
            r"qnn_open failed",
            r"Failed to (?:load skel|create device: 14001)",
            r"Transport layer setup failed",
            r"Unable to create FastRPC session",
            # FastRPC does without its queue's library.
            rf"remote[_ ]handle(?:64)?[_ ]open\w{{0,20}} failed(?!{ANY}dspqueue_rpc){ANY}(?:[sS]kel|htp)",
        ],
    ),
    *group(
        "no_device",
        "QNN does not know this SoC. Use a newer SDK, or another backend.",
        cause=[r"Dsp startup: SoC model \(\w{1,40}\) is unknown"],
        hint=[r"No Snapdragon SOC detected"],
    ),
]
SIGNATURES = [
    *NOT_STARTED,
    *group("missing_library", hint=[r'libQnn(?:Htp|System|Gpu|Cpu)\.so(?:" not found|: cannot open shared)']),
    *group(
        "runtime_abi_mismatch",
        cause=[
            rf"{_NO_CONTEXT}(?:5000|5008|0x1388|0x1390)\b",
            r"Fail to get context blob with err 5000\b",
            r"Using newer context binary on old SDK",
            r"Can't read future blob",
            r"Request feature (?:arch|vtcm size) with value \d{1,20} unsupported",
        ],
    ),
    *group(
        "dsp_load_failed",
        "FastRPC's library could not be opened. An app must list libcdsprpc.so under `uses-native-library`.",
        hint=[r'libcdsprpc\.so" (?:not found|needed or dlopened)'],
    ),
    # QNN offers an operator to the NPU to see whether it fits, so only one that it cannot create counts.
    *group("unsupported_op", hint=[r"could not create op: "]),
    *group(
        "unsupported_op",
        "One operator is too large for the NPU's own memory (VTCM). Use a smaller input, or keep it off the NPU.",
        hint=[r"not sufficiently tiled to fit in TCM", r"which is greater than the TCM size"],
    ),
    *group(
        "out_of_memory",
        "The DSP has no room to map the model. Use a smaller one or a shorter context, or split it into more parts.",
        cause=[rf"{_NO_CONTEXT}(?:1002|0x3ea)\b", r"Failed to find available PD"],
        # QNN then tries another protection domain.
        hint=[r"Failed to map weights buffer", r"Could not allocate persistent weights buffer"],
    ),
    *group(
        "crash",
        "The DSP's side crashed. Try another quantisation or fewer layers, and look in logcat for its own message.",
        cause=[r"dspqueue_(?:read|write)\s{1,9}failed", r"SSR [dD]etected"],
        fatal=[r"Process on [a-z]DSP\d? CRASHED", r'Process "/frpc/[^\n"]{1,200}" crashed'],
    ),
    *group("crash", FAILED_WHILE_RUNNING, cause=[r"Failed to execute graph"]),
    *group("load_failed", cause=[r"Could not create context from binary", r"Failed to create context from "]),
]
