"""The merge queue of the stand-in. Tests say when an entry is merged or dropped."""

from dataclasses import dataclass


@dataclass
class Entry:
    number: int
    target: str
    base: str
    head: str

    @property
    def ref(self):
        return f"refs/heads/gh-readonly-queue/{self.target}/pr-{self.number}-{self.base}"  # Reported: which hash it is.


class MergeQueue:
    def __init__(self, site):
        self._site = site
        self.entries = {}  # by number, in order

    def add(self, number, squash=False):
        """Returns the SHA of the group's commit."""
        site = self._site
        with site.acting():
            pull = site.pulls[number]
            ahead = [entry.head for entry in self.entries.values() if entry.target == pull.base]
            base = ahead[-1] if ahead else site.git.commit(f"refs/heads/{pull.base}")
            head = site.git.merge(base, pull.sha, f"Merge pull request {number} ({next(site.ids)})", squash)
            self.entries[number] = entry = Entry(number, pull.base, base, head)
            site.git.point(entry.ref, head)
            self._announce(entry, action="checks_requested")
        return head

    def merge(self, number):
        """Merges the first entry of its queue."""
        with self._site.acting():
            entry = self.entries[number]
            self._site.git.point(f"refs/heads/{entry.target}", entry.head)
            self.destroy(number, "merged")
            self._site.edit_pull(number, state="closed")

    def drop(self, number):
        """Takes an entry out, and makes new commits for those behind it."""
        with self._site.acting():
            behind = list(self.entries)[list(self.entries).index(number) + 1 :]
            self.destroy(number, "dequeued")
            for other in behind:
                self.destroy(other, "invalidated")
            for other in behind:
                self.add(other)

    def destroy(self, number, reason):
        with self._site.acting():
            entry = self.entries.pop(number)
            self._site.git.delete(entry.ref)
            self._announce(entry, action="destroyed", reason=reason)

    def _announce(self, entry, **payload):
        group = {"head_sha": entry.head, "head_ref": entry.ref, "base_sha": entry.base}
        group["base_ref"] = f"refs/heads/{entry.target}"
        self._site.announce("merge_group", "maintainer", payload | {"merge_group": group})
