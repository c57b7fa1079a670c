"""The failure lines of shells, the linker, the C and C++ libraries, and Android itself."""

import re

from workers.logs.signatures import ANY, group


def _shell_says(words: str, *, unmistakable: bool = False) -> str:
    """A regex for a shell's report that a signal ended a program, such as "Killed".

    Progress dots end without a line break, so the words may follow them. `unmistakable` words may follow more kinds of
    text.
    """
    after_its_id = rf"(?<=\d {words}) {{2}}"
    starts = "|".join(f"(?<={start}{words})" for start in (r"\n", r"\.\.", r"\d ", "sh: "))
    before = rf"(?<![^\d:] {words})" if unmistakable else f"(?:{starts})"
    return rf"{words}(?:{after_its_id}|{before}(?= {{0,40}}(?:\n|\(core|\S*/)))"


KILLED = [re.compile(text) for text in (_shell_says("Killed"), r"zsh: killed", r"\[Process completed \(signal 9\)")]
LOW_MEMORY = re.compile(r"Kill(?:ing)? '[^\n']{1,200}' \(\d{1,9}\), |Out of memory: Kill")
SIGNATURES = [
    *group(
        "illegal_instruction",
        fatal=[
            r"signal 4 \((?:SIGILL|Illegal instruction)\)",
            _shell_says("Illegal instruction", unmistakable=True),
            r"illegal hardware instruction",
            r"by signal SIGILL",
        ],
    ),
    *group(
        "wrong_architecture",
        fatal=[
            r"Exec format error",
            r"not executable: \d\d-bit ELF",
            rf"CANNOT LINK EXECUTABLE{ANY}(?:-bit instead|e_machine|is for EM_)",
        ],
    ),
    *group(
        "missing_library",
        "A library on the phone is not the version that the program was linked with. Put the right one in the build.",
        fatal=[rf"CANNOT LINK EXECUTABLE{ANY}cannot locate symbol", r"symbol lookup error: "],
    ),
    *group(
        "missing_library",
        fatal=[r"CANNOT LINK EXECUTABLE", r"error while loading shared libraries: "],
        cause=[r"java\.lang\.UnsatisfiedLinkError"],
    ),
    *group(
        "out_of_memory",
        cause=[
            r"Kill '[^\n']{1,200}' \(\d{1,9}\), uid \d{1,9}, oom_score_adj 0 ",  # the app in the foreground
            r"std::bad_alloc",
            r"java\.lang\.OutOfMemoryError",
            r"Scudo ERROR: (?:out of memory|internal map failure \((?:NO MEMORY|error desc=Out of memory))",
            r"Scudo ERROR: internal map or unmap failure \(OOM\)",
        ],
    ),
    *group(
        "cannot_start",
        cause=[r": inaccessible or not found", r": can't execute: ", r"ERROR: [Uu]nknown command line flag '"],
    ),
    *group(
        "crash",
        fatal=[
            r"Check failed: ",
            r"Abort message: '",
            r"terminating (?:due to|with) uncaught exception",
            r"terminate called (?:after throwing|without an active|recursively)",
            r": fatal error\n",
            r"assert failed \(",
            r"signal \d{1,2} \(SIG\w{2,6}\), code",
            r"zsh: (?:segmentation fault|abort|bus error)",
            r"terminated by signal SIG(?:SEGV|ABRT|BUS)",
            r"FATAL EXCEPTION",
            r"shortMsg=Process crashed",
            r"Fatal signal \d{1,2} \(",
            r"uncaught target signal \d",
            _shell_says("Segmentation fault", unmistakable=True),
            *map(_shell_says, ("Memory fault", "Bus error", "Aborted", "Trap")),
            *map(_shell_says, ("Floating point exception", "Bad system call")),
        ],
    ),
    *group("test_failed", fatal=[r"FAILURES!!!", r"INSTRUMENTATION_FAILED"], hint=[r'"error_message": ']),
]
