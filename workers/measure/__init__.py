"""Measures cases on a phone and checks the results."""

from workers.measure.paired import compare
from workers.measure.trial import Comparison

__all__ = ["Comparison", "compare"]
