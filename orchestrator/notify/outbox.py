"""The outbox: keeps statuses, comments and digests in the database until they are delivered.

Statuses, comments and digests wait in the database until their receiver has them, and a newer one replaces one that was
not sent. A post that fails is tried again, at most 15 min apart, for 7 days. One that the forge calls invalid is
dropped after 2 min. `project list` shows what waits and why, and `/metrics` has `phonerack_unsent_posts`.

A post is queued in the transaction that made it true. It can arrive twice if the coordinator dies while it sends; a
mail then has the same Message-ID.
"""

import logging
import uuid
from datetime import datetime, timedelta

from sqlalchemy import select
from sqlalchemy.orm import Session

from orchestrator.forges.http import Postponed, RequestRejected
from orchestrator.forges.interface import Status
from orchestrator.notify.chat import send_to_chat
from orchestrator.notify.mail import send_mail
from orchestrator.projects.context import FarmContext, LoadedProject, cause_of
from orchestrator.reports.history.nightly_digest import Digest
from orchestrator.scheduling.clock import is_due, next_try
from orchestrator.store.tables import Json
from orchestrator.store.trigger_tables import Post

STATUS, COMMENT, MAIL, CHAT = "status", "comment", "mail", "chat"
KEEP_TRYING = timedelta(days=7)
# How long to retry a rejected post. A forge can reject one briefly, until it knows the commit or pull request.
# A rejected mail is not retried, because some recipients may have it already.
_DOUBT_A_REJECTION = {STATUS: timedelta(minutes=2), COMMENT: timedelta(minutes=2)}

log = logging.getLogger(__name__)


def find_post(session: Session, project: str, kind: str, subject: object) -> Post | None:
    return session.scalar(select(Post).filter_by(project=project, kind=kind, subject=str(subject)))


def queue(session: Session, project: str, kind: str, subject: object, content: Json, moment: datetime) -> None:
    """Queues a post, replacing any earlier one of the same kind and subject.

    Call it in the transaction that stores what the post reports, so that the post is neither lost nor sent early.
    """
    post = find_post(session, project, kind, subject) or Post(project=project, kind=kind, subject=str(subject))
    if post.content != content or post.problem:
        post.content, post.version, post.problem = content, (post.version or 0) + 1, None
        post.queued_at = post.send_at = moment
        session.add(post)


def queue_digest(session: Session, project: LoadedProject, night: int, digest: Digest, moment: datetime) -> None:
    # Every try uses the same Message-ID, so a mail that is sent twice shows once.
    content = {"digest": digest.model_dump(), "id": uuid.uuid4().hex}
    for kind, wanted in ((MAIL, project.settings.mail_to), (CHAT, project.secrets.digest_url)):
        if wanted:
            queue(session, project.name, kind, night, content, moment)


class PostOutbox:
    """The activity that sends queued posts of the given `kinds`, and retries those that fail.

    Each receiver has its own instance, so that an outage of one does not delay the others.
    """

    def __init__(self, farm: FarmContext, *kinds: str) -> None:
        self._farm = farm
        self._unsent = select(Post.id, Post.project, Post.send_at).where(
            Post.kind.in_(kinds), Post.send_at.is_not(None)
        )

    def _waiting(self, session: Session) -> list[tuple[int, str]]:
        moment, rows = self._farm.clock.now(), session.execute(self._unsent.order_by(Post.send_at, Post.id))
        return [(post, project) for post, project, send_at in rows if send_at and is_due(send_at, moment)]

    def due(self, session: Session) -> set[str]:
        return {project for _, project in self._waiting(session)}

    def work(self, project: LoadedProject) -> None:
        with self._farm.database.reading() as session:
            waiting = [post for post, owner in self._waiting(session) if owner == project.name]
        for post_id in waiting:
            with self._farm.database.reading() as session:
                post = session.get_one(Post, post_id)
            if self._farm.stopping.is_set():
                return
            self._deliver(project, post)

    def _deliver(self, project: LoadedProject, post: Post) -> None:
        handle, problem, again = post.handle, None, None
        try:
            handle = send(self._farm, project, post)
        except Exception as error:
            moment, problem = self._farm.clock.now(), cause_of(error)
            patience = _DOUBT_A_REJECTION.get(post.kind) if isinstance(error, RequestRejected) else KEEP_TRYING
            if patience and moment - post.queued_at < patience:
                again = error.until if isinstance(error, Postponed) else next_try(post.queued_at, moment)
            if problem != post.problem:
                log.warning("a %s was not sent: %s", post.kind, problem, extra={"project": project.name})
        with self._farm.database.writing() as session:
            row = session.get_one(Post, post.id)
            row.handle = handle
            if row.version == post.version:
                row.problem, row.send_at = problem, again


def send(farm: FarmContext, project: LoadedProject, post: Post) -> str | None:
    """Sends one post. For a comment, returns the handle with which to edit it later."""
    forge, url, content = project.forge, project.secrets.digest_url, post.content
    if post.kind == COMMENT and forge:
        return forge.put_comment(int(post.subject), content["text"], content["marker"], post.handle)
    if post.kind == STATUS and forge:
        forge.set_status(Status(commit=post.subject, **content))
    elif post.kind == MAIL and project.settings.mail_to:
        digest = Digest.model_validate(content["digest"])
        send_mail(farm.settings, project.settings.mail_to, digest, content["id"], post.queued_at)
    elif post.kind == CHAT and url:
        send_to_chat(url, Digest.model_validate(content["digest"]), farm.throttle_for(url))
    return None
