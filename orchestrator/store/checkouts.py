"""Chooses the project name for a config that has no `project` key."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from orchestrator.config.checkouts import Checkout
from orchestrator.store.former_names import current_project
from orchestrator.store.tables import KnownCheckout, Run
from workers.common.blobs import hash_json


def project_name(session: Session, name: str, checkout: Checkout | None) -> str:
    """Return the project name under which this checkout was first run.

    `name` is the config's `project`, or else its folder's name. It gets a suffix if another project has taken it. A
    name that was renamed leads to its successor.
    """
    given, name = name, current_project(session, name)
    if checkout is None or checkout.is_named:
        return name
    if row := session.get(KnownCheckout, checkout.folder):
        return row.project
    rows = session.scalars(select(KnownCheckout).order_by(KnownCheckout.seen_at))
    known = [(row.project, Checkout.model_validate(row.checkout)) for row in rows]
    namesakes = [other for project, other in known if project == name]
    # The project may have runs that predate the checkouts table.
    if not namesakes and session.scalar(select(Run.id).filter_by(project=name).limit(1)):
        return name
    if same := [project for project, other in known if checkout.is_same_project(other)]:
        return name if name in same else same[0]
    if any(checkout.is_other_repository(other) or _is_sibling(checkout, other) for other in namesakes):
        return current_project(session, f"{given}-{hash_json([checkout.root or checkout.remote, checkout.prefix])[:6]}")
    return name


def _is_sibling(checkout: Checkout, other: Checkout) -> bool:
    """Whether two checkouts are different folders of one repository, such as `a/bench` and `b/bench`."""
    return checkout.prefix != other.prefix and bool(checkout.root) and checkout.root == other.root


def remember_checkout(session: Session, project: str, checkout: Checkout | None) -> None:
    if checkout and not checkout.is_named:
        session.merge(KnownCheckout(folder=checkout.folder, project=project, checkout=checkout.model_dump()))
