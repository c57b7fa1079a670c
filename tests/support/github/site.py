"""The state of the stand-in, and everything that a test can do to it."""

import itertools
import secrets
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from tests.support.github.app import App
from tests.support.github.git import BareRepository
from tests.support.github.hooks import HOOK_ID, ONLY_FOR_APPS, Hook
from tests.support.github.limits import Limits, Refusal
from tests.support.github.merge_queue import MergeQueue
from tests.support.github.shapes import BOT, Comment, Pull, Shapes


class GitHub:
    def __init__(self, folder, url, enterprise):
        self.url, self.enterprise = url, enterprise
        self.api_url = f"{url}/api/v3" if enterprise else url
        self.full_name = "acme/kernels"
        self.token = f"github_pat_{secrets.token_hex(20)}"
        self.permissions = {BOT: "write", "maintainer": "maintain", "reader": "read", "triager": "triage"}
        self.clock = time.time
        self.refusals = []
        self.latency = 0.002  # real seconds for each API request, without which overlaps would seldom show
        self.down = False
        self.hold_deliveries = False
        self.git_gate = threading.Event()
        self.git_gate.set()
        self.git_requests = 0
        self.app, self.queue = App(self), MergeQueue(self)
        self.requests, self.deliveries, self.violations = [], [], []

        # The rest is for the other modules of this package.
        self.lock = threading.RLock()
        self.git, self.shapes, self.limits = BareRepository(folder), Shapes(self), Limits(self.violations)
        self.pulls, self.comments_by_id, self.statuses_by_sha = {}, {}, {}
        self.former_names, self.replies_to_lose = set(), []
        self.pushed = None
        self.ids = itertools.count(3_100_000_001)  # too large for a signed 32-bit column
        self._hook, self._outbox, self._latest = None, None, 0
        self._courier = ThreadPoolExecutor(1, "github-deliveries")

    def close(self):
        self._courier.shutdown(cancel_futures=True)

    @property
    def owner(self):
        return self.full_name.split("/")[0]

    @property
    def clone_url(self):
        return f"{self.url}/{self.full_name}.git"

    def role(self, login):
        return {name.lower(): role for name, role in self.permissions.items()}.get(login.lower())

    def rename(self, full_name):
        with self.lock:
            self.former_names = (self.former_names | {self.full_name.lower()}) - {full_name.lower()}
            self.full_name = full_name

    # Branches and pull requests

    def push(self, work_tree, branch, ref="HEAD"):
        """Returns the SHA."""
        with self.acting():
            return self._receive(work_tree, ref, f"refs/heads/{branch}")

    def open_pull(
        self, work_tree, branch, ref="HEAD", base="main", title=None, fork=False, labels=(), draft=False, user=None
    ):
        user = user or ("outsider" if fork else "maintainer")
        with self.acting():
            number = len(self.pulls) + 1
            origin = f"{user}/{self.full_name.split('/')[1]}" if fork else None
            title = title or f"Change {branch}"
            pull = Pull(number, user, title, branch, origin, base, self._tip(base), list(labels), draft)
            self._receive(work_tree, ref, pull.source)
            self._follow(pull)
            self.pulls[number] = pull
            pull.created = self._touch(pull)
            self._announce_pull(pull, "opened", user)
            for name in pull.labels:
                self._announce_pull(pull, "labeled", "maintainer", label=self.shapes.label(name))
        return number

    def update_pull(self, number, work_tree, ref="HEAD"):
        """Returns the SHA. A closed pull request does not follow until it is reopened."""
        with self.acting():
            pull = self.pulls[number]
            if pull.fork_deleted:
                raise ValueError(f"the fork of pull request {number} is gone")
            return self._receive(work_tree, ref, pull.source)

    def edit_pull(self, number, *, state=None, labels=None, draft=None, base=None, title=None, user="maintainer"):
        """One delivery for each thing that changes. `labels` is the whole new set."""
        if state not in (None, "open", "closed"):
            raise ValueError(f"no such state: {state}")
        with self.acting():
            pull = self.pulls[number]

            def changed(action, **fields):
                self._touch(pull)
                self._announce_pull(pull, action, user, **fields)

            if state == "open" and pull.state == "closed":
                pull.state, pull.closed = "open", None
                self._follow(pull)
                changed("reopened")
            changes = {}
            if base not in (None, pull.base):
                changes["base"] = {"ref": {"from": pull.base}, "sha": {"from": pull.base_sha}}
                pull.base, pull.base_sha = base, self._tip(base)
            if title not in (None, pull.title):
                changes["title"] = {"from": pull.title}
                pull.title = title
            if changes:
                changed("edited", changes=changes)
            if labels is not None:
                for name in [name for name in pull.labels if name not in labels]:
                    pull.labels.remove(name)
                    changed("unlabeled", label=self.shapes.label(name))
                for name in [name for name in labels if name not in pull.labels]:
                    pull.labels.append(name)
                    changed("labeled", label=self.shapes.label(name))
            if draft not in (None, pull.draft):
                pull.draft = draft
                changed("converted_to_draft" if draft else "ready_for_review")
            if state == "closed" and pull.state == "open":
                pull.state, pull.closed = "closed", self._touch(pull)
                self._announce_pull(pull, "closed", user)

    def delete_fork(self, number):
        """The pull request keeps its state and its head, and nothing is delivered."""
        with self.lock:
            pull = self.pulls[number]
            if not pull.fork:
                raise ValueError(f"pull request {number} is not from a fork")
            pull.fork_deleted = True
            self._touch(pull)

    def _tip(self, branch):
        if sha := self.git.commit(f"refs/heads/{branch}"):
            return sha
        raise ValueError(f"push the branch {branch} first")

    def _receive(self, work_tree, revision, ref):
        sha = self.git.receive(work_tree, revision, ref)
        self.pushed = self.clock()
        for pull in self.pulls.values():
            if pull.state == "open" and pull.source == ref and pull.sha != sha:
                before = pull.sha
                self._follow(pull)
                self._touch(pull)
                self._announce_pull(pull, "synchronize", pull.user, before=before, after=sha)
        return sha

    def _follow(self, pull):
        pull.sha, pull.base_sha = self.git.commit(pull.source), self._tip(pull.base)
        self.git.point(f"refs/pull/{pull.number}/head", pull.sha)

    def _touch(self, pull):
        """Quick changes run ahead of the clock, so no later change to any pull request may get an earlier time."""
        pull.updated = self._latest = max(int(self.clock()), self._latest, pull.updated + 1)
        return pull.updated

    # Comments and statuses

    def comment(self, number, user, body):
        with self.acting():
            now = self._touch(self.pulls[number])
            comment = Comment(next(self.ids), number, user, body, now, now)
            self.comments_by_id[comment.id] = comment
            self._announce_comment(comment, "created", user)
        return comment.id

    def edit_comment(self, comment_id, user, body):
        """The comment keeps its author, whoever edits it. Assumed: an edit or a deletion updates the pull request."""
        with self.acting():
            comment = self.comments_by_id[comment_id]
            if body != comment.body:
                changes = {"body": {"from": comment.body}}
                comment.body, comment.updated = body, self._touch(self.pulls[comment.number])
                self._announce_comment(comment, "edited", user, changes=changes)

    def delete_comment(self, comment_id):
        with self.acting():
            comment = self.comments_by_id.pop(comment_id)
            self._touch(self.pulls[comment.number])
            self._announce_comment(comment, "deleted", "maintainer")

    def comments(self, number):
        with self.lock:
            return [self.shapes.comment(comment) for comment in self.thread(number)]

    def thread(self, number):
        return [comment for comment in self.comments_by_id.values() if comment.number == number]

    def statuses(self, sha):
        with self.lock:
            return list(self.statuses_by_sha.get(sha, ()))

    # Faults

    def lose_next_reply(self, method, path_regex):
        """Searches `Call.path`. A request that is redirected, or refused before its route, does not use this up."""
        with self.lock:
            self.replies_to_lose.append((method.upper(), path_regex))

    def refuse(self, method, path_regex, status, message, times=1, **fields):
        with self.lock:
            self.refusals += [(method, path_regex, Refusal(status, message, **fields))] * times

    def limit_next(self, kind, seconds=60, status=403):
        """Refuses the next request that has the token, and all of them for `seconds` from then."""
        with self.lock:
            self.limits.plan(kind, seconds, status)

    # The webhook

    def set_webhook(self, url, secret, form=False, of_app=False):
        with self.acting():
            self._hook = Hook(url, secret, form, self.enterprise, of_app)
            self.announce("ping", "maintainer", self.shapes.ping(self._hook, HOOK_ID))

    def redeliver(self, delivery):
        """Sends even while deliveries are held, and to the webhook's present URL."""
        return self._hook.send(delivery)

    def wait_for_deliveries(self):
        """Until those that API requests have caused so far are sent."""
        self._courier.submit(int).result(120)

    @contextmanager
    def acting(self, background=False):
        """Holds the lock for a change, and delivers its events without it, since the receiver may call the API."""
        with self.lock:
            outer, outbox = self._outbox, []
            if outer is None:  # otherwise the enclosing change delivers
                self._outbox = outbox
            try:
                yield
            finally:
                self._outbox = outer
            if background:
                for delivery in outbox:
                    self._courier.submit(self.redeliver, delivery)
                return
        for delivery in outbox:
            self.redeliver(delivery)

    def announce(self, event, sender, payload):
        if self._hook is None or (event in ONLY_FOR_APPS and not self._hook.of_app):
            return
        organization = self.shapes.user(self.owner)
        common = {
            "repository": self.shapes.repository(),
            "organization": {name: organization[name] for name in ("login", "id", "node_id", "avatar_url")},
            "sender": self.shapes.user(sender),
        }
        delivery = self._hook.prepare(event, payload | common)
        self.deliveries.append(delivery)
        if not self.hold_deliveries:
            self._outbox.append(delivery)

    def _announce_pull(self, pull, action, sender, **fields):
        payload = {"action": action, "number": pull.number, "pull_request": self.shapes.pull(pull), **fields}
        self.announce("pull_request", sender, payload)

    def _announce_comment(self, comment, action, sender, **fields):
        issue = self.shapes.issue(self.pulls[comment.number])
        payload = {"action": action, "issue": issue, "comment": self.shapes.comment(comment), **fields}
        self.announce("issue_comment", sender, payload)
