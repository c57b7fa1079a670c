"""Scores a side's answers, and compares two sides item by item."""

import heapq
import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from workers.common.errors import CodeError
from workers.common.text import printable, shorten
from workers.protocol import Flip
from workers.protocol.quality import LONGEST_QUOTE, MOST_FLIPS, WORD_ERRORS
from workers.quality.dataset import BadItem, Dataset, Item
from workers.quality.paired_test import Ratio, rate_interval, share_interval
from workers.quality.scorers import Score, Scorer


@dataclass
class Difference:
    """How the head's items differ from another side's. `gains` is positive where the head is better."""

    gains: Ratio = field(default_factory=Ratio)
    lost: int = 0
    flips: list[Flip] = field(default_factory=list)


@dataclass(frozen=True)
class Scoring:
    """A dataset and its scorer. Its methods raise UsageError, with the item's line, if the scorer fails."""

    dataset: Dataset
    scorer: Scorer

    @property
    def counts_errors(self) -> bool:
        return self.scorer.task.metric == WORD_ERRORS

    def _score(self, item: Item, answer: str) -> Score:
        try:
            return self.scorer.score(item, answer)
        except (BadItem, CodeError) as problem:
            raise self.dataset.error(item.line, problem) from problem

    def total(self, answers: Iterable[str]) -> Ratio:
        total = Ratio()
        for item, answer in zip(self.dataset, answers, strict=True):
            total.add(*self._score(item, answer))
        return total

    def interval(self, total: Ratio) -> tuple[float, float]:
        return rate_interval(total) if self.counts_errors else share_interval(total)

    def lines(self, answers: Iterable[str]) -> Iterator[str]:
        """Each answer with its item and its score, as a line of JSON."""
        for item, answer in zip(self.dataset, answers, strict=False):
            score = self._score(item, answer)
            scored = {"errors": score.points, "words": score.weight} if self.counts_errors else {"score": score.points}
            row = {"line": item.line, "prompt": item.prompt, "expected": item.expected, "answer": answer, **scored}
            yield json.dumps(row, ensure_ascii=False) + "\n"

    def compare(self, base: Iterable[str], head: Iterable[str]) -> Difference:
        found = Difference()

        def flips() -> Iterator[tuple[float, Item, str, str]]:
            for item, theirs, ours in zip(self.dataset, base, head, strict=True):
                score = self._score(item, ours)
                gain = 0 if ours == theirs else score.points - self._score(item, theirs).points
                gain = -gain if self.counts_errors else gain
                found.gains.add(gain, score.weight)
                found.lost += gain < 0
                if gain:
                    yield gain, item, theirs, ours

        for gain, item, theirs, ours in heapq.nsmallest(MOST_FLIPS, flips(), lambda one: (one[0] > 0, -abs(one[0]))):
            texts = {"prompt": item.prompt, "expected": " | ".join(item.expected), "base": theirs, "head": ours}
            quotes = {name: shorten(printable(text.strip()), LONGEST_QUOTE) for name, text in texts.items()}
            found.flips.append(Flip(line=item.line, lost=gain < 0, **quotes))
        return found
