"""Measures cases on a phone and checks the results."""

from workers.measure.paired import Comparison, compare

__all__ = ["Comparison", "compare"]
