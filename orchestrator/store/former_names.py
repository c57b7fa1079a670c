"""Looks up today's names of projects and suites that were renamed or merged, for whatever arrives with an old one."""

from collections.abc import Iterable

from sqlalchemy import select
from sqlalchemy.orm import Session

from orchestrator.store.tables import FormerName
from workers.common.errors import UsageError


def current_project(session: Session, name: str) -> str:
    return session.scalar(select(FormerName.successor).filter_by(project=name, suite="")) or name


def former_suites(session: Session, project: str) -> dict[str, str]:
    """Return today's name for each former name of the project's suites."""
    own = select(FormerName.suite, FormerName.successor).where(FormerName.project == project, FormerName.suite != "")
    return dict(session.execute(own).all())


def refuse_former_project(session: Session, name: str) -> None:
    if (current := current_project(session, name)) != name:
        advice = f"use that name, or free the old one with `phonerack project delete {name}`"
        raise UsageError(f"project '{name}' is now called '{current}'; {advice}")


def refuse_former_suites(session: Session, names: Iterable[tuple[str, str]]) -> None:
    """Raise if any project or suite, of these pairs, has a new name."""
    for project, suite in sorted(set(names)):
        refuse_former_project(session, project)
        if row := session.get(FormerName, (project, suite)):
            advice = f"use that name, or free the old one with `phonerack suite delete {suite}`"
            raise UsageError(f"suite '{suite}' of {project} is now called '{row.successor}'; {advice}")
