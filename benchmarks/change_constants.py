"""Scores `find_changes` with several values of one of its constants, on the same simulated histories.

For example: `python -m benchmarks.change_constants drift.STEP_COST 5 6.8 9`. Take the value with the best F1 among
those with at most 0.1 false alarms in 1,000 points. Then run `benchmarks.changes` with a fresh seed, and report only
those figures.
"""

import argparse
import random
from importlib import import_module

from benchmarks.changes import ALONE, ours, rate


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("constant", help="such as drift.STEP_COST")
    parser.add_argument("values", nargs="+", type=float)
    parser.add_argument("--seed", type=int, default=random.randrange(2**32))
    parser.add_argument("--histories", type=int, default=200, help="of each noise")
    options = parser.parse_args()
    module_name, _, name = options.constant.partition(".")
    module = import_module(f"orchestrator.analysis.change_points.{module_name}")
    kind = type(getattr(module, name))
    print(f"--seed {options.seed}")
    for value in options.values:
        setattr(module, name, kind(value))
        found = rate(ours, options.seed, ALONE, options.histories)
        worst = min(f1 for f1, _ in found.each.values())
        print(f"{name} = {value:g}: F1 {found.f1:.3f}, worst noise {worst:.3f}, false alarms {found.alarms:.3f}")


if __name__ == "__main__":
    main()
