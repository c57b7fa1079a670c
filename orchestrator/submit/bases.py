"""Resolves `--base` to a commit."""

from orchestrator.api_models.runs import Revision
from orchestrator.submit.revisions import GitSource
from workers.common.errors import UsageError


def _is_branch(source: GitSource, name: str) -> bool:
    git = source.repository
    if name in ("HEAD", "@"):
        return False
    tag = git.commit_of(f"refs/tags/{name}")
    for kind in ("heads", "remotes") if tag else ():
        if git.commit_of(f"refs/{kind}/{name}"):
            raise UsageError(f"'{name}' is both a tag and a branch; write tags/{name} or {kind}/{name}")
    full = git.try_git("rev-parse", "--verify", "--quiet", "--symbolic-full-name", "--end-of-options", name)
    return (full or "").startswith(("refs/heads/", "refs/remotes/"))


def merge_base(source: GitSource, tip: Revision, head: Revision) -> Revision:
    git, ends = source.repository, (str(tip.commit), str(head.commit))
    shared = git.try_git("merge-base", *ends)
    as_given = f"`--base {ends[0][:12]}` compares with its tip"
    # In a shallow clone, a history that is cut off before it meets the other one can hide a later merge base.
    if git.is_shallow() and (not shared or git.git("rev-list", "--max-parents=0", *ends, f"^{shared}")):
        raise UsageError(
            f"this clone is too shallow to show where {head.name} left {tip.name};"
            f" `git fetch --unshallow` gets the history, and {as_given}"
        )
    if not (found := shared and source.revision(shared)):
        raise UsageError(f"{head.name} shares no history with {tip.name}, so they have no merge base; {as_given}")
    return found.model_copy(update={"name": tip.name, "merge_base": True})


def find_base(source: GitSource, name: str, head: Revision) -> Revision | None:
    """Resolves a base's name, or returns None if it is unknown.

    A branch, or git's `main...topic`, means the merge base with the head. Anything else is taken as given.
    """
    left, dots, right = name.partition("...")
    if not (tip := source.revision(left)):
        return None
    if not source.has_history:
        is_branch = dots or source.has_branch(left)
        return (
            Revision(name=left, commit="unknown", merge_base=True) if is_branch and tip.commit != head.commit else tip
        )
    if not dots:
        return merge_base(source, tip, head) if head.commit and _is_branch(source, name) else tip
    other = source.revision(right) if right else head
    if not (other and head.commit):
        return None
    found = merge_base(source, tip, head)
    if merge_base(source, tip, other).commit != found.commit:
        raise UsageError(f"{right} is not the revision under test; write `phonerack run {right} --base {left}`")
    return found
