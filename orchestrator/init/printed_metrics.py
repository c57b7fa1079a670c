"""Guesses from a program's source which metric it prints."""

import re
from dataclasses import dataclass

from workers.protocol.expectations import Direction, Expect

# A label, then a value as printf, a C++ stream or a shell gives it, then perhaps a unit.
_PRINTED = re.compile(
    r"""\b(?P<label>[A-Za-z][\w/]{0,30})(?P<sign>\ ?[:=])\ {0,20}
    (?:%[\d.]{0,8}[lz]{0,2}(?P<kind>[fgedu])|"\ ?<<[^";]{1,200}"?|\$[{(]{0,2}[^ "]{1,40}|\d[\d.]{0,20})
    (?:\ ?(?P<unit>[A-Za-z/]{1,12})(?![\w/]|\ ?[:=]))?""",
    re.X,
)
_PRINTS = re.compile(r"\b(?:printf|fprintf|puts|cout|echo)\b")
_BRANCHES = re.compile(r"\b(?:if|else|case)\b|&&|\|\||>\s*[\w\"$/]")
_DIRECTIONS: dict[Direction, re.Pattern[str]] = {
    "higher": re.compile(
        r"\b([kmgt]?(fl)?ops|[ft]ps|[kmg]bps|throughput|bandwidth|speed|score|per s(ec)?)\b|\w/s(ec)?\b"
    ),
    "lower": re.compile(r"\b([mun]s|secs?|seconds|time|latency|elapsed|duration|cycles)\b"),
}
MAIN = re.compile(r"^[ \t]*(?:(?:int|auto|void)\s+)?main\s*\([^;{]{0,200}\{|^[ \t]*BENCHMARK_MAIN\(", re.M)
GOOGLE_BENCHMARK = re.compile(r"#\s*include\s*[<\"]benchmark/benchmark\.h")


@dataclass(frozen=True)
class PrintedMetric:
    """A metric that a program seems to print. `is_certain` means that it is printed whatever the arguments are."""

    name: str
    regex: str
    better: Direction
    is_certain: bool


def figure_in_program(source: str) -> PrintedMetric | None:
    main = MAIN.search(source)
    if not main:
        return None
    before, (first, *body) = source[: main.start()].split("\n"), source[main.start() :].lstrip("\n").split("\n")
    end = next((index for index, line in enumerate(body) if line.startswith("}")), len(body))
    indents = [len(line) - len(line.lstrip()) for line in body[:end] if line.strip() and line[0] in " \t"]
    plain = [first, *(line for line in body[:end] if len(line) - len(line.lstrip()) <= min(indents, default=0))]
    return _figure_in(plain, is_certain=True) or _figure_in([*before, *body], is_certain=False)


def figure_in_script(source: str) -> PrintedMetric | None:
    lines = source.split("\n")
    plain = [line for line in lines if not line[:1].isspace()]
    return _figure_in(plain, is_certain=True) or _figure_in(lines, is_certain=False)


def _figure_in(lines: list[str], *, is_certain: bool) -> PrintedMetric | None:
    printing = [line[:500] for line in lines if _PRINTS.search(line) and not line.lstrip().startswith(("#", "/", "*"))]
    for line in printing:
        for match in _PRINTED.finditer(re.sub(r"\\[nt]", " ", line)):
            words = f"{match['label']} {match['unit'] or ''}".lower().replace("_", " ")
            if better := next((way for way, pattern in _DIRECTIONS.items() if pattern.search(words)), None):
                exponent = "" if match["kind"] in ("f", "d", "u") else r"(?:e[-+]\d+)?"
                regex = rf"\b{match['label']}{match['sign']} *([\d.]+{exponent})"
                name = match["label"].lower().replace("/", "_per_")
                name += "_value" * (name in Expect.model_fields)
                return PrintedMetric(name, regex, better, is_certain and not _BRANCHES.search(line))
    return None
