"""Reports to a pull request, through a status on its head commit and a single comment."""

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
from orchestrator.store.trigger_tables import PullRequest
from workers.common.secret_masking import mask, without_login
from workers.common.text import printable, shorten

_STATES: dict[str, State] = {"passed": "success", "failed": "failure"}
_MILDEST_FIRST = ("success", "pending", "error", "failure")
_RERUN = "A maintainer can comment `/phonerack rerun`."
_ROOM_TO_SPARE = 1000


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
        text = f"**Testing `{commit[:7]}`, in run {run}.** This comment will have the verdict."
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
    def unable(cls, commit: str, cause: str, *, trying: bool) -> Self:
        """Builds feedback for a run that could not start. `trying` says whether it will be retried."""
        return cls.plain(
            commit, "error", "Could not start", cause, "The farm keeps trying." if trying else _RERUN, news=True
        )

    @classmethod
    def verdict(cls, run: RunView, link: str | None, most_bytes: int) -> Self:
        state: State = "failure" if run.failing else _STATES.get(run.status, "error")
        text = render_markdown(run, link=link, most_bytes=most_bytes - _ROOM_TO_SPARE)
        text = f"{text.rstrip()}\n\n{_RERUN}" if state == "error" else text
        description = f"{summary.verdict(run)}: {summary.cause(without_serials(run))}"
        return cls(str(run.head.commit), state, description, text, news=True, link=link)


def tell(session: Session, farm: FarmContext, pull: PullRequest, answer: Feedback) -> None:
    """Stores feedback on the pull request, and queues its status and comment."""
    earlier, pull.commit = pull.commit, answer.commit
    pull.status = {"state": answer.state, "description": _public(answer.description), "link": answer.link}
    for commit in dict.fromkeys((earlier, answer.commit)):
        update_status(session, farm, pull.project, commit)
    if answer.news or find_post(session, pull.project, COMMENT, pull.number):
        marker = f"<!-- phonerack: {pull.project} -->"
        content = {"text": f"{_public(answer.text).rstrip()}\n\n{marker}", "marker": marker}
        queue(session, pull.project, COMMENT, pull.number, content, farm.clock.now())


def _public(text: str) -> str:
    """Masks secrets in text that anyone may read. URLs lose their login and their whole query string."""
    return mask(re.sub(r"(://[^\s`?]{1,2000})\?[^\s`]*", r"\1", without_login(text)))


def update_status(session: Session, farm: FarmContext, project: str, commit: str | None) -> None:
    """Queues a commit's status, choosing among all the pull requests that have it as their head.

    Anyone can open a second pull request with the same head. An open one wins, then one with a run, then the most
    severe state.
    """

    def weight(pull: PullRequest) -> tuple[bool, bool, int]:
        return (
            (pull.seen or {}).get("is_open", True),
            bool(pull.run),
            _MILDEST_FIRST.index((pull.status or {})["state"]),
        )

    if commit and (pulls := session.scalars(select(PullRequest).filter_by(project=project, commit=commit)).all()):
        chosen = max(pulls, key=weight)
        pipelines = {str(pull.number): id_ for pull in pulls if (id_ := (pull.seen or {}).get("pipeline"))}
        status = {
            "name": f"phonerack/{project}",
            "number": chosen.number,
            "pipelines": pipelines,
            **(chosen.status or {}),
        }
        queue(session, project, STATUS, commit, status, farm.clock.now())


def drop_run(session: Session, farm: FarmContext, pull: PullRequest, why: str) -> None:
    """Cancels and detaches the pull request's run, and says so if its verdict was not yet posted."""
    run, was_unanswered = pull.run, pull.unanswered
    pull.run, pull.unanswered = None, False
    if run:
        cancel_run(run, why)
        if was_unanswered:
            tell(session, farm, pull, Feedback.plain(run.head["commit"], "error", "Cancelled", why))


class PostVerdicts:
    """The activity that queues the verdict for each pull request whose run has ended, or has had its first failure."""

    _NEWLY_FAILING = Run.failing & (PullRequest.status["state"].as_string() == "pending")
    _ENDED = select(PullRequest).join(Run).where(PullRequest.unanswered, (Run.status != "running") | _NEWLY_FAILING)

    def __init__(self, farm: FarmContext) -> None:
        self._farm = farm

    def due(self, session: Session) -> set[str]:
        return set(session.scalars(self._ENDED.with_only_columns(PullRequest.project)))

    def work(self, project: LoadedProject) -> None:
        with self._farm.database.reading() as session:
            ended = session.scalars(self._ENDED.where(PullRequest.project == project.name)).all()
        for pull in ended:
            with self._farm.database.reading() as session:
                run = view_run(find_run(session, str(pull.run_id), whole=True))
            forge = project.forge
            answer = forge and Feedback.verdict(run, self._farm.link_to(run.id), forge.most_comment_bytes)
            with self._farm.database.writing() as session:
                row = session.get_one(PullRequest, pull.id)
                if row.run_id == pull.run_id:  # otherwise a newer commit arrived meanwhile
                    row.unanswered = bool(answer) and run.status == "running"
                    if answer:
                        tell(session, self._farm, row, answer)
