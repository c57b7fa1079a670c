"""Chooses the item at which a launch begins, and joins its answers to those of earlier launches.

Answers wait on the worker's host, and not in SQL. A lost phone returns to the same host, and another phone must start
again anyway, since two phones' answers are never mixed.

- Evidence. Earlier answers count only if their launch showed the same offload and carried driver as the launch that
  finishes the dataset. Otherwise the side answers everything again, and gets no verdict if that happens twice. With
  `expect.log`, the head always starts from the first item.
- Order. `command` and `whisper-cli` must first repeat their last answers: two, or more if those also occur earlier. If
  they differ, an item may have been skipped, so the interrupted launch's items are asked again. A program that samples
  at random therefore seldom resumes.
"""

from collections.abc import Iterable
from itertools import islice

from workers.quality.saved_answers import Answers

_FEWEST_REPEATED = 2


def overlap(answers: Iterable[str]) -> int:
    """How many of the last answers to ask again: enough that their sequence occurs nowhere else.

    If a program skipped an item, these belong to later items, so the ones that are asked again get other answers.
    """
    letters: dict[int, str] = {}
    text = "".join(letters.setdefault(hash(answer), chr(len(letters))) for answer in answers)
    length = _FEWEST_REPEATED
    while length < len(text) and text.find(text[-length:]) < len(text) - length:
        length *= 2
    return min(length, len(text))


class Resumption:
    """One launch's answers, to the items from `first` on.

    Only their count at a launch's end shows that answers belong to their items. So after a launch that was cut short,
    the next must first repeat its last answers. If it `disagrees`, that launch's answers are dropped.
    """

    def __init__(self, answers: Answers, items: int) -> None:
        self._answers = answers
        self._items = items
        self._expected: list[str] = []
        self._repeated = 0
        self.disagrees = False
        # A side whose answers are all known is still launched for one item, to show where its work runs.
        self.first = min(answers.count, items - 1)
        if answers.parts and not answers.parts[-1].in_step:
            self.first = answers.count - overlap(answers)
            if not self.first:
                answers.keep_first(0)
            self._expected = list(islice(answers, self.first, None))

    def take(self, answer: str) -> None:
        answers = self._answers
        if self._repeated == len(self._expected):
            if answers.count < self._items:
                answers.add(answer)
        elif answer != self._expected[self._repeated]:
            self.disagrees = True
            answers.keep_first(answers.parts[-1].start)
        else:
            self._repeated += 1
            if self._repeated == len(self._expected):
                # They now count as this launch's, since both launches may have skipped the same one of them.
                answers.keep_first(self.first)
                for repeated in self._expected:
                    answers.add(repeated)
