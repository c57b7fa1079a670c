"""Hides phones' serial numbers in a run. Every report format except JSON does this."""

from collections.abc import Callable
from typing import Any

from pydantic import BaseModel

from orchestrator.api_models.runs import ComparisonView, MetricView, RunView
from workers.device.serials import serial_hider
from workers.protocol import LaunchRecord, PhoneFacts

# These models make up most of a run, so only the fields whose text a report shows are rewritten.
_ONLY: dict[type, tuple[str, ...]] = {
    LaunchRecord: ("command",),
    ComparisonView: ("against",),
    MetricView: (),
    PhoneFacts: ("model", "os_build"),
}


def without_serials(run: RunView) -> RunView:
    """Returns the run with aliases in place of serial numbers in messages, parameters and output.

    Each `device` keeps its `id` and `serial`.
    """
    hide = serial_hider({(job.phone, (job.device.id, job.device.serial)) for job in run.jobs})
    hidden: RunView = _rewritten(run, hide)
    return hidden


def _rewritten(node: Any, hide: Callable[[str], str]) -> Any:
    """Applies `hide` to the strings in `node`, recursively. A model that does not change is not copied."""
    if isinstance(node, str):
        return hide(node)
    if not node:
        return node
    if isinstance(node, list):
        return [_rewritten(item, hide) for item in node]
    if isinstance(node, dict):
        return {hide(key): _rewritten(value, hide) for key, value in node.items()}
    if not isinstance(node, BaseModel):
        return node
    fields = vars(node)
    changes = {name: _rewritten(fields[name], hide) for name in _ONLY.get(type(node), fields)}
    return (
        node
        if all(new is fields[name] or new == fields[name] for name, new in changes.items())
        else node.model_copy(update=changes)
    )
