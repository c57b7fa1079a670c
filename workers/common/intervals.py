"""Confidence intervals for rates."""

import math


def wilson(count: float, total: int, z: float) -> tuple[float, float]:
    """The Wilson score interval for the rate `count / total`, at `z` standard errors."""
    centre = (count + z**2 / 2) / (total + z**2)
    half = z * math.sqrt(count * (total - count) / total + z**2 / 4) / (total + z**2)
    return centre - half, centre + half
