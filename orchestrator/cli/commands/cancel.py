"""Cancel a run, and stop what it runs on phones."""

from orchestrator.cli.connection import connect, segment
from orchestrator.cli.options import RunName
from orchestrator.cli.output import tell
from orchestrator.config.settings import Settings
from orchestrator.results import RunSummary


def cancel(run: RunName) -> None:
    with connect(Settings.from_environment()) as client:
        ended = RunSummary.model_validate_json(client.call("POST", f"/runs/{segment(run)}/cancel"))
    tell(
        f"Run {ended.id} is cancelled." if ended.status == "cancelled" else f"Run {ended.id} had ended: {ended.status}."
    )
