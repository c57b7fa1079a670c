"""The numerical side of `find_changes`. `window` calls the other modules in turn.

It is our own because the libraries that were measured take throttled nights, a second mode or drift for steps, or miss
many real ones.

The detector takes each value to be the sum of three parts. Positive values are read as logarithms.

- Level: constant between steps, for at least three points.
- Drift: normal noise whose spectrum is one of 40: five kinds of fast noise, from independent to AR(1) with a
  correlation of 0.85, each with one of eight kinds of slow noise: none, five smooth swings and two random walks.
- Scatter: a mixture of up to four equally wide normal modes, and one wider normal distribution for outliers.

A set of steps is scored by its evidence: the log likelihood of the series, summed over the 40 spectra with the best
step sizes and noise level for each, less a fixed cost for each step. The detector reports the set with the most
evidence that a greedy search finds. Drift is therefore not reported, because a spectrum explains it at less cost than
steps do.

A series is read in overlapping windows of 300 points, so its noise may change over the years, and time grows in
proportion to its length.

The levels, the mixture and the size of the noise are fitted to each window. The constants below were set by trial
against simulated histories, and no phone's real history has tested them. `benchmarks.change_constants` fits one again.

- `drift.STEP_COST` (6.8): the log odds against a step at any one place. A higher value gives fewer
  false alarms, and misses more small steps.
- `levels.STEP_COST` (9): the same, in the first fit, which ignores drift. A higher value starts the
  search with fewer steps.
- `scatter.MODE_COST` (6): the log likelihood that one more mode must gain. A higher value takes a
  second mode for outliers or steps more often.
- `scaling.SPREAD_COST` (8): the same, for a change in the size of the noise. A higher value takes a
  noisier stretch for steps more often.
- `filters.LEAST_CONTRAST` (4): how well a threshold must separate a step's two sides, as a log
  likelihood ratio. A higher value needs more than three points on each side.
- `window.TAIL` (0.02): the probability left out at each end of a step's range. A higher value gives
  shorter ranges, which miss the step more often.
"""
