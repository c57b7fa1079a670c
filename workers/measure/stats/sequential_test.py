"""The test that decides one metric's verdict. It may stop after any launch."""

import math
import statistics
from dataclasses import dataclass

from workers.measure.stats.betting import Bets
from workers.measure.stats.noise_model import NoiseModel
from workers.measure.stats.rules import (
    FEWEST_SAMPLES,
    INTERVAL_ALPHA,
    PASS_ALPHA,
    Comparison,
    StoppingRule,
    change_alpha,
    drops_to_zero,
    tosses_to_gain,
)
from workers.protocol import Side, Verdict

# The model's probabilities at which a change counts as past the tolerance, and as too unlikely to look for.
_SURE, _UNLIKELY = 0.96, 0.07
_CLEAR = 1.5  # standard errors
_FEWEST_TO_GIVE_UP = 12


@dataclass(frozen=True)
class Step:
    """What the test learns at once: the value of one launch, or of two programs that took turns.

    `side` is the one that was launched, or that was started first. `tossed` says that a fair coin chose it. `skipped`
    counts the phone's other launches since the last step, and `warmed_c` is its change in temperature before the toss.
    `usual_noise` is the spread of one launch, if other cells or earlier runs have shown it.
    """

    side: Side
    values: dict[Side, float]
    tossed: bool
    warm_up: bool = False
    skipped: int = 0
    warmed_c: float = 0
    usual_noise: float | None = None


class SequentialTest:
    """The test of one metric. Call `add` until `verdict` is set. `result` may be called at any time."""

    def __init__(self, rule: StoppingRule, family_size: int = 1) -> None:
        self.rule = rule
        self.verdict: Verdict | None = None
        self.samples: dict[Side, list[float]] = {"base": [], "head": []}
        self._alpha = change_alpha(family_size)
        self._steps: list[Step] = []
        self._unit: float | None = None  # set for a metric that is not always positive, and so has no logarithm
        if not rule.deterministic:
            self._start()

    def _start(self) -> None:
        self._model, self._takes_turns = NoiseModel(), False
        self._bets = Bets(self.rule.loss(self.rule.bound), 0.8 * self.rule.loss(self.rule.tolerance), PASS_ALPHA)

    @property
    def launches(self) -> int:
        return len(self.samples["base"]) + len(self.samples["head"])

    def add(self, step: Step) -> None:
        gives_scale = "base" in step.values and not any("base" in one.values for one in self._steps)
        self._steps.append(step)
        for side, value in step.values.items() if self.rule.deterministic or not step.warm_up else ():
            self.samples[side].append(value)
        unseen = [step]
        needs_unit = gives_scale if self._unit else min(step.values.values()) <= 0
        if needs_unit:  # the steps so far are learnt again, on the new scale
            sizes = (abs(value) for one in self._steps for value in one.values.values())
            self._unit, unseen = self._scale() or max(sizes) or 1.0, self._steps
            self._start()
        if not self.rule.deterministic:
            for one in unseen:
                self._learn(one)
        if self.verdict is None or self.rule.deterministic:
            self.verdict = self._judge(last=False)

    def _learn(self, step: Step) -> None:
        losses = {side: self._as_loss(value) for side, value in step.values.items()}
        if (takes_turns := len(losses) == 2) != self._takes_turns:  # the stakes carry over, and the model cannot
            self._model, self._takes_turns = NoiseModel(level=0 if takes_turns else None), takes_turns
        if not takes_turns:
            value, tossed, other = losses[step.side], int(step.side == "head"), int(step.side == "base")
            self._model.advance(1 + step.skipped, step.warmed_c)
            if step.usual_noise and not step.warm_up and self.launches == 1:
                self._model.expect(step.usual_noise)
        else:
            # The first program's loss over the second's. The phone's level cancels, but each has an offset of its own.
            tossed = 1 if step.side == "head" else -1
            value, other = tossed * (losses["head"] - losses["base"]), -tossed
        if step.tossed and self._model.has_level:
            self._bets.settle(self._model, value, tossed, other)
        self._model.add(value, tossed, step.warm_up)

    def _as_loss(self, value: float) -> float:
        size = math.log(value) if self._unit is None else max(-1e6, min(value / self._unit, 1e6))
        return -size if self.rule.higher_is_better else size

    def _as_change(self, loss: float) -> float:
        size = -loss if self.rule.higher_is_better else loss
        return math.expm1(min(size, 700)) if self._unit is None else size  # a larger exponent overflows

    def _scale(self) -> float:
        values = self.samples["base"] or [step.values["base"] for step in self._steps if "base" in step.values]
        return statistics.median(map(abs, values)) if values else 0

    def _threshold(self, fraction: float) -> float:
        """A change of `fraction` for the worse as a loss, but at least the slack."""
        if not self.rule.slack:
            return self.rule.loss(fraction)
        if self._unit is None:
            return max(self.rule.loss(fraction), math.log1p(self.rule.slack / (self._scale() or math.inf)))
        return max(fraction, self.rule.slack / self._unit)

    def _levels(self) -> tuple[float, float]:
        return statistics.median(self.samples["base"]), statistics.median(self.samples["head"])

    def _within_slack(self) -> bool:
        return bool(self.rule.slack) and math.isclose(*self._levels(), rel_tol=0, abs_tol=self.rule.slack)

    def _vanished(self) -> bool:
        may_vanish = self._unit is not None and not self.rule.higher_is_better and not self.rule.zero_is_real
        return may_vanish and drops_to_zero(*self._levels()) and not self._within_slack()

    def _estimate(self) -> tuple[float, float]:
        """The head's loss and its standard error. Where no value varies, that is exact."""
        if self.rule.deterministic or self._is_constant():
            base, head = map(self._as_loss, self._levels())
            return head - base, 0
        return self._model.estimate()

    def _is_constant(self) -> bool:
        return all(len(own) > 1 and min(own) == max(own) for own in self.samples.values())

    def _interval(self, loss: float, error: float) -> tuple[float, float]:
        """The losses that were not ruled out. It is widened to the model's, for a change that is no constant shift."""
        if self.rule.deterministic:
            return loss, loss
        low, high = self._bets.limits(INTERVAL_ALPHA, loss)
        return min(low, loss - _CLEAR * error), max(high, loss + _CLEAR * error)

    def lacks(self, side: Side) -> bool:
        return len(self.samples[side]) < (1 if self.rule.deterministic else FEWEST_SAMPLES[side])

    def _judge(self, last: bool) -> Verdict | None:
        if self.lacks("base") or self.lacks("head"):
            return None
        if self._vanished():
            return "inconclusive"
        tolerance, gain = self._threshold(self.rule.tolerance), self.rule.loss(-self.rule.tolerance)
        loss, error = self._estimate()
        improves = loss < gain and not self._within_slack()
        if self.rule.deterministic:
            return "worse" if loss > tolerance else "better" if improves else "same"
        lowest, highest = self._interval(loss, error)
        changed = not self._bets.lacking(0, self._alpha) and (lowest >= 0 or highest <= 0)
        bound = self._threshold(self.rule.bound)
        bounded = highest <= bound and not self._bets.lacking(bound, PASS_ALPHA)
        if changed and loss > tolerance:
            # A change just inside the tolerance is estimated past it nearly half the time, so it must be clearly past.
            harmless = highest <= self._threshold(2 * self.rule.tolerance)
            if self._model.chance_above(tolerance) >= _SURE or (last and not harmless):
                return "worse"
        if not bounded:
            return None
        if changed and improves:
            return "better"
        notable = max(1.7 * tolerance, bound / 2)
        may_have_changed = self._model.chance_above(notable) > _UNLIKELY or (
            not self._within_slack() and self._model.chance_above(-notable) < 0.3
        )
        return "same" if last or not may_have_changed else None

    def chance_worse(self) -> float:
        return 0 if self.rule.deterministic else self._model.chance_above(self._threshold(self.rule.tolerance))

    def is_bounded(self) -> bool:
        """Whether it would pass now, and goes on only to see if there is a smaller change."""
        return self._judge(last=True) in ("same", "better")

    def noise(self) -> float | None:
        """The spread of one launch, once there are enough samples to tell."""
        is_known = not self.rule.deterministic and not self._takes_turns and self._unit is None and self.launches > 3
        return self._model.noise() if is_known else None

    def precision(self) -> float:
        """The standard error at which one step tells nearly all that a toss can."""
        loss, error = (0, 0) if self.rule.deterministic else self._model.estimate()
        return max(self._threshold(self.rule.bound), abs(loss) - error) / 2

    def launches_needed(self, luck: float = 0) -> float:
        """The further launches that a verdict should take, if the estimate is off by `luck` standard errors."""
        if self.rule.deterministic or not self._model.has_level:
            return 1
        (loss, error), noise = self._model.estimate(), self._model.noise() / (2 if self._takes_turns else 1)
        tolerance, bound = self._threshold(self.rule.tolerance), self._threshold(self.rule.bound)
        per_step, hope = 2 if self._takes_turns else 1, luck * error

        def launches_for(shift: float, alpha: float, distance: float, margin: float) -> float:
            """To rule out a shift, and to get the estimate clear of a threshold that is `margin` away."""
            to_rule_out = per_step * tosses_to_gain(self._bets.lacking(shift, alpha), distance, noise)
            return max(1, to_rule_out, self.launches * ((_CLEAR * error / max(margin, 1e-9)) ** 2 - 1))

        if self.is_bounded():  # it may also end by finding that there is no change, so the margin does not count
            return launches_for(0, self._alpha, abs(loss) + hope, math.inf)
        to_prove = launches_for(0, self._alpha, abs(loss) + hope, loss - tolerance + hope)
        to_pass = launches_for(bound, PASS_ALPHA, bound - loss + hope, bound - loss + hope)
        return min(to_pass, to_prove) if loss + hope > tolerance else to_pass

    def is_out_of_reach(self, launches_left: float) -> bool:
        """Whether a verdict is unlikely within these launches, even with luck."""
        return launches_left < 1 or (
            self.launches >= _FEWEST_TO_GIVE_UP and self.launches_needed(1) > 1.5 * launches_left
        )

    def result(self) -> Comparison:
        """The result that the launches so far allow."""
        verdict: Verdict = self.verdict or self._judge(last=True) or "inconclusive"
        pairs = min(map(len, self.samples.values()))
        if not pairs or not self._scale():
            return Comparison(verdict, None, None, pairs, self.launches)
        loss, error = self._estimate()
        low, high = self._interval(loss, error)
        first, second = sorted(map(self._as_change, (low, high)))
        interval = (first, second) if math.isfinite(high - low) else None
        return Comparison(verdict, self._as_change(loss) + 0.0, interval, pairs, self.launches, self.noise())
