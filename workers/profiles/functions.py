"""Names the functions in profiles, so that the same one has the same number on both sides."""

import posixpath
import re
from contextlib import suppress
from typing import NamedTuple

from workers.common.text import printable, shorten

UNNAMED = "(unnamed code)"
_LONGEST_NAME = 300
# A compiler's copies and pieces of a function.
_CLONE = re.compile(r"(?:\.(?:isra|constprop|part|cold|lto_priv|llvm|specialized|localalias|__uniq|\d+)\b)+$")
_VERSION = re.compile(r"(?<=\.so)(\.\d+)+$|-\d+(\.\d+)+(?=\.so)")
_WAITING_LIBRARY = re.compile(r"lib(g|i)?omp\d*\.so")
_WAITING = re.compile(
    r"^_*(?:ggml_barrier|pthread_barrier_wait|pthread_spin_lock|sched_yield)\b|^(?:\w+ )?_*(?:kmp|gomp)_"
    r"|^ggml_graph_compute_(?:poll_for_work|check_for_work|secondary_thread|thread_ready)"
    r"|^wait_(?:for_new_command|worker_threads)|^ruy::Wait|::WaitForWork|::SpinPause"
)


class Function(NamedTuple):
    """A function's library, by its file name, and its symbol, which may be mangled."""

    library: str
    symbol: str


def library_of(path: str) -> str:
    """A file's name without its folder and version, which differ between the sides."""
    return shorten(printable(_VERSION.sub("", posixpath.basename(path))), _LONGEST_NAME)


def without_clone(symbol: str) -> str:
    return _CLONE.sub("", symbol) if "." in symbol else symbol


def identifier_of(name: str) -> str:
    """The bare name under which a source file defines a function: `run` for `void a::B<int>::run(float) const`.

    That of an operator is its class's.
    """
    plain = name.replace("(anonymous namespace)", "")
    while (shorter := re.sub(r"<[^<>]*>|\[abi:\w+\]", "", plain)) != plain:
        plain = shorter
    *scopes, last = re.split(r"::|\s", plain.partition("(")[0].partition("<")[0].strip())
    return scopes[-1] if scopes and re.match(r"operator\b", last) else last


class Functions:
    """Numbers functions in the order in which they are met."""

    def __init__(self) -> None:
        self._numbers: dict[tuple[str, str], int] = {}
        self._names: dict[int, str] = {}
        self.all: list[Function] = []

    def number(self, library: str, symbol: str) -> int:
        if (number := self._numbers.get((library, symbol))) is None:
            function = Function(library, without_clone(symbol))
            number = self._numbers[library, symbol] = self._numbers.setdefault(function, len(self.all))
            self.all += [function] * (number == len(self.all))
        return number

    def name(self, number: int) -> str:
        if number not in self._names:
            library, symbol = self.all[number]
            name = f"{UNNAMED} in {library}" if symbol == UNNAMED else _demangled(symbol)
            self._names[number] = shorten(printable(name).replace("\n", " "), _LONGEST_NAME)
        return self._names[number]

    def is_waiting(self, number: int) -> bool:
        """Whether threads spin in it until others are done."""
        return bool(_WAITING_LIBRARY.fullmatch(self.all[number].library) or _WAITING.search(self.name(number)))


def _demangled(symbol: str) -> str:
    if symbol.startswith("_Z") and len(symbol) <= 2 * _LONGEST_NAME:  # a long name can expand without bound
        import cxxfilt  # it searches for the host's C++ library

        with suppress(cxxfilt.Error, UnicodeError):
            return str(cxxfilt.demangle(symbol))
    return symbol
