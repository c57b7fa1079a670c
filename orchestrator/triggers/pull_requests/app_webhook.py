"""A GitHub App has one webhook, so all of its projects share an address and a secret."""

from contextlib import suppress

from sqlalchemy import select
from sqlalchemy.orm import Session

from orchestrator.api_models.projects import Registration
from orchestrator.forges.github.rest_api import locate
from orchestrator.projects.context import FarmContext
from orchestrator.store.secret_vault import KeyLost
from orchestrator.store.trigger_tables import RegisteredProject


def projects_of_app(session: Session, app: str) -> list[RegisteredProject]:
    rows = session.scalars(select(RegisteredProject).order_by(RegisteredProject.name))
    return [row for row in rows if row.settings.get("github_app") == app]


def share_secret(session: Session, farm: FarmContext, row: RegisteredProject, *, is_given: bool) -> None:
    """Gives a project the secret of its App's other projects, or if it was given one, gives that to them."""

    def server(project: RegisteredProject) -> str:
        settings = Registration.model_validate(project.settings)
        return locate(settings.repo, settings.forge_api)[0]

    same_id = projects_of_app(session, app) if (app := row.settings["github_app"]) else []
    for other in [other for other in same_id if other is not row and server(other) == server(row)]:
        source, target = (row, other) if is_given else (other, row)
        with suppress(KeyLost):
            secret = {"webhook_secret": farm.secrets_of(source).webhook_secret}
            target.secrets = farm.database.vault.encrypt(farm.secrets_of(target).model_dump() | secret)
