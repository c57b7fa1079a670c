"""Writes a shared library that has no code, only a name of its own and one library that it needs.

`dlsym` on it finds that library's symbols, so it serves as a second name for a file that must stay unchanged. It has
no instructions, so no compiler is needed for any architecture.
"""

import struct

# The alias ends with its name, which is appended where it is known, and then with this many zeros.
NAME_ROOM = 128
_LOAD, _DYNAMIC, _STACK, _READ_WRITE, _LARGEST_PAGE = 1, 2, 0x6474E551, 6, 1 << 16
_NEEDED, _HASH, _STRTAB, _SYMTAB, _STRSZ, _SYMENT, _SONAME = 1, 4, 5, 6, 10, 11, 14
_STRINGS_SECTION, _DYNAMIC_SECTION, _SHARED_OBJECT = 3, 6, 3


def alias_without_its_name(needed: str, like: bytes) -> bytes:
    """The start of an alias of the library called `needed`. `like` is the first 64 bytes of that little-endian file."""
    wide = like[4] == 2
    word = "Q" if wide else "I"
    header, segment = struct.Struct(f"<16sHHI3{word}I6H"), struct.Struct("<II6Q" if wide else "<8I")
    section, tag = struct.Struct(f"<II4{word}II2{word}"), struct.Struct(f"<2{word}")
    no_symbol, empty_hash = bytes(24 if wide else 16), struct.pack("<4I", 1, 1, 0, 0)
    strings = b"\0" + needed.encode() + b"\0"

    sections_at = header.size + 3 * segment.size
    tags_at, tags_size = sections_at + 3 * section.size, 8 * tag.size
    symbols_at = tags_at + tags_size
    hash_at = symbols_at + len(no_symbol)
    strings_at, strings_size = hash_at + len(empty_hash), len(strings) + NAME_ROOM

    def program_header(kind: int, at: int, size: int, alignment: int) -> bytes:
        place = at, at, at, size, size
        return segment.pack(kind, *((_READ_WRITE, *place) if wide else (*place, _READ_WRITE)), alignment)

    tags = {_NEEDED: 1, _SONAME: len(strings), _HASH: hash_at, _STRTAB: strings_at, _SYMTAB: symbols_at}
    tags |= {_STRSZ: strings_size, _SYMENT: len(no_symbol), 0: 0}
    identity, _, machine, version, _, _, _, flags, *_ = header.unpack_from(like)
    tables = header.size, segment.size, 3, section.size, 3, 2
    return b"".join(
        [
            header.pack(identity, _SHARED_OBJECT, machine, version, 0, header.size, sections_at, flags, *tables),
            program_header(_LOAD, 0, strings_at + strings_size, _LARGEST_PAGE),
            program_header(_DYNAMIC, tags_at, tags_size, tag.size // 2),
            program_header(_STACK, 0, 0, 0),  # or the stack would be made executable
            # Android's linker reads the tags and strings through sections too.
            bytes(section.size),
            section.pack(0, _DYNAMIC_SECTION, 3, tags_at, tags_at, tags_size, 2, 0, tag.size // 2, tag.size),
            section.pack(0, _STRINGS_SECTION, 2, strings_at, strings_at, strings_size, 0, 0, 1, 0),
            *(tag.pack(*pair) for pair in tags.items()),
            no_symbol,
            empty_hash,
            strings,
        ]
    )
