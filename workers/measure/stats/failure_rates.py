"""Tests whether an event, such as a crash, strikes one side more often than the other."""

import statistics

# The shares of events that the bets expect on our side.
_SHARES = (0.65, 0.8, 0.95, 1.0)


def p_more_often(ours: int, theirs: int) -> float:
    """A one-sided p-value from each side's count of events, which may be read after every launch.

    If the sides are alike, the coin gives each event to either with equal chance. This bets on that coin.
    """
    wealth = statistics.fmean((2 * share) ** min(ours, 1000) * (2 - 2 * share) ** theirs for share in _SHARES)
    return 1 / max(1.0, wealth)
