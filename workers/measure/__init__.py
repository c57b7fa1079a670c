"""Measures cases on a phone and checks the results."""

from workers.measure.stats.compare import compare
from workers.measure.stats.rules import Comparison

__all__ = ["Comparison", "compare"]
