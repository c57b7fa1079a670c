"""Keeps Phonerack to one comment on a pull request, on any forge."""

from collections.abc import Callable
from contextlib import suppress

from orchestrator.forges.interface import Comment, ForgeNotFound


def put_own_comment(
    marker: str,
    handle: str | None,
    comments: Callable[[], list[Comment]],
    own_name: Callable[[], str],
    write: Callable[[str | None], str],
) -> str:
    """Implements `Forge.put_comment`. `write` edits a comment by its handle, or creates one. It returns the handle."""
    with suppress(ForgeNotFound):
        if handle:
            return write(handle)
    # The comment may exist although the forge's reply was lost, so search for the marker. Check the author too:
    # anyone can type the marker, and the token could edit their comment.
    marked = [comment for comment in comments() if comment.text.rstrip().endswith(marker)]
    us = own_name() if marked else None
    return write(next((str(comment.id) for comment in marked if comment.author.name == us), None))
