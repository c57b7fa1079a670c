"""A run without its phones' serial numbers, as every report but the JSON shows it."""

from collections.abc import Callable
from typing import Any

from pydantic import BaseModel

from orchestrator.api_models.runs import ComparisonView, MetricView, RunView
from workers.device.serials import serial_hider
from workers.protocol import LaunchRecord, PhoneFacts

# Of these, which are most of a run, only the fields named hold text that a report shows.
_ONLY: dict[type, tuple[str, ...]] = {
    LaunchRecord: ("command",),
    ComparisonView: ("against",),
    MetricView: (),
    PhoneFacts: ("model", "os_build"),
}


def without_serials(run: RunView) -> RunView:
    """Messages, parameters and output name a phone by its alias instead. Each `device` keeps its `id` and `serial`."""
    hide = serial_hider({(job.phone, (job.device.id, job.device.serial)) for job in run.jobs})
    hidden: RunView = _rewritten(run, hide)
    return hidden


def _rewritten(node: Any, hide: Callable[[str], str]) -> Any:
    """What does not change is not copied."""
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
