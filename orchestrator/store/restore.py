"""Makes a database that was restored from a backup safe to serve."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from orchestrator.store.tables import Token, now
from orchestrator.store.trigger_tables import Night, Post, RegisteredProject


def revoke_tokens_and_posts(session: Session) -> tuple[int, int]:
    """Revoke all tokens and withdraw all unsent posts, and return the number of each.

    Any token may have been revoked since the backup, and any post sent. This also closes the open nightly runs and
    restarts their schedules from the present.
    """
    moment = now()
    tokens = session.scalars(select(Token).filter_by(revoked_at=None)).all()
    for token in tokens:
        token.revoked_at = moment
    posts = session.scalars(select(Post).where(Post.send_at.is_not(None))).all()
    for post in posts:
        # Clearing the content lets the same message be queued again. `handle` still identifies its comment.
        post.send_at, post.problem, post.content = None, None, {}
    for night in session.scalars(select(Night).filter_by(closed=False)):
        night.closed = True
    for project in session.scalars(select(RegisteredProject)):
        project.scheduled_since = max(moment, project.scheduled_since)
    return len(tokens), len(posts)
