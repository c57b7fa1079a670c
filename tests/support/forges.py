"""A project on any of the three forges, registered with a coordinator whose workers and clock the test plays."""

from contextlib import contextmanager

from tests.support.coordinator import TWO_CELLS, phone
from tests.support.helpers import wait_for


class Hosted:
    """`site` is the repository on the forge, and `head` the commit that the test last pushed to a pull request."""

    def __init__(self, coordinator, kind, site):
        self.coordinator, self.kind, self.site, self.project = coordinator, kind, site, coordinator.project
        self.hook = f"{coordinator.url}/api/v1/projects/kernels/webhook"
        self.project.commit({"phonerack.yml": TWO_CELLS})
        site.push(self.project.path, "main")
        coordinator.beat(phones=[phone()])

    def register(self, token=None, repo=None, **more):
        api = self.site.api_url if self.kind == "gitlab" else None
        more = {"forge_api": api, "secrets": {"forge_token": token or self.site.token}} | more
        self.secret = self.coordinator.register(repo or self.site.clone_url, forge=self.kind, **more)["webhook_secret"]
        self.coordinator.settle()
        return self

    @property
    def forge(self):
        return self.coordinator.farm.project("kernels").forge

    def open(self, branch="topic", files=None, **more):
        self.project.git("checkout", "--quiet", "-B", branch, "main")
        self.head = self.project.commit(files or {"tool.sh": f"# {branch}"})
        return self.site.open_pull(self.project.path, branch, **more)

    def push(self, number=1, files=None):
        self.project.commit(files or {"tool.sh": f"# after {self.head}"})
        self.head = self.site.update_pull(number, self.project.path)

    def until(self, condition, polling=True):
        """Lets the coordinator work until the condition holds. A real forge takes its time."""

        def holds():
            self.coordinator.settle(seconds=60 if polling else 0)
            return condition()

        return wait_for(holds, 30)

    def state(self, commit=None):
        return next((one["state"] for one in self.site.statuses(commit or self.head)[::-1]), None)

    def own_comments(self, number=1):
        return [one for one in self.site.comments(number) if one["user"]["login"] == "lab-bot"]

    def runs(self):
        return [run["status"] for run in self.coordinator.runs()]

    def problems(self):
        return self.coordinator.client.pages("/projects")[0]["problems"]


@contextmanager
def on_stand_in(coordinator, kind, running):
    with running as site:
        site.clock = lambda: coordinator.farm.clock.now().timestamp()
        yield Hosted(coordinator, kind, site)
