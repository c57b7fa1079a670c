"""Renames, merges or deletes a project or suite, for the `project` and `suite` commands."""

import json
from typing import Literal

import httpx

from orchestrator.api_models.housekeeping import Affected
from orchestrator.cli.support.confirmation import confirm
from orchestrator.cli.support.output import print_json, write
from workers.client.http import Client
from workers.common.errors import UsageError
from workers.common.text import printable

_TIMEOUT = httpx.Timeout(3600, connect=10)
_DONE = {"rename": "Renamed {} to '{}'", "merge": "Merged {} into '{}'", "delete": "Deleted {}"}


def _described(opening: str, affected: Affected, with_notes: bool = True) -> str:
    counts = affected.model_dump(exclude={"notes", "only_name"})
    nouns = {name: "accepted output" if name == "accepted" else name.removesuffix("s") for name in counts}
    parts = [f"{count:,} {nouns[name]}{'s' * (count != 1)}" for name, count in counts.items() if count]
    first = f"{opening}, with {', '.join(parts)}." if parts else f"{opening}."
    return "\n".join([first, *(affected.notes if with_notes else [])])


def change_history(
    client: Client,
    action: Literal["rename", "merge", "delete"],
    project: str,
    suite: str | None,
    to: str | None,
    yes: bool,
    as_json: bool,
) -> None:
    """Shows what a merge or deletion would do, and asks first. A rename can be undone, so it does not ask."""
    if "" in (project, suite, to):
        raise UsageError("a name cannot be empty")
    names = {"project": project, "suite": suite} | ({"to": to} if to else {})
    subject = f"suite '{suite}' of {project}" if suite else f"project '{project}'"

    def send(dry_run: bool) -> Affected:
        body = json.dumps(names | {"dry_run": dry_run}).encode()
        return Affected.model_validate_json(
            client.call("POST", f"/history/{action}", body, patience_s=0, timeout=_TIMEOUT)
        )

    if asks := action != "rename":
        planned = send(dry_run=True)
        subject = f"only the former name {subject.partition(' ')[2]}" if planned.only_name else subject
        opening = f"This merges {subject} into '{to}'" if to else f"This deletes {subject}"
        confirm(_described(opening, planned), f"It cannot be undone. {action.capitalize()} it?", yes)
    affected = send(dry_run=False)
    if as_json:
        print_json(affected)
    else:
        write(printable(_described(_DONE[action].format(subject, to), affected, with_notes=not asks)) + "\n")
