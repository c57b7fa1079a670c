"""Converts SmolLM2's safetensors to an F16 GGUF. llama.cpp's own converter would need PyTorch."""

import json
import struct
from collections.abc import Iterator
from pathlib import Path

import gguf
import numpy as np


def convert(source: Path, target: Path) -> None:
    config = json.loads((source / "config.json").read_text())
    heads, kv_heads, layers = (config[f"num_{key}"] for key in ("attention_heads", "key_value_heads", "hidden_layers"))
    writer = gguf.GGUFWriter(target, "llama")
    writer.add_name("SmolLM2 135M Instruct")
    writer.add_license("apache-2.0")
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_F16)
    writer.add_block_count(layers)
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads)
    writer.add_head_count_kv(kv_heads)
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_rope_dimension_count(config["hidden_size"] // heads)
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_vocab_size(config["vocab_size"])
    _add_tokenizer(writer, source)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, layers)
    for name, tensor in _tensors(source / "model.safetensors"):
        if rotated := heads if "q_proj" in name else kv_heads if "k_proj" in name else 0:
            # Hugging Face stores each head's rotary values as two halves, and llama.cpp as pairs.
            tensor = tensor.reshape(rotated, 2, -1, tensor.shape[1]).swapaxes(1, 2).reshape(tensor.shape)
        stored = tensor.astype("<f2") if tensor.ndim == 2 else tensor
        writer.add_tensor(names.get_name(name, try_suffixes=(".weight",)), stored)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _add_tokenizer(writer: gguf.GGUFWriter, source: Path) -> None:
    tokenizer = json.loads((source / "tokenizer.json").read_text(encoding="utf-8"))
    vocabulary = tokenizer["model"]["vocab"]
    special = {token["id"] for token in tokenizer["added_tokens"] if token["special"]}
    kinds = [gguf.TokenType.CONTROL if index in special else gguf.TokenType.NORMAL for index in range(len(vocabulary))]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(vocabulary, key=vocabulary.get))
    writer.add_token_types(kinds)
    gguf.SpecialVocab(source, load_merges=True).add_to_gguf(writer)
    writer.add_add_bos_token(False)


def _tensors(path: Path) -> Iterator[tuple[str, np.ndarray]]:
    raw = np.memmap(path, np.uint8, "r")
    (header_size,) = struct.unpack("<Q", raw[:8])
    index = json.loads(bytes(raw[8 : 8 + header_size]))
    index.pop("__metadata__", None)
    for name, entry in index.items():
        if entry["dtype"] != "BF16":
            raise ValueError(f"{name} is {entry['dtype']}; only BF16 is supported")
        start, end = (8 + header_size + offset for offset in entry["data_offsets"])
        # BF16 is the upper half of a float32.
        yield name, (raw[start:end].view("<u2").astype("<u4") << 16).view("<f4").reshape(entry["shape"])
