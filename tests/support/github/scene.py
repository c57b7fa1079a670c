"""A coordinator with a project on the stand-in for GitHub. The test plays the workers and the clock."""

from contextlib import contextmanager
from dataclasses import dataclass

import pytest

from tests.support.coordinator import TWO_CELLS, PlayedCoordinator, phone
from tests.support.github import GitHub, running_github

RULES = """
builds: {tool: {dir: .}}
suites:
  cpu: &suite {build: tool, runtime: command, with: {run: sh tool.sh}}
  npu: *suite
  long: *suite
pull_requests:
  - {suites: cpu, paths: ["!docs/", "!*.md"], drafts: false}
  - {suites: npu, paths: [src/npu/]}
  - {suites: long, labels: Benchmark, branches: "ma*"}
"""


@dataclass
class Scene:
    coordinator: PlayedCoordinator
    github: GitHub
    secret: str = ""
    hook: str = ""
    as_app: bool = False

    def register(self, **more):
        github = self.github
        login = {"secrets": {"forge_token": github.token}}
        if self.as_app:
            login = {"github_app": str(github.app.id), "secrets": {"github_app_key": github.app.pem}}
        api = {} if github.enterprise else {"forge_api": github.api_url}
        return self.coordinator.register(github.clone_url, forge="github", **api | login | more)

    def open(self, files=None, branch="topic", **more):
        project = self.coordinator.project
        project.git("checkout", "--quiet", "-B", branch, "main")
        self.head = project.commit(files or {"tool.sh": f"# {branch}"})
        return self.github.open_pull(project.path, branch, **more)

    def push(self, number=1, files=None):
        self.coordinator.project.commit(files or {"tool.sh": f"# after {self.head}"})
        self.head = self.github.update_pull(number, self.coordinator.project.path)
        return self.head

    def push_main(self, files):
        self.coordinator.project.git("checkout", "--quiet", "main")
        self.coordinator.project.commit(files)
        return self.github.push(self.coordinator.project.path, "main")

    def settle(self, **span):
        self.coordinator.settle(**span)
        self.github.wait_for_deliveries()
        self.coordinator.settle()

    def status(self, commit=None):
        """The state and description of the commit's last status, or of its last check run in a status's words."""
        if self.as_app:
            run = self.github.app.runs_of(commit or self.head)[-1]
            states = {None: "pending", "action_required": "error", "success": "success", "failure": "failure"}
            return states[run["conclusion"]], run["output"]["title"]
        last = self.github.statuses(commit or self.head)[-1]
        return last["state"], last["description"]

    def comments(self, number=1):
        us = self.github.app.login if self.as_app else "lab-bot"
        return [one["body"] for one in self.github.comments(number) if one["user"]["login"] == us]

    def statuses_of_runs(self):
        return [run["status"] for run in self.coordinator.runs() if run["trigger"] == "pull_request"]

    def suites(self):
        return self.coordinator.call("GET", "/runs/last")["suites"]

    def problems(self):
        return self.coordinator.client.pages("/projects")[0]["problems"]


@contextmanager
def open_scene(coordinator, tmp_path, options):
    with running_github(tmp_path / "github", options.get("enterprise", False)) as github:
        github.clock = lambda: coordinator.farm.clock.now().timestamp()
        coordinator.project.commit({"phonerack.yml": options.get("config", TWO_CELLS)})
        github.push(coordinator.project.path, "main")
        scene = Scene(coordinator, github, as_app=options.get("app", False))
        added = scene.register()
        scene.secret, scene.hook = added["webhook_secret"], coordinator.url + added["webhook_path"]
        github.requests.clear()  # among them, the writes that tried the token
        if not options.get("unreachable"):
            github.set_webhook(scene.hook, scene.secret, form=github.enterprise, of_app=scene.as_app)
        coordinator.beat(phones=[phone()])
        coordinator.settle()
        yield scene
        assert github.violations == [], github.violations


def scenes(*options):
    return pytest.mark.parametrize("scene", options, indirect=True, ids=lambda option: "-".join(option) or "usual")
