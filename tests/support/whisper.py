"""Real whisper.cpp from conda-forge, a real model converted from openai/whisper-tiny, and speech from espeak-ng."""

import json
import re
import shutil
import struct
import subprocess
from pathlib import Path

import numpy as np
from filelock import FileLock
from huggingface_hub import snapshot_download

from tests.support.helpers import require

CACHE = Path(__file__).parents[2] / ".cache/whisper"
PACKAGE = "whisper.cpp=1.8.3"
# Hugging Face's names for the tensors, and whisper.cpp's.
NAMES = {
    r"^model\.": "",
    "layers": "blocks",
    "embed_positions.weight": "positional_embedding",
    "embed_tokens": "token_embedding",
    r"^encoder\.layer_norm": "encoder.ln_post",
    r"^decoder\.layer_norm": "decoder.ln",
    "final_layer_norm": "mlp_ln",
    "_layer_norm": "_ln",
    "self_attn": "attn",
    "encoder_attn": "cross_attn",
    "q_proj": "query",
    "k_proj": "key",
    "v_proj": "value",
    "out_proj": "out",
    "fc1": "mlp.0",
    "fc2": "mlp.2",
}


def whisper_files(quant="q8_0"):
    """The folder of a build, with bin/whisper-cli and whisper-bench, and the path of a model: f16, or a quantisation.

    The first call fetches 150 MB. The build uses no AVX. On one thread, q8_0 with `-ac 256`, which hears only 5 s,
    takes a second; other models take three times as long, and the whole 30 s ten times.
    """
    build, model, wanted = CACHE / "build", CACHE / "ggml-tiny-f16.bin", CACHE / f"ggml-tiny-{quant}.bin"
    CACHE.mkdir(parents=True, exist_ok=True)
    with FileLock(CACHE / "lock"):
        if not build.exists():
            require(shutil.which("micromamba"), "micromamba")
            _install(CACHE / "partial").rename(build)
        if not model.exists():
            names = ["config.json", "preprocessor_config.json", "vocab.json", "model.safetensors"]
            source = Path(snapshot_download("openai/whisper-tiny", allow_patterns=names))
            model.with_suffix(".partial").write_bytes(b"".join(_converted(source)))
            model.with_suffix(".partial").rename(model)
        if not wanted.exists():
            quantize = [build / "bin/whisper-quantize", model, partial := wanted.with_suffix(".partial"), quant]
            subprocess.run(quantize, check=True, capture_output=True, timeout=120)
            partial.rename(wanted)
    return build, wanted


def speak(text, path):
    """Writes a WAV file in which a synthetic voice says the text."""
    require(shutil.which("espeak-ng"), "espeak-ng")
    subprocess.run(
        ["espeak-ng", "-v", "en-us", "-s", "140", "-w", path, "--stdin"], input=text, text=True, check=True, timeout=60
    )
    return path


def _install(folder):
    prefix = CACHE / "conda"
    for old in (folder, prefix):
        shutil.rmtree(old, ignore_errors=True)
    # Its dependencies are for the programs that use a microphone.
    create = ["micromamba", "create", "--quiet", "--yes", "--no-deps", "--channel", "conda-forge"]
    subprocess.run([*create, "--prefix", prefix, PACKAGE], check=True, timeout=600)
    for path in [*(prefix / f"bin/whisper-{name}" for name in ("cli", "bench", "quantize")), *prefix.glob("lib/*.so*")]:
        (folder / path.parent.name).mkdir(parents=True, exist_ok=True)
        shutil.copy(path, folder / path.parent.name, follow_symlinks=False)
    shutil.rmtree(prefix)
    return folder


def _converted(source):
    config, audio, vocabulary = (
        json.loads((source / f"{name}.json").read_bytes()) for name in ("config", "preprocessor_config", "vocab")
    )
    encoder = ("max_source_positions", "d_model", "encoder_attention_heads", "encoder_layers")
    decoder = ("max_target_positions", "d_model", "decoder_attention_heads", "decoder_layers")
    yield b"lmgg" + struct.pack("<11i", *(config[key] for key in ("vocab_size", *encoder, *decoder, "num_mel_bins")), 1)
    filters = np.array(audio["mel_filters"], "<f4")
    yield struct.pack("<2i", *filters.shape) + filters.tobytes()

    # The vocabulary spells a byte that cannot be printed as a character from 256 up.
    plain = [*range(33, 127), *range(161, 173), *range(174, 256)]
    byte_of = {chr(one): one for one in plain}
    byte_of |= {chr(256 + at): one for at, one in enumerate(sorted({*range(256)} - {*plain}))}
    yield struct.pack("<i", len(vocabulary))
    for token in sorted(vocabulary, key=vocabulary.get):
        yield struct.pack("<i", len(token)) + bytes(map(byte_of.get, token))

    raw = (source / "model.safetensors").read_bytes()
    start = 8 + int.from_bytes(raw[:8], "little")
    for name, entry in json.loads(raw[8:start]).items():
        if name.startswith("model."):
            begin, end = entry["data_offsets"]
            yield _tensor(name, np.frombuffer(raw[start + begin : start + end], "<f4").reshape(entry["shape"]))


def _tensor(name, values):
    for theirs, ours in NAMES.items():
        name = re.sub(theirs, ours, name)
    is_half = values.ndim > 1 and "positional" not in name
    shape = (*values.shape, 1) if re.search(r"conv\d\.bias", name) else values.shape
    header = struct.pack(f"<{3 + len(shape)}i", len(shape), len(name), is_half, *reversed(shape))
    return header + name.encode() + values.astype("<f2" if is_half else "<f4").tobytes()
