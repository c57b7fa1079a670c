"""Simulated models that answer datasets, for the paired test's error rates."""

import numpy as np

from workers.quality.paired_test import DEFAULT_BOUND, DEFAULT_TOLERANCE, Ratio, judge


def ratio(points, weights):
    x, w = np.asarray(points, float), np.asarray(weights, float)
    return Ratio(len(x), int(np.count_nonzero(x)), *map(float, (x.sum(), w.sum(), x @ x, x @ w, w @ w)))


def right_or_wrong(random, items, flipping, loss=0.0):
    """The head's gains, if the share `flipping` of the items flip by chance, and a further share `loss` are lost."""
    chances = [flipping / 2 + loss, 1 - flipping - loss, flipping / 2]
    return ratio(random.choice([-1, 0, 1], items, p=chances), np.ones(items))


def word_errors(random, items, rate):
    """Each item's errors and words. One transcript in fifty runs on, as a speech model's may."""
    words = random.integers(3, 30, items)
    return random.binomial(words, rate) + (random.random(items) < 0.02) * random.geometric(0.05, items), words


def transcripts(random, items, rate, loss=0.0):
    (base, words), (head, _) = word_errors(random, items, rate), word_errors(random, items, 0)
    return ratio(base - head - random.binomial(words, rate + loss), words)


def verdicts(simulate, runs, seed, *settings):
    random = np.random.default_rng(seed)
    return [judge(simulate(random, *settings), DEFAULT_TOLERANCE, DEFAULT_BOUND, 1) for _ in range(runs)]
