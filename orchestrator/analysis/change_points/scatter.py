"""Models how points scatter around their level: one or more normal modes, plus outliers."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

STRAY = 4e-4  # the least density, per standard deviation, so that no one point can pay for a step
OUTLIER_WIDTH = 3.0  # outliers spread at least this much wider than the bell
LEAST_SD = 0.005  # of the typical difference between neighbours, which is the unit here
MODE_COST = 6.0  # in log likelihood
ROUNDS = 5


@dataclass(frozen=True)
class Scatter:
    """A mixture of normal distributions. The last models the outliers. The others, the modes, are equally wide."""

    weights: Floats
    centres: Floats
    widths: Floats

    @classmethod
    def guess(cls, modes: list[float], sd: float, outliers: float = 0.05, reach: float = 0) -> Self:
        """Equally likely modes, and a share of outliers that spread at least as far as `reach`."""
        sd = max(sd, LEAST_SD)
        return cls(
            np.array([(1 - outliers) / len(modes)] * len(modes) + [outliers]),
            np.array([*modes, 0.0]),
            np.array([sd] * len(modes) + [max(reach, 2 * OUTLIER_WIDTH * sd)]),
        )

    @property
    def sd(self) -> float:
        return float(self.widths[0])

    @property
    def main(self) -> int:
        return int(self.weights[:-1].argmax())

    @property
    def complexity(self) -> float:
        return MODE_COST * len(self.weights)

    def cost(self, residuals: Floats) -> Floats:
        """The negative log likelihood of each residual."""
        costs: Floats = -np.log(self._densities(residuals)[0].sum(0) + STRAY / self.sd)
        return costs

    def typical(self, residuals: Floats) -> NDArray[np.bool_]:
        """Which points belong to the main mode."""
        parts, _ = self._densities(residuals)
        belongs: NDArray[np.bool_] = 2 * parts[self.main] > parts.sum(0) + STRAY / self.sd
        return belongs

    def refit(self, residuals: Floats) -> "Scatter":
        """Expectation-maximisation, starting from this mixture."""
        fit = self
        for _ in range(ROUNDS):
            parts, _ = fit._densities(residuals)
            shares = parts / (parts.sum(0) + STRAY / fit.sd) + 1e-12
            counts = shares.sum(1)
            centres = (shares * residuals).sum(1) / counts
            squares = (shares * (residuals - centres[:, None]) ** 2).sum(1)
            sd = max((squares[:-1].sum() / max(counts[:-1].sum() - 1, 1)) ** 0.5, LEAST_SD)
            widths = np.full(len(counts), sd)
            # One imagined outlier keeps a few real ones from being taken for a tight group.
            least = OUTLIER_WIDTH * sd
            widths[-1] = max(((squares[-1] + (2 * least) ** 2) / (counts[-1] + 1)) ** 0.5, least)
            counts += 0.1  # what has not been seen yet is still possible
            fit = Scatter(counts / counts.sum(), centres, widths)
        return fit

    def tame(self, residuals: Floats, variance: float) -> tuple[Floats, Floats]:
        """Returns Huber's pseudo-values for the residuals, and the cost that they leave out.

        Pseudo-values are normal residuals that pull on the level as the real ones do. An outlier becomes nearly 0, and
        a point of any mode becomes its distance from that mode's centre.
        """
        tamed = self._pull(residuals) * variance
        return tamed, self.cost(residuals) - 0.5 * (tamed**2 / variance + np.log(variance))

    def variance(self, residuals: Floats) -> float:
        """Returns the variance of a normal distribution whose points would be as informative about their level."""
        nudge = self.sd / 4
        slope = (self._pull(residuals + nudge) - self._pull(residuals - nudge)).mean() / (2 * nudge)
        return 1 / max(float(slope), 0.25 / self.sd**2)

    def _pull(self, residuals: Floats) -> Floats:
        parts, scores = self._densities(residuals)
        slopes: Floats = (parts * scores / self.widths[:, None]).sum(0) / (parts.sum(0) + STRAY / self.sd)
        return slopes

    def _densities(self, residuals: Floats) -> tuple[Floats, Floats]:
        shape = (-1,) + (1,) * residuals.ndim
        scores = (residuals - self.centres.reshape(shape)) / self.widths.reshape(shape)
        peaks = self.weights / (self.widths * (2 * np.pi) ** 0.5)
        return peaks.reshape(shape) * np.exp(-0.5 * np.minimum(scores**2, 200)), scores
