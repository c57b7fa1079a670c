"""Android's binary XML, as in an APK's AndroidManifest.xml."""

import struct
from collections.abc import Iterator

from workers.artifacts.window import Malformed, as_text

Attributes = dict[str, str | int | None]

_XML, _STRINGS, _RESOURCE_IDS, _START = 0x3, 0x1, 0x180, 0x102
_STRING_VALUE, _FIRST_INTEGER_VALUE, _UTF8 = 0x03, 0x10, 0x100
# Android goes by these ids, and shrinkers may blank the names.
_NAMES = {
    0x01010003: "name",
    0x0101000F: "debuggable",
    0x01010021: "targetPackage",
    0x0101020C: "minSdkVersion",
    0x0101021B: "versionCode",
    0x0101021C: "versionName",
    0x010104EA: "extractNativeLibs",
}
_MOST_ATTRIBUTES = 100_000


def elements(data: bytes) -> list[tuple[str, Attributes]]:
    """Each element with its attributes, in order. A value that refers to a resource is None."""
    try:
        if struct.unpack_from("<H", data)[0] != _XML:
            raise Malformed("has a manifest that is not in Android's binary XML")
        return list(_walk(data))
    except (struct.error, IndexError) as error:
        raise Malformed("has a damaged manifest") from error


def _walk(data: bytes) -> Iterator[tuple[str, Attributes]]:
    at, strings, ids, attributes_left = 8, b"", b"", _MOST_ATTRIBUTES
    while at < len(data):
        kind, header, size = struct.unpack_from("<HHI", data, at)
        if size < 8 or at + size > len(data):
            raise IndexError
        chunk, at = data[at : at + size], at + size
        if kind == _STRINGS:
            strings = chunk
        elif kind == _RESOURCE_IDS:
            ids = chunk[header:]
        elif kind == _START:
            _, tag, first, stride, count = struct.unpack_from("<IIHHH", chunk, header)
            if (attributes_left := attributes_left - count) < 0:
                raise IndexError
            places = (header + first + index * stride for index in range(count))
            yield _string(strings, tag), dict(_attribute(chunk, place, strings, ids) for place in places)


def _attribute(chunk: bytes, at: int, strings: bytes, ids: bytes) -> tuple[str, str | int | None]:
    _, name, _, _, _, kind, value = struct.unpack_from("<IIIHBBI", chunk, at)
    key = _NAMES.get(int.from_bytes(ids[4 * name : 4 * name + 4], "little")) or _string(strings, name)
    if kind == _STRING_VALUE:
        return key, _string(strings, value)
    return key, value if kind >= _FIRST_INTEGER_VALUE else None


def _string(pool: bytes, index: int) -> str:
    _, header, _, count, _, flags, start = struct.unpack_from("<HHIIIII", pool)
    if index >= count:
        raise IndexError
    at = start + struct.unpack_from("<I", pool, header + 4 * index)[0]
    if not flags & _UTF8:
        length = min(struct.unpack_from("<H", pool, at)[0], 500)
        return as_text(pool[at + 2 : at + 2 + 2 * length].decode("utf-16-le", "replace").encode())
    for _ in range(2):  # its length in characters, then in bytes; each takes one byte or two
        at += 2 if pool[at] & 0x80 else 1
    return as_text(pool[at : at + 500].partition(b"\0")[0])
