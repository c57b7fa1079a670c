"""The file format of `simpleperf report-sample --protobuf`: a header, and then records that each follow their size."""

import re
import struct
from collections import Counter
from collections.abc import Iterable
from functools import cache
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

HEADER = b"SIMPLEPERF\x01\x00"
_SIZE = struct.Struct("<I")
# The start of a sample's record, with its time and thread.
_SAMPLE_START = re.compile(rb"\x0a[\x80-\xff]*+.(?:\x08[\x80-\xff]*+.\x10[\x80-\xff]*+.|)", re.S)
# Each field is its number, its type, and a star if it repeats. `Records` with one entry is a record, and records that
# are joined make one. `Stack` is a `Sample` whose frames stay bytes, so that equal ones need be read only once.
_SCHEMA = {
    "Frame": {"address": "1 uint64", "file": "2 uint32", "symbol": "3 int32"},
    "Sample": {"time": "1 uint64", "thread": "2 int32", "frames": "3 Frame *", "nanoseconds": "4 uint64"},
    "Totals": {"samples": "1 uint64", "lost": "2 uint64"},
    "File": {"id": "1 uint32", "path": "2 bytes", "symbols": "3 bytes *", "mangled": "4 bytes *"},
    "Records": {"samples": "1 Sample *", "totals": "2 Totals *", "files": "3 File *"},
    "Stack": {"frames": "3 bytes *", "nanoseconds": "4 uint64"},
}


class BadTrace(Exception):
    """A trace cannot be used. The message says why."""


@cache
def _pool() -> descriptor_pool.DescriptorPool:
    file, kinds = descriptor_pb2.FileDescriptorProto(name="simpleperf"), descriptor_pb2.FieldDescriptorProto
    for name, fields in _SCHEMA.items():
        message = file.message_type.add(name=name)
        for key, text in fields.items():
            number, kind, *repeats = text.split()
            field = message.field.add(name=key, number=int(number))
            field.label = kinds.LABEL_REPEATED if repeats else kinds.LABEL_OPTIONAL
            field.type = getattr(kinds, "TYPE_MESSAGE" if kind in _SCHEMA else f"TYPE_{kind.upper()}")
            if kind in _SCHEMA:
                field.type_name = f".{kind}"
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return pool


@cache
def message(name: str) -> Any:
    return message_factory.GetMessageClass(_pool().FindMessageTypeByName(name))


def split_trace(data: bytes) -> tuple[dict[bytes, int], Any]:
    """Returns how often each `Stack` was sampled, and the other `Records`."""
    if not data.startswith(HEADER):
        raise BadTrace("it is not in a version of simpleperf's format that is known")
    stacks, others, at, unpack, match = [], [], len(HEADER), _SIZE.unpack_from, _SAMPLE_START.match
    try:
        while size := unpack(data, at)[0]:
            start, at = at + 4, at + 4 + size
            if sample := match(data, start, at):
                stacks.append(data[sample.end() : at])
            else:
                others.append(data[start:at])
    except struct.error:
        raise BadTrace("it is cut short") from None
    if at + 4 != len(data):
        raise BadTrace("it is damaged")
    return Counter(stacks), message("Records").FromString(b"".join(others))


def write_trace(records: Iterable[bytes]) -> bytes:
    return b"".join([HEADER, *(_SIZE.pack(len(record)) + record for record in records), _SIZE.pack(0)])
