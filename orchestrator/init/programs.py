"""Finds the programs of a Makefile, plain C and C++ files with a `main`, and shell scripts."""

import re
from collections.abc import Iterator

from orchestrator.init.folder import Folder, Place, is_vendored
from orchestrator.init.printed_metrics import GOOGLE_BENCHMARK, MAIN, figure_in_program, figure_in_script
from orchestrator.init.proposal import Proposal, Rank, name_for, rank_of, running, word, written_path

_C, _CXX, _HEADERS = (".c",), (".cc", ".cpp", ".cxx"), (".h", ".hh", ".hpp")
_MOST_READ = 2000
_MOST_BESIDE_A_SCRIPT = 50
_RULE = re.compile(r"^([^\s:=#][^:=#\n]*):(?![:=])([^=\n]*)\n((?:\t.*\n|\n)*)", re.M)
_ASSIGNMENT = re.compile(r"^(\w+)[ \t]*[:?]{0,2}=[ \t]*([^#\n]*)", re.M)
_NO_PROGRAM = re.compile(r"[%$*]|\.(o|a|so|dylib|d|h|c|cc|cpp|s)$|^[./]")


def _expand(text: str, values: dict[str, str]) -> str:
    for _ in range(4):
        text = re.sub(r"\$[({](\w+)[)}]", lambda name: values.get(name[1], name[0])[:300], text[:5000])
    return text


def _linked(makefile: str, stems: set[str]) -> Iterator[tuple[str, str]]:
    """Yields (goal, program) for each Makefile goal that links a program.

    `stems` are the programs that make's built-in rules could link.
    """
    text = makefile.replace("\\\n", " ") + "\n"
    values = {name: value.strip() for name, value in _ASSIGNMENT.findall(text)}
    rules = [[_expand(part, values) for part in rule] for rule in _RULE.findall(text)]
    with_recipes = {goal for goals, _, recipe in rules if recipe.strip() for goal in goals.split()}
    for goals, needs, recipe in rules:
        links = [line for line in recipe.split("\n") if not re.search(r"\s-(c|S|E|shared)\b", line)]
        outputs = [found[1].strip("\"'") for line in links if (found := re.search(r"\s-o\s*(\S+)", line))]
        for goal in goals.split():
            yield from ((goal, output.replace("$@", goal)) for output in outputs[-1:])
        yield from ((name, name) for name in f"{goals} {needs}".split() if name in stems - with_recipes)


def make_proposals(folder: Folder) -> Iterator[Proposal]:
    makefiles = [file for file in folder.sources("") if file.name in ("Makefile", "makefile", "GNUmakefile")]
    for makefile in makefiles[:20]:
        text, top = folder.text(makefile), makefile.parent
        if text.startswith("# CMAKE generated"):
            continue
        mains = {file: code for file, code in _code(folder, top).items() if MAIN.search(code)}
        goals = {made: goal for goal, made in _linked(text, {file.stem for file in mains if file.parent == top})}
        for made, goal in goals.items():
            if _NO_PROGRAM.search(made.removeprefix("./")) or re.search(r"[%$*]|^-", goal):
                continue
            own = [file for file in mains if file.stem == Place(made).name or len(mains) == 1][:1]
            code, where = "".join(mains[file] for file in own), folder.prefix / top
            command = f'make CC="$CC" CXX="$CXX" {word(goal)} && cp {word(made)} "$OUT"'
            build = {"run": f"cd {word(where)} && {command}" if where.parts else command}
            found, is_google = f"the program {made} in {makefile}", bool(GOOGLE_BENCHMARK.search(code))
            yield running(
                Place(made).name, found, build, [makefile, *own], figure_in_program(code), is_google=is_google
            )


def _code(folder: Folder, top: Place) -> dict[Place, str]:
    files = [file for file in folder.sources(*_C, *_CXX) if file.is_relative_to(top)]
    return {file: folder.text(file) for file in files[:_MOST_READ]}


def source_proposals(folder: Folder) -> Iterator[Proposal]:
    code = _code(folder, Place())
    mains = [file for file, text in code.items() if MAIN.search(text)]
    headers = [file for file in folder.files if file.suffix in _HEADERS and not folder.is_ignored(file)]
    parts = [file for file in code if file not in mains]
    for main in sorted(mains, key=lambda file: rank_of(file, None))[:20]:
        is_alone = sum(other.parent == main.parent for other in mains) == 1
        beside = [file for file in parts if file.parent == main.parent and is_alone]
        sources, includes = _needed(folder, [main, *beside], headers, parts)
        program, is_google = name_for(main.stem), bool(GOOGLE_BENCHMARK.search(code[main]))
        build = {"run": _compile(folder.prefix, sources, includes, program) + " -lbenchmark" * is_google}
        yield running(program, f"a main in {main}", build, sources, figure_in_program(code[main]), is_google=is_google)


def _needed(
    folder: Folder, sources: list[Place], headers: list[Place], parts: list[Place]
) -> tuple[list[Place], list[Place]]:
    """The files to compile and the include folders, found by following each `#include` to a source of that name."""
    reached, includes = list(sources), list[Place]()
    for file in reached:
        for name in re.findall(r'#\s*include\s*"([^"\n]+)"', folder.text(file)) if len(reached) < 200 else ():
            tail = Place(name).parts if ".." not in name else (Place(name).name,)
            fitting = [header for header in headers if header.parts[-len(tail) :] == tail]
            for header in sorted(fitting, key=lambda one: (one != file.parent / name, is_vendored(one)))[:1]:
                if header != file.parent / name and ".." not in name:
                    includes.append(header.parents[len(tail) - 1])
                namesakes = sorted(
                    (one for one in parts if one.stem == header.stem), key=lambda one: one.parent != header.parent
                )
                reached += [one for one in (header, *namesakes[:1]) if one not in reached]
    return [file for file in reached if file.suffix not in _HEADERS], list(dict.fromkeys(includes))


def _compile(prefix: Place, sources: list[Place], includes: list[Place], program: str) -> str:
    c, cxx = ([word(prefix / file) for file in sources if file.suffix in suffixes] for suffixes in (_C, _CXX))
    files = [*cxx, "-x", "c", *c] if c and cxx else c + cxx
    searched = [f"-I {word(prefix / place)}" for place in includes]
    return " ".join(["$CXX" if cxx else "$CC", "-O2", *searched, *files, f'-o "$OUT/{program}" -lm -pthread'])


def script_proposals(folder: Folder) -> Iterator[Proposal]:
    """Proposes the shell scripts that look like benchmarks and call no host tool. Others might deploy or delete."""
    for script in folder.sources(".sh")[:_MOST_READ]:
        text = folder.text(script)
        figure = figure_in_script(text)
        if rank_of(script, figure) != Rank.BENCHMARK or re.search(
            r"\b(adb|make|cmake|python3?|git|docker|sudo)\s", text
        ):
            continue
        rank = Rank.BENCHMARK if figure else Rank.PROGRAM
        # The top of a repository holds much that is not the script's, such as hidden folders.
        is_top = folder.is_repository and not script.parent.parts
        if is_top and len(folder.files) <= _MOST_BESIDE_A_SCRIPT:
            build, sources = {"run": f'cp -R {word(folder.prefix)}/* "$OUT"'}, [script]
        elif len(folder.under(script.parent)) > _MOST_BESIDE_A_SCRIPT:
            build, sources = {"run": f'cp {word(folder.prefix / script)} "$OUT"'}, [script]
        else:
            build, sources = {"dir": written_path(script.parent)}, []
        options = {"run": f"sh {word(script.name)}"}
        yield Proposal(
            name_for(script.stem), f"the script {script}", rank, build, "command", options, sources, figure=figure
        )
