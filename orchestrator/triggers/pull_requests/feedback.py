"""Reports to a pull request, through a status on its head commit and a single comment.

An entry of a merge queue gets only the status.
"""

import re
from dataclasses import dataclass
from typing import Self

from sqlalchemy import select
from sqlalchemy.orm import Session

from orchestrator.api_models.runs import RunView
from orchestrator.forges.interface import State
from orchestrator.notify.outbox import COMMENT, STATUS, find_post, queue
from orchestrator.projects.context import FarmContext, LoadedProject
from orchestrator.reports.markdown_escaping import literal
from orchestrator.reports.run import summary
from orchestrator.reports.run.markdown import render_markdown
from orchestrator.reports.run.serials import without_serials
from orchestrator.scheduling.runs import cancel_run
from orchestrator.store.run_views import find_run, view_run
from orchestrator.store.tables import Run
from orchestrator.store.trigger_tables import ANSWERED, Answered, PullRequest, QueueEntry
from workers.common.secret_masking import mask, without_login
from workers.common.text import printable, shorten

REQUEUE = "A maintainer can add the pull request to the merge queue again."
_STATES: dict[str, State] = {"passed": "success", "failed": "failure"}
_MILDEST_FIRST = ("success", "pending", "error", "failure")
_ROOM_TO_SPARE = 1000


def status_name(project: str) -> str:
    return f"phonerack/{project}"


def how_to_retry(row: Answered) -> str:
    if isinstance(row, QueueEntry):
        return REQUEUE
    return "A maintainer can comment `/phonerack rerun`."


@dataclass(frozen=True)
class Feedback:
    """A message for a pull request: a commit status and the text of a comment.

    Only feedback with `news` set creates the comment, because that notifies people. Other feedback only updates an
    existing comment.
    """

    commit: str
    state: State
    description: str
    text: str
    news: bool = False
    link: str | None = None

    @classmethod
    def plain(cls, commit: str, state: State, lead: str, cause: str, advice: str = "", *, news: bool = False) -> Self:
        """Builds feedback that explains why a commit has no verdict."""
        cause = shorten(" ".join(printable(cause).split()), 2000)
        text = f"**{lead}: {literal(cause)}.**\n`{commit[:7]}` has no verdict. {advice}".strip()
        return cls(commit, state, f"{lead}: {cause}", text, news)

    @classmethod
    def running(cls, commit: str, run: int, link: str | None) -> Self:
        text = f"**Testing `{commit[:7]}`, in run {run}.** The verdict will be here."
        return cls(commit, "pending", f"Run {run} is queued or running", text, link=link)

    @classmethod
    def unapproved(cls, commit: str) -> Self:
        text = (
            f"**Waiting for a maintainer: `{commit[:7]}` is from a fork, so nothing has run.**\n"
            "Its code would run on the farm's hosts and phones. Read it, then post this whole line as a comment:\n\n"
            f"```\n/phonerack approve {commit}\n```"
        )
        return cls(commit, "pending", "Waiting for a maintainer to approve this commit of a fork", text, news=True)

    @classmethod
    def unable(cls, commit: str, cause: str, advice: str) -> Self:
        """Builds feedback for a run that could not start."""
        return cls.plain(commit, "error", "Could not start", cause, advice, news=True)

    @classmethod
    def verdict(cls, run: RunView, link: str | None, most_bytes: int, advice: str) -> Self:
        state: State = "failure" if run.failing else _STATES.get(run.status, "error")
        text = render_markdown(run, link=link, most_bytes=most_bytes - _ROOM_TO_SPARE)
        text = f"{text.rstrip()}\n\n{advice}" if state == "error" else text
        description = f"{summary.verdict(run)}: {summary.cause(without_serials(run))}"
        return cls(str(run.head.commit), state, description, text, news=True, link=link)


def tell(session: Session, farm: FarmContext, pull: Answered, answer: Feedback) -> None:
    """Stores feedback, and queues its status and, for a pull request, its comment."""
    earlier, pull.commit = pull.commit, answer.commit
    description, text, run = _public(answer.description), _public(answer.text).rstrip(), pull.run and pull.run.id
    pull.status = {"state": answer.state, "description": description, "link": answer.link, "run": run, "report": text}
    for commit in dict.fromkeys((earlier, answer.commit)):
        update_status(session, farm, pull.project, commit)
    if isinstance(pull, PullRequest) and (answer.news or find_post(session, pull.project, COMMENT, pull.number)):
        marker = f"<!-- phonerack: {pull.project} -->"
        content = {"text": f"{text}\n\n{marker}", "marker": marker}
        queue(session, pull.project, COMMENT, pull.number, content, farm.clock.now())


def _public(text: str) -> str:
    """Masks secrets in text that anyone may read. URLs lose their login and their whole query string."""
    return mask(re.sub(r"(://[^\s`?]{1,2000})\?[^\s`]*", r"\1", without_login(text)))


def update_status(session: Session, farm: FarmContext, project: str, commit: str | None) -> None:
    """Queues a commit's status, choosing among all that have it as their head.

    Anyone can open a second pull request with the same head. A merge queue's entry wins, then an open pull request,
    then one with a run, then the most severe state.
    """

    def weight(row: Answered) -> tuple[bool, bool, bool, int]:
        is_open = (row.seen or {}).get("is_open", True)
        return isinstance(row, QueueEntry), is_open, bool(row.run), _MILDEST_FIRST.index(row.state or "pending")

    if (
        not commit
        or not (rows := with_commit(session, project, commit))
        or not (chosen := max(rows, key=weight)).status
    ):
        return
    pipelines = {str(row.number): id_ for row in rows if (id_ := (row.seen or {}).get("pipeline"))}
    number = chosen.number if isinstance(chosen, PullRequest) else None
    status = {"name": status_name(project), "number": number, "pipelines": pipelines, **chosen.status}
    queue(session, project, STATUS, commit, status, farm.clock.now())


def with_commit(session: Session, project: str, commit: str) -> list[Answered]:
    return [
        row for table in ANSWERED for row in session.scalars(select(table).filter_by(project=project, commit=commit))
    ]


def drop_run(session: Session, farm: FarmContext, pull: Answered, why: str) -> None:
    """Cancels and detaches the run, and says so if its verdict was not yet posted."""
    run, was_unanswered = pull.run, pull.unanswered
    pull.run, pull.unanswered = None, False
    if run:
        cancel_run(run, why)
        if was_unanswered:
            tell(session, farm, pull, Feedback.plain(run.head["commit"], "error", "Cancelled", why))


def forget(session: Session, farm: FarmContext, row: Answered, why: str) -> None:
    """Deletes a pull request or a queue's entry, cancels its run, and ends a status that would stay pending."""
    if row.state == "failure":  # a queue drops an entry at its first failure, and the cause must stay readable
        row.unanswered = False
    drop_run(session, farm, row, why)
    if row.commit and row.state == "pending" and (row.seen or {}).get("is_open", True):
        tell(session, farm, row, Feedback.plain(row.commit, "error", "Cancelled", why))
    session.delete(row)


class PostVerdicts:
    """The activity that queues the verdict for each row of `table` whose run has ended, or has begun to fail."""

    def __init__(self, farm: FarmContext, table: type[Answered]) -> None:
        self._farm = farm
        self._table = table
        newly_failing = Run.failing & (table.status["state"].as_string() == "pending")
        self._ended = select(table).join(Run).where(table.unanswered, (Run.status != "running") | newly_failing)

    def due(self, session: Session) -> set[str]:
        return set(session.scalars(self._ended.with_only_columns(self._table.project)))

    def work(self, project: LoadedProject) -> None:
        with self._farm.database.reading() as session:
            ended = session.scalars(self._ended.where(self._table.project == project.name)).all()
        for pull in ended:
            with self._farm.database.reading() as session:
                run = view_run(find_run(session, str(pull.run_id), whole=True))
            forge = project.forge
            answer = forge and Feedback.verdict(
                run, self._farm.link_to(run.id), forge.most_comment_bytes, how_to_retry(pull)
            )
            with self._farm.database.writing() as session:
                row = session.get(self._table, pull.id)
                if row and row.run_id == pull.run_id:  # otherwise a newer commit arrived meanwhile
                    row.unanswered = bool(answer) and run.status == "running"
                    if answer:
                        tell(session, self._farm, row, answer)
