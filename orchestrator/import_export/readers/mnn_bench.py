"""Reads the rows of the Markdown table that MNN's `llm_bench` prints. A row's mean is one sample."""

import re
from collections.abc import Collection, Iterator, Mapping

from orchestrator.import_export.readers.columns import OtherColumns, whole_or_text
from orchestrator.import_export.readers.dates import Dates
from orchestrator.import_export.readers.import_file import ImportFile
from orchestrator.import_export.readers.numbers import Numbers
from orchestrator.import_export.samples import BadInput, ImportedSample, ImportedSeries, quoted, to_json
from workers.logs.records import scaled
from workers.protocol import Params

_BREAK = re.compile(r"<br ?/?>", re.I)
_TEST = re.compile(r"(?=.)(?:(?:pp|prompt=)(\d{1,9}))?[+ ]*(?:(?:tg|decode=)(\d{1,9}))?")
_MEAN = re.compile(r"\s*([^\s±]+)(?:\s*±\s*\S+)?")
# Each setting's param, and its default. A table has most of these columns only if their flag was given.
_SETTINGS = {
    "model": ("model", ""),
    "modelsize": ("model_size", ""),
    "backend": ("backend", ""),
    "threads": ("threads", ""),
    "precision": ("precision", ""),
    "memory": ("memory", "Low"),
    "power": ("power", "Normal"),
    "dynamicoption": ("dynamic_option", "0"),
    "divisionratiosme2neon": ("division_ratio_sme2_neon", "41"),
    "smecorenum": ("sme_core_num", "2"),
    "quantkv": ("quant_kv", "0"),
    "quantattention": ("quant_attention", "0"),
    "attentionoption": ("attention_option", ""),
    "flashattention": ("flash_attention", "on"),
    "mmap": ("mmap", "false"),
    "usemmap": ("mmap", "false"),
}
_USED = (*_SETTINGS, "test", "llm_demo", "t/s", "speed", "loadingtime", "phone", "device", "date", "commit")


def is_header(names: Collection[str]) -> bool:
    """Whether the columns are llm_bench's. llama-bench's are much alike, but it has `size` and `params`."""
    is_table = ("test" in names or "llm_demo" in names) and ("t/s" in names or "speed" in names)
    is_marked = "modelsize" in names or "llm_demo" in names
    return is_table and (is_marked or ("precision" in names and "size" not in names and "params" not in names))


def is_test(cell: str) -> bool:
    return bool(_TEST.fullmatch(_BREAK.sub(" ", cell)))


class Rows:
    """Converts the llm_bench rows of one file to samples."""

    def __init__(self, source: ImportFile) -> None:
        self._notes, self._others = source.notes, OtherColumns(source)
        self._number = Numbers("figure", tuple, source.options.decimal, ".")
        self._date = Dates(source.options.date_order).read

    def read(self, line: int, row: Mapping[str, str]) -> Iterator[ImportedSample]:
        test = row.get("test", row.get("llm_demo", ""))
        if not (parts := _TEST.fullmatch(_BREAK.sub(" ", test))):
            raise BadInput(f"the test {quoted(test)} is not like pp512, tg128 or pp512+tg128")
        counts = {kind: int(count) for kind, count in zip(("pp", "tg"), parts.groups("0"), strict=True) if int(count)}
        figures = self._speeds(row.get("t/s", row.get("speed", "")), counts)
        if loading := _MEAN.match(row.get("loadingtime", "")):
            figures["load_ms"] = scaled(self._number(loading[1]), 1000)
        params, left_out = self._others.sort((name, cell) for name, cell in row.items() if name and name not in _USED)
        params |= _settings(row) | counts
        case, phone = "+".join(f"{kind}{count}" for kind, count in counts.items()), row.get("phone", row.get("device"))
        for metric, value in figures.items():
            series = ImportedSeries("mnn", case, metric, phone or "", to_json(params), left_out=to_json(left_out))
            yield ImportedSample(line, series, self._date(row.get("date", "")), row.get("commit", ""), value)

    def _speeds(self, cell: str, counts: Collection[str]) -> dict[str, float]:
        """The speeds in a cell, by metric. With `-pg` or `-kv true` it has two: prefill, then decode."""
        means = _MEAN.findall(_BREAK.sub(" ", cell))
        if len(means) not in (1, 2) or not counts:
            raise BadInput(f"the speed {quoted(cell)} is not like 45.58 ± 0.02" if counts else "the test has no tokens")
        if len(means) < len(counts):
            self._notes.left_out["because pp+tg is neither prefill nor decode"] += 1
            return {}
        named = (("pp", "prefill_tps", means[0]), ("tg", "decode_tps", means[-1]))
        speeds = {metric: self._number(mean) for kind, metric, mean in named if kind in counts}
        if (slowest := min(speeds.values())) <= 0:
            raise BadInput(f"the speed is {slowest:g}, so nothing was measured")
        return speeds


def _settings(row: Mapping[str, str]) -> Params:
    given = ((*_SETTINGS[name], cell) for name, cell in row.items() if name in _SETTINGS)
    return {param: whole_or_text(cell) for param, default, cell in given if cell not in ("", default)}
