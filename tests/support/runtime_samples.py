"""Small model files of ONNX Runtime, ExecuTorch, MNN, ncnn and whisper.cpp, and output in the shapes of their tools."""

import json
import struct

import flatbuffers

NCNN_PARAM = b"7767517\n2 2\nInput in 0 1 in\nReLU out 1 1 in out\n"
NCNN_GPU = "[0 Mali-G710]  queueC=0[2]  queueT=0[2]\n[0 Mali-G710]  fp16-p/s/a=1/1/1\n"
QNN_STARTED = "[INFO] [Qnn ExecuTorch]: Initialize Qnn backend parameters for Qnn executorch backend type 2\n"
_CLOCKS = {"inference_start_ms": 1000, "prompt_eval_end_ms": 1100, "inference_end_ms": 3100}
OBSERVER = f"PyTorchObserver {json.dumps({'prompt_tokens': 8, 'generated_tokens': 50, **_CLOCKS})}\n"
GENAI = (
    "Batch size: 1, prompt tokens: 128, tokens to generate: 64\n"
    "Prompt processing (time to first token):\n\tavg (us):       1.28e+06\n\tavg (tokens/s): 100\n\tp50 (us):  9\n"
    "Token generation:\n\tavg (us):       50000\n\tavg (tokens/s): 20\n\tp50 (us):       49000\n"
    "Token sampling:\n\tavg (us):       40\n\tavg (tokens/s): 25000\n"
    "Peak working set size: 2097152 bytes (2.00 MB)\n"
)
QNN_PROFILE = """Init Stats:
-----------
    NetRun: 40000 us
Finalize Stats:
---------------
Graph 0 (net):
    NetRun: 2000 us
De-Init Stats:
--------------
    NetRun: 7000 us
Execute Stats (Overall):
------------------------
    NetRun IPS (includes IO and misc. time): 150.5 inf/sec
Execute Stats (Average):
------------------------
Graph 0 (net):
    NetRun: 4500 us
    Backend (Accelerator (execute) time (cycles)): 400 cycles
        Input OpId_2 (cycles): 0 cycles
        stem_conv:OpId_9 (cycles): 300 cycles
        head_fc:OpId_31 (cycles): 100 cycles
    Backend (Accelerator (execute) time): 4000 us
Execute Stats (Min):
--------------------
Graph 0 (net):
    NetRun: 4100 us
"""


def placed(**nodes):
    """ONNX Runtime's verbose report of how many nodes each provider has."""
    words = "All nodes placed" if len(nodes) == 1 else "Node(s) placed"
    start = "[V:onnxruntime:, session_state.cc:9 VerifyEachNodeIsAssignedToAnEp]  "
    return "".join(f"{start}{words} on [{name}ExecutionProvider]. Number of nodes: {n}\n" for name, n in nodes.items())


def ncnn_times(device, **times):
    rows = (f"{name:>20}  min = {ms - 1:7.2f}  max = {ms + 1:7.2f}  avg = {ms:7.2f}\n" for name, ms in times.items())
    return f"loop_count = 8\nnum_threads = 4\npowersave = 2\ngpu_device = {device}\ncooling_down = 0\n{''.join(rows)}"


def mnn_table(*rows, columns="test | t/s"):
    lines = (f"| qwen | 300.25 MiB | CPU | 4 | Low | {row} |\n" for row in rows)
    return f"| model | modelSize | backend | threads | precision | {columns} |\n{''.join(lines)}"


def onnx_model(path, *operators, external=False):
    """Writes a model that multiplies by a matrix, and then applies the operators."""
    import numpy as np
    import onnx
    from onnx import helper, numpy_helper

    nodes = [helper.make_node("MatMul", ["x", "w"], ["0"])] if "Det" not in operators else []
    nodes += [helper.make_node(kind, [str(at) if nodes else "x"], [str(at + 1)]) for at, kind in enumerate(operators)]
    x, y = (
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)
        for name, shape in (("x", [1, 32, 32]), (str(len(operators)), None))
    )
    graph = helper.make_graph(nodes, "g", [x], [y], [numpy_helper.from_array(np.eye(32, dtype="f"), "w")])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(model, path, save_as_external_data=external, location=f"{path.name}.data")
    return path.read_bytes()


def _table(builder, offsets):
    builder.StartObject(max(offsets) + 1)
    for field, offset in offsets.items():
        builder.PrependUOffsetTRelativeSlot(field, offset, 0)
    return builder.EndObject()


def _vector(builder, offsets):
    builder.StartVector(4, len(offsets), 4)
    for offset in reversed(offsets):
        builder.PrependUOffsetTRelative(offset)
    return builder.EndVector()


def pte_model(*backends):
    """A program with one segment of 64 bytes after it."""
    builder = flatbuffers.Builder()
    delegates = [_table(builder, {0: builder.CreateString(name)}) for name in backends]
    methods = _vector(builder, [_table(builder, {7: _vector(builder, delegates)})])
    builder.StartObject(2)
    builder.PrependUint64Slot(1, 64, 0)
    builder.Finish(_table(builder, {1: methods, 4: _vector(builder, [builder.EndObject()])}), b"ET12")
    flat = bytes(builder.Output())
    size = len(flat) + 24
    start = struct.pack("<I4s4sIQQ", int.from_bytes(flat[:4], "little") + 24, b"ET12", b"eh00", 24, size, size)
    return start + flat[8:] + bytes(64)


def mnn_model():
    builder = flatbuffers.Builder()
    operators = [_table(builder, {3: builder.CreateString(name)}) for name in ("the input", "a convolution")]
    builder.Finish(_table(builder, {3: _vector(builder, operators)}))
    return bytes(builder.Output())


def whisper_model():
    header = b"lmgg" + bytes(44) + struct.pack("<2I2f", 1, 2, 0, 0) + struct.pack("<2I", 1, 2) + b"hi"
    return header + struct.pack("<5I", 2, 1, 8, 32, 2) + b"w" + bytes(2 * 34)  # two blocks of Q8_0
