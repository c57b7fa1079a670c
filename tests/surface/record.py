"""A record of public names, and what one record breaks of another.

A name is a path, such as `commands > run > --base`. Each line of a record's file gives the names under one path.
"""

import re
from collections import defaultdict

# Under a name that callers must give.
REQUIRED = "(required)"


def with_parents(paths):
    return {path[:length] for path in paths for length in range(1, len(path) + 1)}


def as_text(paths):
    children = defaultdict(list)
    for path in sorted(paths):
        if len(path) > 1 and path[-1] != REQUIRED:
            children[path[:-1]].append(path[-1] + "!" * ((*path, REQUIRED) in paths))
    return "".join(f"{' > '.join(parent)}: {', '.join(names)}\n" for parent, names in sorted(children.items()))


def from_text(text):
    paths = set()
    for line in text.splitlines():
        parent, names = line.split(": ")
        for name in names.split(", "):
            paths.add((*parent.split(" > "), name.removesuffix("!"), *[REQUIRED] * name.endswith("!")))
    return with_parents(paths)


def breaks(then, now):
    """Names that have gone, or that old callers do not give and now must. What lay under a lost name goes with it."""
    gone = {path for path in then - now if path[-1] != REQUIRED and (len(path) == 1 or path[:-1] in now)}
    return sorted(gone | {path for path in now - then if path[-1] == REQUIRED and path[:-2] in then})


def upgrade_steps(changelog, release):
    """The bullets under each `### Upgrading` that is later than the release."""
    later = re.split(rf"(?m)^## {re.escape(release)}(?!\S)", changelog)[0]
    sections = re.findall(r"(?ms)^### Upgrading\n(.*?)(?=^#{1,3} |\Z)", later)
    return [step for section in sections for step in re.split(r"(?m)^[-*] ", section)[1:]]


def _is_named(path, step):
    """A span names what it ends with, so `run --base` does not excuse the loss of `run`. A flag needs its command."""
    spans = [" ".join(span.split()) for span in re.findall(r"`([^`]+)`", step)]
    *_, parent, name = ("", *(part for part in path if not part.startswith("(")))
    ending = rf"(?<![\w-]){re.escape(name)}(?:\(.*\)|[:=].*| [A-Z]+)?$"
    of_a_command = path[0] == "commands" and name.startswith("-") and parent != "commands"
    return any(re.search(ending, span) for span in spans) and (
        not of_a_command or any(parent in span.split() for span in spans)
    )


def unexplained(then, now, steps):
    return [" > ".join(path) for path in breaks(then, now) if not any(_is_named(path, step) for step in steps)]
