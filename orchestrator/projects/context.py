"""The services that all triggers share, and the code that loads a registered project and plans its runs."""

import logging
import threading
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import select
from sqlalchemy.orm import Session

from orchestrator.api_models.projects import Registration, Secrets
from orchestrator.api_models.runs import Invocation
from orchestrator.config.project import NAMES
from orchestrator.config.settings import Settings
from orchestrator.forges.gitea.forge import Gitea
from orchestrator.forges.github.forge import open_github
from orchestrator.forges.gitlab.forge import GitLab
from orchestrator.forges.http import CallThrottle, Throttles, WriteLimits
from orchestrator.forges.interface import Forge
from orchestrator.planning.plan import CandidatePhone
from orchestrator.projects.repositories import EffectiveConfig, Repositories
from orchestrator.scheduling.clock import Clock
from orchestrator.scheduling.coordinator import Coordinator
from orchestrator.scheduling.runs import Origin, Planned, plan_submission
from orchestrator.store.phones import FORGOTTEN, as_candidate
from orchestrator.store.run_views import NotFound
from orchestrator.store.tables import Phone
from orchestrator.store.trigger_tables import RegisteredProject
from orchestrator.submit.prepare import RunRequest, SubmissionBuilder
from orchestrator.submit.registered_files import confined_reader
from orchestrator.submit.revisions import GitSource
from orchestrator.submit.uploads import Uploader
from workers.common.blobs import hash_json
from workers.common.errors import PhonerackError
from workers.common.text import printable, suggest

FORGES: dict[str, Callable[[Registration, Secrets, Throttles], Forge]] = {
    "github": open_github,
    "gitea": Gitea,
    "gitlab": GitLab,
}

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class LoadedProject:
    """A registered project that is ready to use: its settings, decrypted secrets, forge client and repositories."""

    name: str
    settings: Registration
    secrets: Secrets
    forge: Forge | None
    repositories: Repositories


def find_project(session: Session, name: str) -> RegisteredProject:
    if found := session.get(RegisteredProject, name):
        return found
    raise NotFound(f"no project is called '{name}'; {suggest(name, session.scalars(select(RegisteredProject.name)))}")


def cause_of(error: Exception) -> str:
    """Returns an error's message for users. An unexpected error is logged in full, and gets a generic message."""
    if isinstance(error, PhonerackError | OSError):
        return printable(str(error))
    log.error("a trigger crashed", exc_info=error)
    return f"a fault in Phonerack ({type(error).__name__}); the coordinator's log has it"


class FarmContext:
    """The state that all triggers share: the coordinator, database, settings, clock and rate limiters."""

    def __init__(self, coordinator: Coordinator, settings: Settings, clock: Clock | None = None) -> None:
        self.coordinator = coordinator
        self.database = coordinator.database
        self.settings = settings
        self.clock = clock or Clock()
        self.stopping, self.has_news = threading.Event(), threading.Event()
        self.config_read_at: dict[str, datetime] = {}  # by project
        self._gates: dict[str, CallThrottle] = {}
        self._forges: dict[str, tuple[Registration, Secrets, Forge]] = {}  # by project

    def throttle_for(self, secret: str, limits: WriteLimits | None = None) -> CallThrottle:
        channel = hash_json(secret)
        gate = CallThrottle(channel, self.database, self.clock, limits or WriteLimits())
        return self._gates.setdefault(channel, gate)

    def _forge(self, name: str, settings: Registration, secrets: Secrets) -> Forge | None:
        """Returns the project's client. It is kept while nothing changes, so that it can remember its tokens."""
        if not settings.forge:
            return None
        kept = self._forges.get(name)
        if not kept or kept[:2] != (settings, secrets):
            kept = self._forges[name] = settings, secrets, FORGES[settings.forge](settings, secrets, self.throttle_for)
        return kept[2]

    def assemble(self, name: str, settings: Registration, secrets: Secrets) -> LoadedProject:
        """Makes a project ready to use. It makes no network call, since an unchecked delivery leads here."""
        forge = self._forge(name, settings, secrets)
        repositories = Repositories(settings, forge.git_login if forge else None, self.settings, self.stopping)
        return LoadedProject(name, settings, secrets, forge, repositories)

    def project(self, name: str) -> LoadedProject:
        with self.database.reading() as session:
            row = find_project(session, name)
        return self.assemble(name, Registration.model_validate(row.settings), self.secrets_of(row))

    def secrets_of(self, row: RegisteredProject) -> Secrets:
        return Secrets.model_validate(self.database.vault.decrypt(row.name, row.secrets))

    def note_problem(self, project: str, activity: str, problem: str | None) -> None:
        """Stores and logs the current problem of a project's activity. None clears it."""
        with self.database.reading() as session:
            if find_project(session, project).problems.get(activity) == problem:
                return
        with self.database.writing() as session:
            row = find_project(session, project)
            row.problems = {key: text for key, text in (row.problems | {activity: problem}).items() if text}
        if problem:
            log.warning("%s: %s", activity, problem, extra={"project": project})

    def link_to(self, run: int) -> str | None:
        return self.settings.public_url and f"{self.settings.public_url}/runs/{run}"

    def plan(
        self, project: LoadedProject, code: GitSource, config: EffectiveConfig, request: RunRequest, origin: Origin
    ) -> Planned:
        """Plans a run of a registered project. It stores the run's files too, which can take a long time."""

        def phones() -> list[CandidatePhone]:
            with self.database.reading() as session:
                known = session.scalars(select(Phone).where(Phone.state != FORGOTTEN))
                return [as_candidate(phone) for phone in known if phone.trusted == origin.trusted]

        uploader = Uploader(self.coordinator.blobs, self.settings.hash_cache, log.info)
        with confined_reader(config.place, project.settings.folders, self.settings.scratch) as read:
            commits = project.repositories.commits(code, config, origin)
            builder = SubmissionBuilder(config.project, request, self.settings, code, read, commits)
            submission = builder.submission(uploader, None, phones)
        path = project.settings.config
        is_in_repo = not (project.settings.config_repo or path.startswith("/"))
        typed = Invocation(has_config=is_in_repo, config=path if is_in_repo and path not in NAMES else None)
        submission = submission.model_copy(update={"project": project.name, "checkout": None, "invocation": typed})
        with self.database.reading() as session:
            return plan_submission(session, self.coordinator.blobs, submission, origin, self.coordinator.timing)
