"""The text of `db usage` and `db prune`."""

from rich.console import Console

from orchestrator.api_models.farm import Pruned, StoredKind, Usage
from orchestrator.reports.terminal_tables import plain, table
from workers.common.text import byte_size, plural

_KINDS: dict[StoredKind, str] = {
    "database": "database",
    "models": "models and inputs",
    "builds": "builds",
    "logs": "logs",
    "outputs": "outputs and profiles",
    "unused": "files that no run uses",
    "unknown": "files older than the database",
    "reports": "reports",
    "virtual": "virtual phones",
    "caches": "caches",
}


def print_usage(console: Console, usage: Usage, prune_command: str) -> None:
    rows = [(_KINDS[kind], byte_size(size)) for kind, size in usage.parts.items()]
    console.print(
        table(("what", "size"), [*rows, (plain("total", "bold"), plain(byte_size(usage.bytes), "bold"))], ["size"])
    )
    if projects := [one for one in usage.projects if one.bytes]:
        sizes = [(one.name, byte_size(one.bytes), byte_size(one.pinned_bytes)) for one in projects]
        console.print("", table(("project", "files", "pinned"), sizes, ["files", "pinned"]))
    lines = [""]
    if sum(one.bytes > 0 for one in usage.projects) > 1:
        lines.append("A file that several projects use counts for each.")
    if usage.parts.get("virtual"):
        lines.append("With `--keep 1s`, pruning also removes the copies on virtual phones that are not running.")
    if usage.pinned_bytes:
        lines.append(
            f"{byte_size(usage.pinned_bytes)} is pinned by baselines, accepted output, alerts or running runs."
        )
    if usage.max_bytes:
        lines.append(
            f"The size cap is {byte_size(usage.max_bytes)}{', and is exceeded' * (usage.bytes > usage.max_bytes)}."
        )
    else:
        lines.append("There is no size cap. PHONERACK_MAX_GB sets one, which frees newer files too.")
    lines.append(
        f"`{prune_command}` would free {byte_size(usage.prunable_bytes) if usage.prunable_bytes else 'nothing'}."
    )
    for line in lines:
        console.print(plain(line))


def describe_pruned(pruned: Pruned, verb: str) -> str:
    copies = " and other copies" if pruned.parts.keys() & {"virtual", "caches"} else ""
    parts = "".join(f"\n  {byte_size(size):>8}  {_KINDS[kind]}" for kind, size in pruned.parts.items())
    return f"{verb} {plural(pruned.blobs, 'file')}{copies}, {byte_size(pruned.bytes)}{':' if parts else '.'}{parts}"
