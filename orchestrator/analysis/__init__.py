"""Pure judgement of stored results."""

from orchestrator.analysis.change_points.change import Change
from orchestrator.analysis.change_points.find import find_changes

__all__ = ["Change", "find_changes"]
