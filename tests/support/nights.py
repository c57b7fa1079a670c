"""A registered project whose nights a test plays."""

from tests.support.coordinator import measured
from tests.support.views import checks_of
from workers.protocol import Check, MetricComparison, SampleValue


class Nights:
    """A project whose first cell does each night what the test says."""

    def __init__(self, coordinator):
        self.coordinator, self.commits = coordinator, []

    def __call__(self, value=100.0, verdict="same", failing=None):
        coordinator = self.coordinator
        coordinator.project.commit({"tool.sh": f"# {len(self.commits)}"})
        self.commits.append(coordinator.project.git("rev-parse", "HEAD"))
        coordinator.settle(days=1)
        for attempt in coordinator.turn():
            for cell in coordinator.claim(attempt).cells:
                result = measured(cell.index, "a")
                if cell.index == 0:
                    result = result.model_copy(update={"cases": [self._case(result.cases[0], value, verdict, failing)]})
                coordinator.call("POST", f"/attempts/{attempt}/results", result)
            coordinator.finish(attempt)
        coordinator.settle()
        return coordinator.call("GET", "/runs/last")

    def _case(self, case, value, verdict, failing):
        against = {"role": "baseline", "against": "baseline", "metric": "gops", "base": 100, "interval": None}
        comparison = MetricComparison(change=value / 100 - 1, verdict=verdict, pairs=8, decides=True, **against)
        checks = checks_of(comparison) * (verdict == "worse")
        checks += (
            [Check(name=failing, code="differs", status="failed", message=f"the {failing} is off")] if failing else []
        )
        own = {
            "samples": [SampleValue(launch=0, metric="gops", value=value)],
            "comparisons": [comparison],
            "checks": checks,
        }
        return case.model_copy(update=own)
