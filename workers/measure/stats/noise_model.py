"""Predicts the next launch of each side from the launches so far.

The model only chooses the test's bets and gives its estimate. Where it is wrong, a comparison takes more launches, but
errs no more often. Values are losses: logarithms, signed so that more is worse.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

# A launch is of one of these kinds: usual; slow by itself; the first on a new step of the throttle; wild; or spared by
# a slowdown that strikes only some launches. Each kind of phone gives them other chances.
_STEP_VARIANCE = np.array([0, 0, 0.18**2, 0, 0])[:, None]
_STRUCK = np.array([1, 1, 1, 1, 0])[:, None]
# A step or a wild launch can have any size, as a first launch that fills a cache has.
_LEAST_EXPONENT = np.array([-200, -200, -8, -6, -200])[:, None]
_STEADY = 0.935, 0.03, 0.03, 0.005, 0
_RESTLESS = 0.7, 0.1, 0.19, 0.01, 0
_TWO_MODES = 0.6, 0.35, 0.04, 0.01, 0
_HEAVY_TAILS = 0.65, 0.27, 0.02, 0.06, 0
_INTERMITTENT = 0.38, 0.03, 0.03, 0.01, 0.55
_USUAL_DIP, _MODE_GAPS, _WILD = 0.15, (0.06, 0.11, 0.2, 0.4), 0.7

_SIZES = (0.006, 0.016, 0.03, 0.05, 0.075, 0.11, 0.16, 0.24, 0.38, 0.65, 1.3, 3.0, 7.0)
_SHIFTS = np.array([*(-size for size in reversed(_SIZES)), 0, *_SIZES])
_SPREADS = (0.001, 0.0035, 0.009, 0.02, 0.045, 0.1, 0.25)
_DRIFTS = (0.15, 1.0)  # how far the phone's level moves with each launch, in spreads
_WARM_UP_VARIANCE = 0.015**2
_LOSS_PER_C = 0.01
_LIKELIEST = 28


def _guesses() -> Iterator[tuple[float, ...]]:
    """Every combination of shift, spread, drift and kind of phone, with its prior weight."""
    for (shift, gap), spread, drift in itertools.product(
        zip(_SHIFTS, np.gradient(_SHIFTS), strict=True), _SPREADS, _DRIFTS
    ):
        weight = 22 if shift == 0 else (1 if shift > 0 else 0.6) * (0.2 if abs(shift) > 1 else 1)
        weight *= 0.3 if spread in (_SPREADS[0], *_SPREADS[-2:]) else 1
        phones: list[tuple[float, float, tuple[float, ...]]] = [
            (1.0, _USUAL_DIP, _STEADY),
            (1.0, _USUAL_DIP, _RESTLESS),
        ]
        if drift == _DRIFTS[0] and abs(shift) < 1:
            phones += [(0.1, dip, _TWO_MODES) for dip in _MODE_GAPS if dip > 4 * spread > 0.01]
            phones += [(0.2, 0, _HEAVY_TAILS)] * (spread > 0.005)
            phones += [(1.0, _USUAL_DIP, _INTERMITTENT)] * bool(shift > 0.1)
        for share, dip, chances in phones:
            yield weight * share, shift, gap / 2.5, spread, drift, dip, *chances


_GUESSES = np.array(list(_guesses())).T
(_PRIOR, _SHIFT, _SHIFT_SD, _SPREAD, _DRIFT, _DIP), _CHANCES = _GUESSES[:6], _GUESSES[6:]
_SHARE_STRUCK = 1 - _CHANCES[-1]
_WARM_UP_CHANCES = np.array([0.72, 0.1, 0.12, 0.06, 0])[:, None]
_OFFSET = np.outer([0, 1, 0, 0, 0], _DIP)
_DIP_SD = np.select([_DIP == _USUAL_DIP, _DIP == 0], [0.07, 4 * _SPREAD], 0.25 * _DIP)
_OWN_VARIANCE = _SPREAD**2 + np.outer([0, 1, 0, 0, 0], _DIP_SD**2) + np.array([0, 0, 0, _WILD**2, 0])[:, None]
# Neither the size of such a slowdown nor the share of launches that it strikes is exact.
_STRIKE_VARIANCE = (_SHARE_STRUCK < 1) * (0.3 * _SHIFT) ** 2
_DRIFT_VARIANCE = (_DRIFT * _SPREAD) ** 2
_LOG_NOISE = np.log(_SPREAD * np.sqrt(1 + 1.6 * _DRIFT**2))


@dataclass(frozen=True)
class Forecast:
    """A mixture of normal distributions for one launch. Columns are guesses, and rows are kinds of launch."""

    weight: Floats
    chance: Floats
    mean: Floats
    variance: Floats

    def densities(self, values: Floats) -> Floats:
        """The weighted density of each value under each guess."""
        # Single precision is several times as fast, as long as nothing in it comes near zero.
        mean, curve = self.mean.astype(np.float32), (-0.5 / self.variance).astype(np.float32)
        misses = values.astype(np.float32)[:, None, None] - mean
        heights = np.exp(np.maximum(misses * misses * curve, np.float32(-60)))
        scales = (self.chance / np.sqrt(self.variance)).astype(np.float32)
        return np.asarray(np.einsum("vkg,kg->vg", heights, scales) * self.weight)


class NoiseModel:
    """A bank of robust Kalman filters, one for each guess, that track the phone's level and the head's shift.

    A value is the level, plus `coefficient` times the shift, plus noise. Without a `level`, the first value gives it.
    """

    def __init__(self, level: float | None = None) -> None:
        self._weight = _PRIOR / _PRIOR.sum()
        self._shift, self._shift_variance = _SHIFT, _SHIFT_SD**2
        self.has_level = level is not None
        self._level, self._level_variance = np.full(_SHIFT.shape, level or 0.0), _DRIFT_VARIANCE
        self._covariance = np.zeros(_SHIFT.shape)

    def expect(self, noise: float) -> None:
        """Favours the guesses whose noise is near one that was seen elsewhere."""
        weight = self._weight * (0.03 + np.exp(-(((_LOG_NOISE - math.log(noise)) / 0.6) ** 2) / 2))
        self._weight = weight / weight.sum()

    def advance(self, launches: int, warmed_c: float = 0) -> None:
        """Lets the level drift over some launches, and with the phone's temperature."""
        self._level_variance = self._level_variance + launches * _DRIFT_VARIANCE + (_LOSS_PER_C * warmed_c) ** 2

    def likeliest(self, lowest: float = -math.inf) -> NDArray[np.intp]:
        """The indexes of the likeliest guesses, among those with a shift of at least this size."""
        weight = self._weight * (np.abs(self._shift) >= lowest)
        return np.argpartition(weight, -_LIKELIEST)[-_LIKELIEST:]

    def effects(self, guesses: NDArray[np.intp] | slice = slice(None)) -> Floats:
        """The head's mean loss under each guess."""
        return np.asarray(self._shift[guesses] * _SHARE_STRUCK[guesses])

    def forecast(self, coefficient: int | Floats, guesses: NDArray[np.intp] | slice = slice(None)) -> Forecast:
        dose = coefficient * _STRUCK
        unknown = self._level_variance[guesses] + dose * (
            2 * self._covariance[guesses] + dose * self._shift_variance[guesses]
        )
        return Forecast(
            self._weight[guesses],
            _CHANCES[:, guesses],
            self._level[guesses] + dose * self._shift[guesses] + _OFFSET[:, guesses],
            unknown + _OWN_VARIANCE[:, guesses] + _STEP_VARIANCE + dose**2 * _STRIKE_VARIANCE[guesses],
        )

    def add(self, value: float, coefficient: int, warm_up: bool = False) -> None:
        doubt = _WARM_UP_VARIANCE * warm_up
        # A warm-up is often slow by itself, so it is no sign of a slowdown that strikes only some launches.
        struck = coefficient * ((_SHARE_STRUCK == 1) | (not warm_up))
        if not self.has_level:
            self.has_level, self._level = True, value - struck * self._shift
            self._level_variance = _SPREAD**2 + doubt + struck**2 * self._shift_variance
            self._covariance = -struck * self._shift_variance
            return
        expected, dose = self.forecast(struck), struck * _STRUCK
        variance, miss = expected.variance + doubt, value - expected.mean
        surprise = miss / variance
        likelihood = (
            (_WARM_UP_CHANCES if warm_up else _CHANCES)
            * np.exp(np.maximum(-0.5 * miss * surprise, _LEAST_EXPONENT))
            / np.sqrt(variance)
        )
        total = likelihood.sum(0)
        share = likelihood / total
        # Each kind of launch gives a Kalman update, and their mixture is collapsed to one normal distribution.
        level_gain = self._level_variance + _STEP_VARIANCE + dose * self._covariance
        shift_gain = self._covariance + dose * self._shift_variance
        level_share, shift_share = share * level_gain, share * shift_gain
        level_step, shift_step = (level_share * surprise).sum(0), (shift_share * surprise).sum(0)
        curve = surprise * surprise - 1 / variance
        self._level_variance = (
            self._level_variance + (share * _STEP_VARIANCE + level_share * level_gain * curve).sum(0) - level_step**2
        )
        self._shift_variance = self._shift_variance + (shift_share * shift_gain * curve).sum(0) - shift_step**2
        self._covariance = self._covariance + (level_share * shift_gain * curve).sum(0) - level_step * shift_step
        self._level, self._shift = self._level + level_step, self._shift + shift_step
        weight = self._weight * total
        self._weight = weight / weight.sum() + 1e-30  # no guess is given up for good

    def estimate(self) -> tuple[float, float]:
        """The head's mean loss, and its standard error."""
        effects = self.effects()
        mean = float(self._weight @ effects)
        return mean, math.sqrt(self._weight @ ((effects - mean) ** 2 + self._shift_variance + _STRIKE_VARIANCE / 3))

    def chance_above(self, loss: float) -> float:
        """The probability that the head's mean loss is larger than this."""
        distance = (self.effects() - loss) / np.sqrt(self._shift_variance)
        return float(self._weight @ (1 + np.tanh(0.85 * distance))) / 2  # within 0.01 of the normal distribution

    def noise(self) -> float:
        """The standard deviation of an ordinary launch about what the earlier ones predict."""
        return math.exp(self._weight @ _LOG_NOISE)
