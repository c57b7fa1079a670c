"""The file format of `simpleperf report-sample --protobuf`: a header, and then records that each follow their size.

Records that are joined make one message with a list of each kind, which protobuf's C code reads at once.
"""

import struct
from collections.abc import Iterable
from functools import cache
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

HEADER = b"SIMPLEPERF\x01\x00"
_SIZE = struct.Struct("<I")
# Each field is its number, its type, and a star if it repeats. `Records` with one entry is a record. The types after
# it leave out parts, or leave them as bytes, so that equal samples need be read only once.
_SCHEMA = {
    "Frame": {"address": "1 uint64", "file": "2 uint32", "symbol": "3 int32"},
    "Sample": {"time": "1 uint64", "thread": "2 int32", "frames": "3 Frame *", "nanoseconds": "4 uint64"},
    "Totals": {"samples": "1 uint64", "lost": "2 uint64"},
    "File": {"id": "1 uint32", "path": "2 bytes", "symbols": "3 bytes *", "mangled": "4 bytes *"},
    "Records": {"samples": "1 Sample *", "totals": "2 Totals *", "files": "3 File *"},
    "NamedFrame": {"file": "2 uint32", "symbol": "3 int32"},
    "NamedStack": {"frames": "3 NamedFrame *", "nanoseconds": "4 uint64"},
    "NamedStacks": {"samples": "1 NamedStack *"},
    "Stack": {"frames": "3 bytes *", "nanoseconds": "4 uint64"},
    "Stacks": {"samples": "1 Stack *"},
    "Summary": {"totals": "2 Totals *", "files": "3 File *"},
    "Samples": {"samples": "1 bytes *"},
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


def join_records(data: bytes) -> bytes:
    """Returns a trace's records without its header and their sizes."""
    if not data.startswith(HEADER):
        raise BadTrace("it is not in a version of simpleperf's format that is known")
    joined, at, view, unpack = bytearray(), len(HEADER), memoryview(data), _SIZE.unpack_from
    try:
        while size := unpack(data, at)[0]:
            joined += view[at + 4 : (at := at + 4 + size)]
    except struct.error:
        raise BadTrace("it is cut short") from None
    if at + 4 != len(data):
        raise BadTrace("it is damaged")
    return bytes(joined)


def write_trace(records: Iterable[bytes]) -> bytes:
    return b"".join([HEADER, *(_SIZE.pack(len(record)) + record for record in records), _SIZE.pack(0)])
