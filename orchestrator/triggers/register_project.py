"""Registers, lists and removes projects."""

import logging
import posixpath
import re
import secrets
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from pydantic import TypeAdapter, ValidationError
from sqlalchemy import func, select, update
from sqlalchemy.orm import Session

from orchestrator.api_models.projects import ProjectRequest, ProjectView, Registration, Secrets
from orchestrator.api_models.runs import NIGHTLY
from orchestrator.bisection.automatic_state import abandon
from orchestrator.config.schema import Name
from orchestrator.config.settings import PRIVATE_NETWORK, crosses_in_clear, is_web_address
from orchestrator.config.triggers import Nightly
from orchestrator.notify.mail import is_address, mail_settings
from orchestrator.notify.outbox import COMMENT, KEEP_TRYING, STATUS, send
from orchestrator.projects.context import FarmContext, LoadedProject, find_project
from orchestrator.scheduling.runs import cancel_run
from orchestrator.store.former_names import refuse_former_project
from orchestrator.store.history_tables import Alert
from orchestrator.store.secret_vault import KeyLost
from orchestrator.store.tables import Json, Run
from orchestrator.store.trigger_tables import ANSWERED, Night, Post, PullRequest, RegisteredProject
from orchestrator.triggers.nightly import next_slot, open_night, revision_to_test, set_schedule
from orchestrator.triggers.pull_requests.app_webhook import share_secret
from orchestrator.triggers.pull_requests.feedback import forget
from orchestrator.triggers.pull_requests.merge_queue import entries_of
from workers.build.git import is_url
from workers.common.errors import LabError, UsageError
from workers.common.secret_masking import without_login

# Defers work that the reply should not wait for.
Later = Callable[[Callable[[], None]], None]
_SHORTEST_SECRET = 16
_MOST_PROBLEMS = 5

log = logging.getLogger(__name__)


def register(farm: FarmContext, request: ProjectRequest, later: Later) -> RegisteredProject:
    """Registers or replaces a project. Nothing is stored unless its repository, config and forge token all work."""
    with farm.database.reading() as session:
        refuse_former_project(session, request.name)
        earlier = session.get(RegisteredProject, request.name)
    if earlier and not request.replace:
        raise UsageError(f"a project is already called '{request.name}'; --replace changes its settings")
    _check_request(farm, request)
    old = _if_decrypted(farm, request.name) if earlier else None
    project = farm.assemble(request.name, request.settings, _secrets(request, earlier, old))
    try:
        nightly, cursor = _try_out(project)
    except LabError as error:
        raise UsageError(str(error)) from error
    with farm.coordinator.changing() as session:
        moment = farm.clock.now()
        row = session.get(RegisteredProject, request.name)
        row = row or RegisteredProject(
            name=request.name, registered_at=moment, scheduled_since=moment, poll_cursor=cursor
        )
        if earlier and any(earlier.settings[key] != getattr(project.settings, key) for key in ("repo", "forge")):
            row.poll_cursor = cursor
            later(_leave_pull_requests(session, farm, row.name, old, "its project was changed"))
        row.settings, row.problems = project.settings.model_dump(), {}
        row.secrets = farm.database.vault.encrypt(project.secrets.model_dump())
        set_schedule(row, nightly, moment)
        session.add(row)
        share_secret(session, farm, row, is_given=bool(request.secrets.webhook_secret))
        # Retry unsent posts at once: the new settings may fix what blocked them.
        session.execute(update(Post).where(Post.project == row.name, Post.send_at.is_not(None)).values(send_at=moment))
    farm.config_read_at[row.name] = moment
    farm.has_news.set()
    return row


def _if_decrypted(farm: FarmContext, name: str) -> LoadedProject | None:
    """Loads a project, or returns None if its key is lost. Such a project can still be replaced or removed."""
    with suppress(KeyLost):
        return farm.project(name)
    return None


def _check_request(farm: FarmContext, request: ProjectRequest) -> None:
    settings, given = request.settings, request.secrets
    try:
        TypeAdapter(Name).validate_python(request.name)
    except ValidationError as error:
        raise UsageError(error.errors()[0]["msg"].removeprefix("Value error, ")) from None
    for url in filter(None, (settings.repo, settings.config_repo)):
        if not is_url(url):
            raise UsageError(f"{url} is not a git URL")
        if re.match(r"https?://[^/]*@|\w+://[^/:]*:[^/]*@", url, re.I):
            raise UsageError("a repository's URL is shown and logged, so leave the login out; use ssh, or a token")
    for url in filter(None, (settings.repo, settings.forge_api) if settings.forge else ()):
        if is_web_address(url) and crosses_in_clear(url) and not farm.settings.private_network:
            raise UsageError(f"{without_login(url)} would get the token unencrypted; use https://, {PRIVATE_NETWORK}")
    if wrong := [folder for folder in settings.folders if not (Path(folder).is_absolute() and Path(folder).is_dir())]:
        raise UsageError(f"{wrong[0]} is not the full path of a folder on the coordinator's host")
    if holders := [folder for folder in settings.folders if farm.settings.home.is_relative_to(Path(folder).resolve())]:
        raise UsageError(f"{holders[0]} holds the coordinator's own files and secrets; list a narrower folder")
    if settings.config != posixpath.normpath(settings.config) or settings.config.startswith("../"):
        raise UsageError(f"write the config's path plainly, with no . or .. in it: {settings.config}")
    if settings.config.startswith("/") and (settings.config_repo or settings.config_branch):
        raise UsageError("a config in a repository needs a path that starts at that repository's top")
    if wrong := [address for address in settings.mail_to if not is_address(address)]:
        raise UsageError(f"'{wrong[0]}' is not an e-mail address")
    if settings.mail_to:
        mail_settings(farm.settings)
    if given.digest_url and not is_web_address(given.digest_url):
        raise UsageError("the digest's URL must start with https:// or http://")
    if given.digest_url and crosses_in_clear(given.digest_url) and not farm.settings.private_network:
        raise UsageError(
            f"the digest's URL is a secret, and would be sent unencrypted; use https://, {PRIVATE_NETWORK}"
        )
    if settings.github_app and settings.forge != "github":
        raise UsageError("a GitHub App works only with GitHub")
    if given.webhook_secret and len(given.webhook_secret) < _SHORTEST_SECRET:
        raise UsageError(f"a webhook's secret needs at least {_SHORTEST_SECRET} random characters")


def _secrets(request: ProjectRequest, earlier: RegisteredProject | None, decrypted: LoadedProject | None) -> Secrets:
    """Returns the secrets to store: those in the request, plus the earlier ones that still apply."""
    given, old = request.secrets, decrypted.secrets if decrypted else Secrets()
    if not request.settings.forge:
        return Secrets(digest_url=given.digest_url)
    # A token goes only to the server that it was given for.
    server = ("repo", "forge", "forge_api")
    is_same = earlier and all(earlier.settings[key] == getattr(request.settings, key) for key in server)
    kept, as_app = old if is_same else Secrets(), request.settings.github_app
    return Secrets(
        forge_token=None if as_app else given.forge_token or kept.forge_token,
        github_app_key=(given.github_app_key or kept.github_app_key) if as_app else None,
        webhook_secret=given.webhook_secret or old.webhook_secret or secrets.token_hex(24),
        digest_url=given.digest_url,
    )


def _try_out(project: LoadedProject) -> tuple[Nightly | None, Json | None]:
    """Checks the forge, repository and config. Returns the nightly settings and the first polling cursor."""
    cursor = None
    if project.forge:
        project.forge.check()
        _, cursor = project.forge.changes(None)
    config = project.repositories.config(code := project.repositories.fetch()).project.config
    if config.project not in (None, project.name):
        raise UsageError(
            f"the config calls the project '{config.project}'; use that name, so that its runs share a history"
        )
    if config.nightly and not config.nightly.tag:  # a matching tag may not exist yet
        revision_to_test(code, config.nightly)
    return config.nightly, cursor


def _leave_pull_requests(
    session: Session, farm: FarmContext, name: str, project: LoadedProject | None, why: str
) -> Callable[[], None]:
    """Cancels and forgets the project's pull requests, and returns a function that sends their last posts.

    Those posts keep statuses from staying pending. Each gets one try, because the token is not kept.
    """
    for table in ANSWERED:
        for row in session.scalars(select(table).filter_by(project=name)).all():
            forget(session, farm, row, why)
    posts = session.scalars(select(Post).filter_by(project=name).where(Post.kind.in_((STATUS, COMMENT)))).all()
    for post in posts:
        session.delete(post)

    def send_the_rest() -> None:
        if not project:
            return
        for post in filter(lambda post: post.send_at and not farm.stopping.is_set(), posts):
            try:
                send(farm, project, post)
            except LabError as error:
                log.warning("a %s was not sent: %s", post.kind, error, extra={"project": project.name})

    return send_the_rest


def remove(farm: FarmContext, name: str, later: Later) -> None:
    """Removes a project, and cancels its automatic runs. Its results are kept."""
    project, why = _if_decrypted(farm, name), "its project was removed"
    with farm.coordinator.changing() as session:
        later(_leave_pull_requests(session, farm, name, project, why))
        for run in session.scalars(select(Run).filter_by(project=name, status="running", trigger=NIGHTLY)).all():
            cancel_run(run, why)
        for alert in session.scalars(select(Alert).filter_by(project=name).where(Alert.hunt.is_not(None))).all():
            abandon(session, alert, why)
        session.delete(find_project(session, name))


def ask_for_a_night(farm: FarmContext, name: str) -> None:
    """Queues a nightly run outside the schedule."""
    with farm.database.writing() as session:
        find_project(session, name)
        if night := open_night(session, name):
            raise UsageError(f"a night of {name} is under way" + (f", as run {night.run_id}" if night.run_id else ""))
        session.add(Night(project=name, created_at=farm.clock.now()))
    farm.has_news.set()


def _key_problems(farm: FarmContext, row: RegisteredProject) -> list[str]:
    try:
        farm.secrets_of(row)
    except KeyLost as error:
        return [str(error)]
    return []


def view_project(session: Session, farm: FarmContext, row: RegisteredProject) -> ProjectView:
    own = select(Post).filter_by(project=row.name).where(Post.queued_at > farm.clock.now() - 2 * KEEP_TRYING)
    posts = session.scalars(own.where(Post.problem.is_not(None)).order_by(Post.queued_at.desc()))
    pulls = session.scalars(select(PullRequest).filter_by(project=row.name).where(PullRequest.problem.is_not(None)))
    night = session.scalar(select(Night).filter_by(project=row.name).order_by(Night.id.desc()).limit(1))
    groups = (
        _key_problems(farm, row),
        [f"{activity}: {problem}" for activity, problem in row.problems.items()],
        [f"the last night could not start: {night.problem}"] if night and night.problem else [],
        [f"a {post.kind} {'waits' if post.send_at else 'was dropped'}: {post.problem}" for post in posts],
        [f"pull request {pull.number}: {pull.problem}" for pull in pulls],
        [
            f"pull request {one.number}, in the merge queue: {one.problem}"
            for one in entries_of(session, row.name)
            if one.problem
        ],
    )
    unsent = select(func.count()).where(Post.project == row.name, Post.send_at.is_not(None))
    return ProjectView(
        name=row.name,
        settings=Registration.model_validate(row.settings),
        has_digest_url=bool(row.secrets["digest_url"]),
        next_night=next_slot(row),
        unsent=session.scalar(unsent) or 0,
        problems=[problem for group in groups for problem in list(dict.fromkeys(group))[:_MOST_PROBLEMS]],
    )
