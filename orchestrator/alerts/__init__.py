"""Turns runs and imported history into trends, finds the changes in them, and raises alerts.

Design decisions:

- A side with a swapped model is named after its file, and its run enters no trend, so no commit is blamed for it.
- Change points are computed again from the whole series after each new point, in the background. Alerts are stored, so
  people's decisions about them are kept.

The kinds of alert:

- `failure`: a nightly run's job fails a check, or its head does not build.
- `slowdown`: a nightly run's job proves one against its reference, or a trend steps the wrong way by its suite's
  tolerance or more.
- `creep`: 10 of the last 12 points are worse than the pinned baseline, by twice the tolerance and 3 times the noise,
  beyond what other alerts explain.
- `change`: a trend steps, and nothing says which way is better.

Load time, memory, counters and metrics under `informing` have their changes marked, but no step of theirs raises an
alert. Neither does a step that was undone later, or one that is both more than 90 days and more than 30 points old.
Imported trends have the default tolerance, until a run continues them.

A new step is provisional. If it is not found for three points in a row, and no comparison has confirmed it, its symptom
is taken away, and an alert that has no other becomes `recovered`. If that step is found again, the same alert opens
again.
"""
