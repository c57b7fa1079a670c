"""Reads an ONNX model's protobuf, as far as the checks before a run need it."""

import posixpath
from collections.abc import Iterator

from workers.runtimes import Malformed, Window


def _fields(file: Window, what: str) -> Iterator[tuple[int, Window]]:
    """The number and the bytes of each string or message in a protobuf message."""
    at = 0

    def varint() -> int:
        nonlocal at
        value = 0
        for index, byte in enumerate(file.read(at, max(1, min(10, file.size - at)), what)):
            value |= (byte & 127) << 7 * index
            if byte < 128:
                at += index + 1
                return value
        raise Malformed("is cut short, or is not an ONNX model")

    while at < file.size:
        number, kind = divmod(varint(), 8)
        if not number or kind not in (0, 1, 2, 5):
            raise Malformed("is not an ONNX model")
        value = varint() if kind in (0, 2) else 0
        start, at = at, at + {0: 0, 1: 8, 2: value, 5: 4}[kind]
        if kind == 2:
            yield number, file.part(start, at, what)


def read_graph(file: Window) -> Window | None:
    """A model's graph, or None if it is in the ORT format."""
    if file.read(4, 4) == b"ORTM":
        return None
    if graph := dict(pair for pair in _fields(file, "its graph") if pair[0] == 7).get(7):
        return graph
    raise Malformed("is not an ONNX model")


def external_data_sizes(file: Window) -> dict[str, int]:
    """The files that hold a model's weights, and the size that each must have."""
    sizes: dict[str, int] = {}
    graph = read_graph(file)
    for tensor in (part for number, part in (_fields(graph, "its graph") if graph else ()) if number == 5):
        pairs = (dict(_fields(part, "a tensor")) for number, part in _fields(tensor, "a tensor") if number == 13)
        texts = {_text(pair[1]): _text(pair[2]) for pair in pairs if pair.keys() >= {1, 2}}
        if name := texts.get("location"):
            end = sum(int(texts[key]) for key in ("offset", "length") if texts.get(key, "").isdecimal())
            sizes[posixpath.normpath(name)] = max(end, sizes.get(posixpath.normpath(name), 0))
    return sizes


def _text(file: Window) -> str:
    return file.read(0, min(file.size, 300)).decode(errors="replace")
