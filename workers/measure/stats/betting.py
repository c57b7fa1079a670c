"""Rules out sizes of change by betting on the coin that chose each launch's side.

Suppose that the head's loss is exactly `shift`. Then a launch's value with that shift taken out says nothing about the
coin, so a bet on the coin that is based on that value is fair, whatever the noise. The chance that fair bets ever
multiply a stake by 1 / alpha is at most alpha (Ville's inequality). There is one stake for each shift on a grid.
"""

import math

import numpy as np

from workers.measure.stats.noise_model import NoiseModel

_STEP, _LARGEST_SHIFT = 0.07, 15.0
# This share of each stake is held back, so that no single launch can ruin it.
_HELD_BACK = 0.01


class Bets:
    """The stakes against each shift. The grid has 0 and `bound` on it, and is finest between them.

    A stake stops growing once it has reached 1 / `alpha`, except the one against no change. Bets against a shift use
    the model's guesses that are at least `margin` away from it.
    """

    def __init__(self, bound: float, margin: float, alpha: float) -> None:
        at_bound = 22
        scale = bound / math.sinh(at_bound * _STEP)
        self._zero = math.ceil(math.asinh(_LARGEST_SHIFT / scale) / _STEP)
        self._shifts = scale * np.sinh(_STEP * np.arange(-self._zero, self._zero + 1))
        self._shifts[self._zero + at_bound] = bound
        self._margin, self._enough = margin, -math.log(alpha)
        self._wealth, self._peak = np.zeros((2, self._shifts.size))  # as logarithms

    def settle(self, model: NoiseModel, value: float, tossed: int, other: int) -> None:
        """Pays out one fair toss. It chose the coefficient `tossed` over `other`, and `model` has not seen `value`."""
        is_open = self._peak < self._enough
        is_open[self._zero] = True
        shifts = self._shifts[is_open]
        # No change is the likeliest guess at first, and must not crowd out those that the bet against it needs.
        guesses = np.union1d(model.likeliest(), model.likeliest(self._margin))
        rivals = np.abs(model.effects(guesses) - shifts[:, None]) >= self._margin
        as_seen = rivals @ model.forecast(tossed, guesses).densities(np.array([value]))[0]
        had_it_fallen_otherwise = model.forecast(other, guesses).densities(value + shifts * (other - tossed))
        otherwise = (rivals * had_it_fallen_otherwise).sum(1)
        on_the_winner = (as_seen + 1e-300) / (as_seen + otherwise + 2e-300)
        self._wealth[is_open] += np.log(_HELD_BACK + (1 - _HELD_BACK) * 2 * on_the_winner)
        np.maximum(self._peak, self._wealth, out=self._peak)

    def limits(self, alpha: float, centre: float) -> tuple[float, float]:
        """The range that holds `centre` and every shift that was not ruled out at `alpha`. Its ends were ruled out."""
        standing = np.flatnonzero(self._peak < -math.log(alpha))
        if not standing.size:
            return centre, centre
        first, last = standing[0] - 1, standing[-1] + 1
        low = self._shifts[first] if first >= 0 else -math.inf
        high = self._shifts[last] if last < self._shifts.size else math.inf
        return min(float(low), centre), max(float(high), centre)

    def lacking(self, shift: float, alpha: float) -> float:
        """The logarithm of the factor by which the stake against `shift` must still grow to rule it out."""
        at = min(int(np.searchsorted(self._shifts, shift)), self._shifts.size - 1)
        needed = -math.log(alpha)
        return 0 if self._peak[at] >= needed else float(needed - self._wealth[at])
