"""The statistics that decide whether one side is slower than the other.

A coin chooses the side of each launch, and `betting` keeps a stake against each size of change. The error rates rest on
the coin alone. Whatever chooses the next launch, such as the schedule or a wait to cool, may look at earlier launches
but never at the coming toss. A launch whose side was not tossed gives a sample and no bet.

A model of the phone's noise chooses the bets. It learns from this comparison, the job's other cells, the suite's last
five jobs on this phone, and the temperature before the toss. A wrong model costs launches, and raises no false alarms.

A metric is:

- worse: the stake against no change has grown 25 times the run's number of comparisons, and at least 100 times. The
  change is also clearly past the tolerance.
- better: that stake has grown as far, the gain is past the tolerance, and the bound is ruled out.
- same: the bound is ruled out: the stake against it has grown 67 times, and the interval is within it. The bound is
  `measure.max_slowdown`, by default 5%.
- inconclusive: none of these is in reach, within the launches and the time that are left. If the metric decides, the
  run has no verdict.

What follows from that:

- Noise in speed turns a run of any size red at most 5% of the time, and a slowdown at the bound passes at most
  1.5% of the time. The number of comparisons counts each metric that the cases declare or print.
- The interval holds every change whose stake never grew 20 times, so it is a 95% interval whenever the test stopped.
  The change is the model's estimate. A pass states the worst end of its cases' intervals.
- A metric whose bound is ruled out gets further launches while a change is still likely that is past half the bound,
  and well past the tolerance.
- Perplexity and metrics marked `deterministic` are decided by one launch of each side, with no warm-up. So is a case
  with no metric. Outputs that differ, or a load time or memory past its limit, take more.
"""
