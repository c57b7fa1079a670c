"""Measures cases on a phone and checks the results."""

from workers.measure.stats.compare import compare
from workers.measure.stats.sequential_test import Comparison

__all__ = ["Comparison", "compare"]
