"""Distinguishes steps from drift, by scoring a set of steps under many models of correlated normal noise.

Stationary noise is close to independent in the cosine basis. So a model is just a spectrum, and generalised least
squares needs no large matrix. Arrays here have a row for each model.
"""

import itertools
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from orchestrator.analysis.change_points.change import SHORTEST
from orchestrator.analysis.change_points.scatter import Floats

STEP_COST = 6.8  # the log odds against a step at any one place; this trades missed steps against false alarms
PATIENCE = 10.0  # the search goes on through worse sets of steps while each loses less than this
CROWD = 24  # with more steps than this, drop many at once first: one at a time is too slow
NUDGES = np.arange(-8, 9)
MEMORIES = (0, 0.35, 0.6, 0.85)  # the correlation of neighbours
SWINGS = ((0.3, 0.1), (1.2, 0.07), (1.2, 0.18), (10, 0.1), (10, 0.3))  # variance, and top speed in radians a point
WALKS = (0.1, 10)  # variance gained at each point; like a swing's, in units of the fast noise's


@dataclass(frozen=True)
class StepFit:
    """A fitted set of steps: their indices (`cuts`), their sizes, and how well they explain the series."""

    cuts: list[int]
    sizes: Floats
    precision: Floats  # of the noise, for each cosine
    evidence: float  # the log probability of the series with these steps


def cosines(series: Floats) -> Floats:
    """The orthonormal cosine transform along the last axis, without its constant term."""
    count = series.shape[-1]
    turn = np.exp(-0.5j * np.pi * np.arange(1, count) / count)
    terms: Floats = (2 / count) ** 0.5 * (np.fft.rfft(series, 2 * count)[..., 1:count] * turn).real
    return terms


def explain(series: Floats, cuts: list[int]) -> StepFit:
    """The most probable steps that can be reached from `cuts` by adding, moving and dropping one at a time."""
    models = _models(len(series))
    terms = cosines(series)
    total = (models.weights * terms**2).sum(1)
    match = np.fft.rfft(np.pad(models.weights * terms * models.step, ((0, 0), (1, 0))), 2 * len(series)).imag[:, :-1]
    seen: set[tuple[int, ...]] = set()
    fit = _Fit(models, total, match, cuts)
    while len(fit.cuts) > CROWD and (cuts := fit.thinned()) != fit.cuts:
        fit = _Fit(models, total, match, cuts)
    best = fit
    while True:
        seen.add(tuple(fit.cuts))
        best = max(best, fit, key=lambda one: one.evidence)
        fewer = fit.dropping()
        evidence, cuts = max(fewer, fit.adding(), fit.moving())
        if evidence < fit.evidence + 0.5 or tuple(cuts) in seen:
            # Drift may explain several steps at once, though none alone.
            evidence, cuts = fewer
        if evidence < fit.evidence - PATIENCE or tuple(cuts) in seen:
            return best.averaged()
        fit = _Fit(models, total, match, cuts)


@dataclass(frozen=True)
class _Models:
    weights: Floats  # one over the spectrum
    prior: Floats
    step: Floats  # a step at index i has the cosine terms -step * sin(angle * i)
    kernel: Floats  # steps at i and j have the weighted product kernel[i - j] - kernel[i + j]


@lru_cache(maxsize=8)
def _models(count: int) -> _Models:
    """Every sum of a fast noise, from white to AR(1), and a slow one: none, a smooth swing or a random walk."""
    angle = np.pi * np.arange(1, count) / count
    fast = [(1 - memory**2) / (1 + memory**2 - 2 * memory * np.cos(angle)) for memory in MEMORIES]
    fast.append((fast[0] + 1.5 * fast[2]) / 2.5)
    slow = [0 * angle]
    slow += [variance * 8**0.5 / bend / (1 + (angle / bend) ** 4) for variance, bend in SWINGS]
    slow += [variance / (2 - 2 * np.cos(angle)) for variance in WALKS]
    weights = 1 / np.array([one + other for one in fast for other in slow])
    weights /= np.exp(np.log(weights).mean(1, keepdims=True))  # every determinant is now 1
    prior = np.zeros((len(fast), len(slow)))
    # Log odds: a model without one of the two correlations is likelier, and a walk less likely.
    prior[0] += 1
    prior[:, 0] += 1
    prior[:, -len(WALKS) :] -= 1
    step = (2 / count) ** 0.5 / (2 * np.sin(angle / 2))
    kernel = np.fft.irfft(np.pad(weights * step**2, ((0, 0), (1, 1)))) * count / 2
    return _Models(weights, prior.ravel(), step, kernel)


class _Fit:
    """The least-squares fit of one set of steps. Rank-one updates give the evidence for neighbouring sets.

    Products use einsum, which never starts BLAS threads. The inverses are too small to start them.
    """

    def __init__(self, models: _Models, total: Floats, match: Floats, cuts: list[int]) -> None:
        self.models, self.cuts, self.count = models, cuts, match.shape[1]
        at, everywhere = np.array(cuts, np.intp)[:, None], np.arange(self.count)
        overlap = models.kernel[:, np.abs(at - everywhere)] - models.kernel[:, at + everywhere]
        inverse = np.linalg.inv(overlap[:, :, cuts])
        self.sizes = np.einsum("mij,mj->mi", inverse, match[:, cuts])
        self.doubt = np.einsum("mii->mi", inverse)
        self.least = total * 1e-13  # below this, a sum of squares is rounding error
        self.squares = np.maximum(total - (self.sizes * match[:, cuts]).sum(1), self.least)
        self.base = models.prior - STEP_COST * len(cuts)
        self.evidence = float(self._evidence(self.base, self.squares))
        # For a step at each index: what the present ones cover of it, its remaining norm, and its match with the rest.
        self.covered = np.einsum("mij,mjn->min", inverse, overlap)
        self.norm = models.kernel[:, :1] - models.kernel[:, ::2] - np.einsum("min,min->mn", self.covered, overlap)
        self.match = match - np.einsum("mi,min->mn", self.sizes, overlap)
        self.squares_without = self.squares[:, None] + self.sizes**2 / self.doubt

    def dropping(self) -> tuple[float, list[int]]:
        if not self.cuts:
            return -np.inf, []
        evidence = self._without_each()
        weakest = int(evidence.argmax())
        return evidence[weakest], self.cuts[:weakest] + self.cuts[weakest + 1 :]

    def thinned(self) -> list[int]:
        """Returns the cuts without each step that lowers the evidence, unless a neighbour lowers it more."""
        evidence = np.pad(self._without_each(), 1, constant_values=-np.inf)
        keep = evidence[1:-1] < np.maximum(np.maximum(evidence[:-2], evidence[2:]), self.evidence)
        return list(itertools.compress(self.cuts, keep))

    def adding(self) -> tuple[float, list[int]]:
        evidence = self._with_step(self.base - STEP_COST, self.squares, self.match, self.norm)
        for cut in (0, *self.cuts, self.count):
            evidence[max(cut - SHORTEST + 1, 0) : cut + SHORTEST] = -np.inf
        return evidence.max(), sorted([*self.cuts, int(evidence.argmax())])

    def moving(self) -> tuple[float, list[int]]:
        if not self.cuts:
            return -np.inf, []
        edges = np.array([0, *self.cuts, self.count])[:, None]
        near = np.clip(edges[1:-1] + NUDGES, edges[:-2] + SHORTEST, edges[2:] - SHORTEST)
        covered = self.covered[:, np.arange(len(self.cuts))[:, None], near]
        match = self.match[:, near] + covered * (self.sizes / self.doubt)[..., None]
        norm = self.norm[:, near] + covered**2 / self.doubt[..., None]
        evidence = self._with_step(self.base[:, None], self.squares_without, match, norm)
        which, where = divmod(int(evidence.argmax()), len(NUDGES))
        return evidence.max(), [*self.cuts[:which], int(near[which, where]), *self.cuts[which + 1 :]]

    def averaged(self) -> StepFit:
        freedom = self.count - 1
        belief = np.exp(self.base - freedom / 2 * np.log(self.squares) - self.evidence)[:, None]
        precision = (belief * self.models.weights * freedom / self.squares[:, None]).sum(0)
        return StepFit(self.cuts, (belief * self.sizes).sum(0), precision, self.evidence)

    def _without_each(self) -> Floats:
        return self._evidence(self.base[:, None] + STEP_COST, self.squares_without)

    def _with_step(self, base: Floats, squares: Floats, match: Floats, norm: Floats) -> Floats:
        norm = np.maximum(norm, 1e-9)
        return self._evidence(base[..., None], squares[..., None] - match**2 / norm)

    def _evidence(self, base: Floats, squares: Floats) -> Floats:
        """Returns the log evidence summed over the models, each with its best step sizes and noise level."""
        logs = base - (self.count - 1) / 2 * np.log(np.maximum(squares, self.least.min()))
        top = logs.max(0)
        evidence: Floats = top + np.log(np.exp(np.maximum(logs - top, -50)).sum(0))
        return evidence
