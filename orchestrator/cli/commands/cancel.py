"""Cancel a run, and stop its processes on the phones."""

from orchestrator.api_models.runs import RunSummary
from orchestrator.cli.support.connection import connect, segment
from orchestrator.cli.support.options import RunName
from orchestrator.cli.support.output import tell


def cancel(run: RunName) -> None:
    with connect() as client:
        ended = RunSummary.model_validate_json(client.call("POST", f"/runs/{segment(run)}/cancel"))
    tell(
        f"Run {ended.id} is cancelled." if ended.status == "cancelled" else f"Run {ended.id} had ended: {ended.status}."
    )
