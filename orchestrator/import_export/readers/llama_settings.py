"""Converts llama-bench's settings to params. They get the runtime's option names, and defaults are omitted."""

import re
from collections.abc import Container, Iterator, Mapping
from itertools import pairwise
from pathlib import PureWindowsPath
from typing import NamedTuple

from orchestrator.import_export.readers.columns import whole_or_text
from workers.protocol import Params


class _Setting(NamedTuple):
    param: str
    columns: str  # in JSON and CSV, then in Markdown
    flags: str = ""
    defaults: str = "0"


_SETTINGS = (
    _Setting("threads", "n_threads threads", "-t --threads", ""),
    _Setting("backend", "backends backend", "", ""),
    _Setting("gpu_layers", "n_gpu_layers ngl", "-ngl --n-gpu-layers", "99 999 -1"),
    _Setting("device", "devices dev", "-dev --device", "auto"),
    _Setting("flash_attention", "flash_attn fa", "-fa --flash-attn", "0 -1 auto"),
    _Setting("mmap", "use_mmap mmap", "-mmp --mmap", "1"),
    _Setting("load_mode", "load_mode lm", "--load-mode", "mmap auto"),
    _Setting("n_batch", "n_batch", "-b --batch-size", "2048"),
    _Setting("n_ubatch", "n_ubatch", "-ub --ubatch-size", "512"),
    _Setting("cpu_mask", "cpu_mask", "-C --cpu-mask", "0x0"),
    _Setting("cpu_strict", "cpu_strict", "--cpu-strict"),
    _Setting("poll", "poll", "--poll", "50"),
    _Setting("type_k", "type_k", "-ctk --cache-type-k", "f16"),
    _Setting("type_v", "type_v", "-ctv --cache-type-v", "f16"),
    _Setting("n_cpu_moe", "n_cpu_moe", "-ncmoe --n-cpu-moe"),
    _Setting("split_mode", "split_mode sm", "-sm --split-mode", "layer"),
    _Setting("main_gpu", "main_gpu", "-mg --main-gpu"),
    _Setting("no_kv_offload", "no_kv_offload nkvo", "-nkvo --no-kv-offload"),
    _Setting("tensor_split", "tensor_split ts", "-ts --tensor-split"),
    _Setting("tensor_buft_overrides", "tensor_buft_overrides ot", "-ot --override-tensor", "none"),
    _Setting("use_direct_io", "use_direct_io dio", "-dio --direct-io"),
    _Setting("embeddings", "embeddings embd", "-embd --embeddings"),
    _Setting("no_op_offload", "no_op_offload nopo", "-nopo --no-op-offload"),
    _Setting("no_host", "no_host noh", "--no-host"),
    _Setting("fit_target", "fit_target fitt"),
    _Setting("fit_min_ctx", "fit_min_ctx fitc"),
    _Setting("lazy_mode", "lazy_mode lzm", "-lzm --lazy-mode", "auto"),
    _Setting("repack", "repack", "--repack", "1"),
    _Setting("f16_kv", "f16_kv", "", "1"),
    _Setting("mul_mat_q", "mul_mat_q mmq", "-mmq --mul-mat-q", "1"),
)
_BY_COLUMN = {column: setting for setting in _SETTINGS for column in setting.columns.split()}
_BY_FLAG = {flag: setting for setting in _SETTINGS for flag in setting.flags.split()}
_BY_PARAM = {setting.param: setting for setting in _SETTINGS}
# Old versions have a switch for each of these in place of `backends`.
_OLD_BACKENDS = ("cuda", "opencl", "vulkan", "kompute", "metal", "sycl", "rpc", "gpu_blas", "blas")
_MODEL = ("model_filename", "model_type", "model", "model_size", "size")
_NO_SETTINGS = ("model_n_params", "params", "phone", "date", "commit", "build_commit", "build_number")
_RESULTS = (
    "test_time",
    "t/s",
    *(f"{figure}_{unit}" for figure in ("avg", "stddev", "samples") for unit in ("ns", "ts")),
)
_SWITCHES = {"true": "1", "on": "1", "false": "0", "off": "0"}


def setting_columns(columns: tuple[str, ...]) -> list[str]:
    """The columns that hold settings.

    llama-bench prints its settings between the model and the test, so an unknown column there counts as one.
    """
    first = next((at for at, name in enumerate(columns) if name in _MODEL), len(columns))
    last = next((at for at, name in enumerate(columns) if name in ("n_prompt", "test")), 0)
    known = {*_BY_COLUMN, *_OLD_BACKENDS, *_MODEL}
    # Position means nothing if a tool has sorted the keys.
    is_in_place = last >= len(columns) or columns[last + 1 : last + 2] in (("n_gen",), ("t/s",))
    unknown = set(columns[first:last] if is_in_place else ()) - {*_NO_SETTINGS, ""}
    return [name for name in columns if name in known or name in unknown]


def other_columns(columns: tuple[str, ...], used: Container[str]) -> list[str]:
    """The columns that llama-bench is not known to print."""
    return [name for name in columns if name and name not in used and name not in (*_NO_SETTINGS, *_RESULTS)]


def _plain(value: object) -> str:
    text = str(value).strip()
    if re.fullmatch(r"[1-9]\d{0,2}(?:[,.\s]\d{3})+", text):  # a spreadsheet's thousands separators
        return re.sub(r"\D", "", text)
    return _SWITCHES.get(text.lower()) or re.sub(r"^(-?\d+)[.,]0+$", r"\1", text)


def _params(given: Iterator[tuple[_Setting, object]]) -> Params:
    found: Params = {}
    for setting, value in given:
        if value is not None and (text := _plain(value)) and text not in setting.defaults.split():
            is_switch = setting.param in ("flash_attention", "mmap") and text in ("0", "1")
            found[setting.param] = text == "1" if is_switch else whole_or_text(text)
    return found


def _size(size: str) -> str:
    """Formats a size in bytes as llama-bench's Markdown table does."""
    if not isinstance(count := whole_or_text(size), int):
        return size
    return f"{count / 2**20:.2f} MiB" if count < 2**30 else f"{count / 2**30:.2f} GiB"


def params_of_row(row: Mapping[str, object]) -> Params:
    others = (name for name in row if name not in (*_MODEL, *_OLD_BACKENDS))
    params = _params((_BY_COLUMN.get(name) or _Setting(name, name, "", "0 none auto"), row[name]) for name in others)
    file, kind, title, size, rounded = (_plain(row.get(name) or "") for name in _MODEL)
    if any(name in row for name in _OLD_BACKENDS):
        params["backend"] = ",".join(name for name in _OLD_BACKENDS if _plain(row.get(name)) == "1") or "CPU"
    if model := PureWindowsPath(file).name.removesuffix(".gguf") or kind or title:
        params["model"] = model
    if size or rounded:  # the size tells apart the many models that are called ggml-model-q4_0.gguf
        params["model_size"] = rounded or _size(size)
    return params


def params_of_options(options: Params) -> Params:
    """The params, except the model, that a row would have if it were measured with a suite's options."""
    given = {_BY_PARAM[name]: value for name, value in options.items() if name in _BY_PARAM}
    args = options.get("args")
    for flag, value in pairwise(map(str, args if isinstance(args, list) else [])):
        if flag in _BY_FLAG:
            given[_BY_FLAG[flag]] = value
    return _params(iter(given.items()))
