"""Shows a status as a check run, which only an App can make, and reads the presses of its re-run buttons."""

from typing import Any
from urllib.parse import urlencode

from orchestrator.forges.github.rest_api import GitHubApi, one_line
from orchestrator.forges.interface import Rerun, Status, User
from orchestrator.reports.markdown_escaping import literal
from orchestrator.store.tables import Json

# `neutral` and `skipped` satisfy a required check, so neither may stand for no verdict.
_CONCLUSIONS = {"success": "success", "failure": "failure", "error": "action_required"}
_BUTTON = {"identifier": "rerun", "label": "Test again", "description": "Test this commit on the phones again"}


def _fields(status: Status) -> Json:
    output = {"title": one_line(status.description), "summary": status.report or literal(status.description)}
    fields: Json = {"name": status.name, "output": output}
    if conclusion := _CONCLUSIONS.get(status.state):
        fields |= {"status": "completed", "conclusion": conclusion, "actions": [_BUTTON]}
    else:
        fields["status"] = "in_progress" if status.run else "queued"
    return fields | ({"details_url": status.link} if status.link else {})


def put_check_run(api: GitHubApi, repo: str, app: int, status: Status) -> None:
    """Updates the App's newest check run of that name on the commit, or else creates one.

    Asking each time finds a check run whose creation got no reply. A completed one cannot take another state, so then a
    new one takes its place.
    """
    query = urlencode({"check_name": status.name, "app_id": app, "filter": "all", "per_page": 100})
    own = [
        found
        for page in api.pages(f"{repo}/commits/{status.commit}/check-runs?{query}")
        for found in api.read(page, lambda runs: [(int(one["id"]), one["conclusion"]) for one in runs["check_runs"]])
    ]
    fields, newest = _fields(status), max(own, default=None)
    if newest and newest[1] in (None, fields.get("conclusion")):
        api.call("PATCH", f"{repo}/check-runs/{newest[0]}", fields)
    else:
        api.call("POST", f"{repo}/check-runs", fields | {"head_sha": status.commit})


def read_press(event: str, told: Any, delivery: str) -> Rerun | None:
    """Reads a `check_run` or `check_suite` event. GitHub's own buttons send `rerequested`."""
    is_ours = told["action"] == "requested_action" and told["requested_action"]["identifier"] == _BUTTON["identifier"]
    if not (is_ours or told["action"] == "rerequested"):
        return None
    name = told[event]["name"] if event == "check_run" else None
    return Rerun(id=delivery, commit=told[event]["head_sha"], name=name, user=User(told["sender"]["login"]))
