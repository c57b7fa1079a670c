"""Pure functions that judge results: verdicts, change points, noise and sweeps."""

from orchestrator.analysis.change_points.change import Change
from orchestrator.analysis.change_points.find import find_changes

__all__ = ["Change", "find_changes"]
