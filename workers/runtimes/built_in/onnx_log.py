"""Reads the output of ONNX Runtime's tools."""

import re
from collections.abc import Iterator

from workers.runtimes import NUMBER, Driver, Finding, Hardware, LoggedMetric, LogReader, Offload, Operator, scaled

_N, _GAP = f"({NUMBER})", r"\s{0,200}+"
# genai's blocks have the same labels, so each pattern starts at its heading.
_RATES = rf":{_GAP}avg \(us\):{_GAP}(?:{NUMBER}){_GAP}avg \(tokens/s\):{_GAP}{_N}"
_FIGURES = [
    ("load_ms", re.compile(rf"Session creation time cost: ?{_N} s"), 1e3),
    ("latency_ms", re.compile(rf"Average (?:inference )?time cost(?: total)?: ?{_N} ms"), 1),
    ("peak_memory_mb", re.compile(rf"Peak working set size(?: \(bytes\): |: ?(?=\d{{1,20}} bytes)){_N}"), 2**-20),
    ("ttft_ms", re.compile(rf"Prompt processing \(time to first token\):{_GAP}avg \(us\):{_GAP}{_N}"), 1e-3),
    ("prefill_tps", re.compile(rf"Prompt processing \(time to first token\){_RATES}"), 1),
    ("decode_tps", re.compile(f"Token generation{_RATES}"), 1),
]
_COUNT = r"(\d{1,9})"
_SESSION = re.compile(r"\] Initializing session\.")
_SUPPORTED = re.compile(
    rf"umber of partitions supported by (\w{{1,20}})(?: EP)?: {_COUNT}"
    rf"(?:,?{_GAP}number of nodes in the graph: {_COUNT},?{_GAP}number of nodes supported by \w{{1,20}}: {_COUNT})?"
)
_PLACED = re.compile(
    rf"(?:placed on|Provider:) \[(\w{{1,40}})ExecutionProvider\](?:\. Number of nodes: {_COUNT}|(?=\.|: \[))"
)
_QNN_BACKEND = re.compile(rf"backend provider name: \w{{1,40}} backend id: {_COUNT}")
_QNN_READY = re.compile(r"QNN SetupBackend succeed")
QNN_REFUSED = re.compile(r"Failed to finalize QNN graph")
_QNN_VERSION = re.compile(r"SetupBackend\] Backend build version: (\S{1,40})")
_QNN_HARDWARE: dict[str, Hardware] = {"3": "cpu", "4": "gpu", "5": "npu", "6": "npu"}
_HARDWARE: dict[str, Hardware] = {
    **dict.fromkeys(("cpu", "xnnpack", "acl", "armnn", "dnnl"), "cpu"),
    **dict.fromkeys(("webgpu", "cuda", "dml", "tensorrt"), "gpu"),
}
# Each node of these is a fused partition, so their number is no share of the graph.
_FUSING = ("qnn", "nnapi", "coreml")
QNN_GAVE_UP = "QNN SetupBackend failed"
# The parts of a profile's event that are read. The phone prints only these, since a profile is ten times as large.
PROFILE_PARTS = '"(dur|op_name|provider)" ?: ?"?([A-Za-z0-9_]{1,100})|_kernel_time"'


class OnnxLog(LogReader):
    """Reads both tools' figures, each session's placement of nodes, and a profile's times."""

    def __init__(self) -> None:
        self._supported: dict[str, Offload] = {}
        self._placed: dict[str, int | None] = {}
        self._qnn_hardware: Hardware | None = None
        self._qnn_is_ready = False
        self._event: dict[str, str] = {}

    def feed(self, text: str) -> Iterator[Finding]:
        for name, pattern, scale in _FIGURES:
            yield from (LoggedMetric(name, scaled(float(value), scale)) for value in pattern.findall(text))
        if version := _QNN_VERSION.search(text):
            yield Driver("QNN", version[1])
        patterns: tuple[re.Pattern[str], ...] = (_SESSION, _SUPPORTED, _QNN_BACKEND, _QNN_READY, QNN_REFUSED)
        patterns += (_PLACED,) * ("ExecutionProvider]" in text)
        for line in sorted((line for one in patterns for line in one.finditer(text)), key=re.Match.start):
            provider = line[1].lower() if line.re.groups else ""
            # Placement is the last that a session logs.
            if line.re is _SESSION or (self._placed and (line.re is not _PLACED or provider in self._placed)):
                yield from self.finish()
            if line.re is _QNN_BACKEND:
                self._qnn_hardware = _QNN_HARDWARE.get(line[1])
            elif line.re is _QNN_READY:
                self._qnn_is_ready = True
            elif line.re is QNN_REFUSED:
                if entry := self._supported.get("qnn"):
                    self._supported["qnn"] = entry.model_copy(update={"extent": "none"})
            elif len(self._placed) + len(self._supported) > 100:
                continue
            elif line.re is _PLACED:
                self._placed[provider] = int(line[2]) if line[2] else None
            elif line.re is _SUPPORTED:  # a provider is asked again after the layout has changed, and the last counts
                partitions, total, taken = (int(count) if count else None for count in line.groups()[1:])
                self._supported[provider] = Offload(
                    backend=provider, unit="nodes", delegated=partitions and taken, total=total, partitions=partitions
                )
        if '_kernel_time"' in text:
            yield from self._operators(text)

    def finish(self) -> Iterator[Finding]:
        supported, placed, self._supported, self._placed = self._supported, self._placed, {}, {}
        if self._qnn_is_ready and placed and "qnn" not in placed:  # the plugin does not say that it took nothing
            supported.setdefault("qnn", Offload(backend="qnn", unit="nodes", delegated=0))
        self._qnn_is_ready = False
        for provider in [name for name in supported | placed if name != "cpu"] or placed:
            entry = supported.get(provider) or Offload(backend=provider, unit="nodes")
            known: dict[str, object] = {
                "hardware": self._qnn_hardware if provider == "qnn" else _HARDWARE.get(provider)
            }
            if placed and provider not in placed:
                known["extent"] = "none"
            elif provider not in supported and provider != "cpu":
                known["extent"] = "all" if len(placed) == 1 else "part"
                known["partitions"] = placed[provider] if provider in _FUSING else None
            yield entry.model_copy(update=known)

    def _operators(self, text: str) -> Iterator[Operator]:
        for key, value in re.findall(PROFILE_PARTS, text):
            event = self._event = ({} if key == "dur" else self._event) | {key: value}
            if len(event) == 4 and event["dur"].isdigit():
                backend = event["provider"].removesuffix("ExecutionProvider").lower()
                # A partition's name holds a hash, which would keep the two sides' rows apart.
                name = "partition" if backend in _FUSING else event["op_name"]
                yield Operator(name, backend, int(event["dur"]) / 1000)
                self._event = {}
