"""The state of the stand-in, and everything that a test can do to it."""

import itertools
import re
import secrets
import subprocess
import threading
import time
from dataclasses import dataclass, field

import httpx

from tests.support.github.git import BareRepository
from tests.support.gitlab.pipelines import Pipeline

BOT, PROJECT_ID, FORK_ID = "lab-bot", 4107, 5290
USER_IDS = {BOT: 11, "maintainer": 12, "reader": 13, "outsider": 14}
_QUICK_ACTION = re.compile(r"^/(approve|close|label|merge)(?: .*)?$", re.I | re.M)
_STATES = {"failed": "failure", "canceled": "error", "running": "pending"}


@dataclass
class MergeRequest:
    iid: int
    project_id: int
    branch: str
    target: str
    labels: list
    draft: bool
    sha: str | None = None
    state: str = "opened"
    updated: float = 0
    head_pipeline: Pipeline | None = None
    notes: dict = field(default_factory=dict)


class GitLab:
    def __init__(self, folder, url):
        self.url, self.api_url, self.full_name = url, f"{url}/api/v4", "acme/mobile/kernels"
        self.clone_url = f"{url}/{self.full_name}.git"
        self.token, self.scope = f"glpat-{secrets.token_hex(10)}", "api"
        self.roles = {BOT: 30, "maintainer": 40, "reader": 20}
        self.settings = {"builds_access_level": "enabled", "auto_devops_enabled": False, "ci_config_path": ""}
        self.clock, self.lock, self.git = time.time, threading.RLock(), BareRepository(folder)
        self.requests, self.pipelines, self.quick_actions, self.merged_results = {}, [], [], {}
        self.limited_until = 0
        self._ids, self._hook = itertools.count(3_100_000_001), None

    def push(self, work_tree, branch):
        return self.git.receive(work_tree, "HEAD", f"refs/heads/{branch}")

    def has_file(self, revision, path):
        asked = ["git", "-C", self.git.path, "cat-file", "-e", f"{revision}:{path}"]
        return subprocess.run(asked, capture_output=True, timeout=30).returncode == 0

    def open_pull(self, work_tree, branch, base="main", fork=False, labels=(), draft=False):
        number = len(self.requests) + 1
        request = MergeRequest(number, FORK_ID if fork else PROJECT_ID, branch, base, list(labels), draft)
        with self.lock:
            self.requests[number] = request
        self.update_pull(number, work_tree)
        return number

    def update_pull(self, number, work_tree):
        """The head pipeline stays, until the new commit has one."""
        request = self.requests[number]
        if request.project_id == PROJECT_ID:
            self.push(work_tree, request.branch)
        request.sha = self.git.receive(work_tree, "HEAD", f"refs/merge-requests/{number}/head")
        self.add_note(request, "maintainer", "added 1 commit", system=True)
        self._choose_head_pipelines()
        self._changed(request)
        return request.sha

    def edit_pull(self, number, state):
        self.requests[number].state = "opened" if state == "open" else state
        self._changed(self.requests[number])

    def _changed(self, request):
        request.updated = self.clock()
        self.deliver("Merge Request Hook", object_attributes={"id": 900 + request.iid, "iid": request.iid})

    # Notes

    def comment(self, number, user, body):
        note = self.add_note(self.requests[number], user, body)
        self.deliver("Note Hook", object_attributes={"id": note["id"]}, merge_request={"id": 1, "iid": number})
        return note["id"]

    def add_note(self, request, user, body, system=False):
        """A note within a minute of the last update does not count as one."""
        with self.lock:
            note = {"id": next(self._ids), "author": {"id": USER_IDS[user], "username": user}, "system": system}
            request.notes[note["id"]] = self.write_note(note, body)
            if self.clock() - request.updated > 60:
                request.updated = self.clock()
        return note

    def write_note(self, note, body):
        """Runs quick actions. Stricter than GitLab, which spares code blocks, it looks at every line."""
        body = body.replace("\r", "")
        self.quick_actions += _QUICK_ACTION.findall(body)
        note["body"] = _QUICK_ACTION.sub("", body).rstrip()
        return note

    def delete_comment(self, note_id):
        for request in self.requests.values():
            request.notes.pop(note_id, None)

    def comments(self, number):
        notes = [note for note in self.requests[number].notes.values() if not note["system"]]
        return [note | {"user": {"login": note["author"]["username"]}} for note in notes]

    # Pipelines

    def run_ci(self, number, kind="branch", in_parent=False, without_jobs="created", **jobs):
        """Starts a pipeline for the `branch`, the merge request's `head`, or its `merge` result."""
        request = self.requests[number]
        ref = request.branch if kind == "branch" else f"refs/merge-requests/{number}/{kind}"
        source, sha = "push" if kind == "branch" else "merge_request_event", request.sha
        if kind == "merge":
            self.merged_results[sha := secrets.token_hex(20)] = [self.git.commit(request.target), request.sha]
        pipeline = self.new_pipeline(PROJECT_ID if in_parent else request.project_id, sha, ref, source)
        pipeline.without_jobs = without_jobs
        pipeline.set_jobs(**jobs)
        self.deliver("Pipeline Hook", merge_request=None if kind == "branch" else {"iid": number})
        return pipeline

    def new_pipeline(self, project_id, sha, ref, source):
        tested = self.merged_results.get(sha, [sha])[-1]
        self.pipelines.insert(0, Pipeline(next(self._ids), project_id, sha, tested, ref, source, self.clock()))
        self._choose_head_pipelines()
        return self.pipelines[0]

    def pipelines_of(self, request):
        """Merge request pipelines first, and then the newest."""
        own = [one for one in self.pipelines if one.ref.startswith(f"refs/merge-requests/{request.iid}/")]
        return own + [
            one for one in self.pipelines if (one.project_id, one.ref) == (request.project_id, request.branch)
        ]

    def _choose_head_pipelines(self):
        for request in self.requests.values():
            current = (one for one in self.pipelines_of(request) if one.tested == request.sha)
            request.head_pipeline = next(current, request.head_pipeline)

    def may_merge(self, number):
        """As with the setting "Pipelines must succeed"."""
        request = self.requests[number]
        head = request.head_pipeline
        return bool(head) and (head.tested, head.status) == (request.sha, "success")

    def statuses(self, commit):
        """Phonerack's, in GitHub's words, from the commit's newest pipeline that has one."""
        jobs = [job for one in self.pipelines if one.tested == commit for job in one.jobs.values()]
        ours = [job for job in jobs if job["name"].startswith("phonerack/")]
        return [job | {"state": _STATES.get(job["status"], job["status"])} for job in ours[:1]]

    # The webhook

    def set_webhook(self, url, secret):
        self._hook = url, secret

    def deliver(self, event, **payload):
        if self._hook:
            headers = {"X-Gitlab-Event": event, "X-Gitlab-Token": self._hook[1]}
            httpx.post(self._hook[0], json=payload, headers=headers, trust_env=False, timeout=10).raise_for_status()
