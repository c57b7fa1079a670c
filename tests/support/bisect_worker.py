"""A desk's worker, for whom each commit is as the test says."""

from tests.support.coordinator import measured
from tests.support.views import checks_of
from workers.protocol import Check, File, MetricComparison, Tree


class Prober:
    """`traits` gives, for a commit's number, its `level`, the check that it `fails`, and whether it is `broken`.

    A build is one file, which holds that number.
    """

    def __init__(self, coordinator, commits, traits):
        self.coordinator, self.commits, self.traits, self.orders = coordinator, commits, traits, []
        self.width = 0.01

    def turn(self):
        self.coordinator.beat()
        attempts = self.coordinator.turn()
        for attempt in attempts:
            order = self.coordinator.claim(attempt)
            {"build": self._build, "job": self._job, "repair": self._repair}[order.kind](attempt, order)
        return bool(attempts)

    def work_off(self, until=lambda: False):
        self.coordinator.settle()
        while not until() and self.turn():
            self.coordinator.settle()

    def _repair(self, attempt, order):
        self.coordinator.finish(attempt, "error")

    def _build(self, attempt, order):
        number = self.commits.index(order.recipe.commit)
        if self.traits(number).get("broken"):
            self.coordinator.finish(attempt, "failed", reason="the build exited with status 2\nits log")
            return
        file = File(path="tool", sha256=self.coordinator.service.blobs.add([b"%d" % number]), size=len(str(number)))
        self.coordinator.finish(attempt, tree=Tree(files=[file]))

    def _job(self, attempt, order):
        self.orders.append(order)
        tools = {
            side: self.coordinator.service.blobs.path(tree.files[0].sha256)
            for side, tree in order.trees["tool"].items()
        }
        sides = {side: self.traits(int(tool.read_text())) for side, tool in tools.items()}
        against = [role for role in order.against if tools[role] != tools["head"]]
        for cell in order.cells:
            result, failing = measured(cell.index, "a"), sides["head"].get("fails")
            checks = (
                [Check(name=failing, code="differs", status="failed", message=f"the {failing} is off")]
                if failing
                else []
            )
            comparisons = [self._compare(role, sides["head"], sides[role]) for role in against]
            checks += checks_of(*(one for one in comparisons if one.verdict == "worse"))
            own = {"params": cell.cases[0].params, "checks": checks, "comparisons": comparisons}
            case = result.cases[0].model_copy(update=own)
            launches = [result.launches[0].model_copy(update={"side": side}) for side in ("head", *against)]
            report = result.model_copy(update={"cases": [case], "launches": launches})
            self.coordinator.call("POST", f"/attempts/{attempt}/results", report)
        self.coordinator.finish(attempt)

    def _compare(self, role, head, base):
        change = head.get("level", 100) / base.get("level", 100) - 1
        low, high = change - self.width, change + self.width
        verdict = "worse" if high < 0 else "same" if low > -0.03 else "inconclusive"
        found = {"change": change, "interval": (low, high), "verdict": verdict, "pairs": 12, "launches": 24}
        return MetricComparison(role=role, against=role, metric="gops", base=100, decides=True, **found)
