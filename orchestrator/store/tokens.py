"""Creates, finds and revokes API tokens.

Only their hashes are stored. Tokens are random, so a fast hash is enough.
"""

import hashlib
import secrets

from sqlalchemy import select
from sqlalchemy.orm import Session

from orchestrator.api_models.farm import NewToken, TokenRequest, TokenRole, TokenView
from orchestrator.store.run_views import NotFound
from orchestrator.store.tables import Token, now
from workers.common.errors import UsageError
from workers.common.text import suggest


def new_secret() -> str:
    return f"prk_{secrets.token_urlsafe(32)}"


def digest(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="surrogateescape")).hexdigest()


def _live(session: Session) -> dict[str, Token]:
    return {token.name: token for token in session.scalars(select(Token).filter_by(revoked_at=None))}


def find_token(session: Session, sha256: str) -> TokenView | None:
    token = session.scalar(select(Token).filter_by(sha256=sha256, revoked_at=None))
    return TokenView.model_validate(token, from_attributes=True) if token else None


def create_token(session: Session, request: TokenRequest) -> NewToken:
    if request.name in _live(session):
        raise UsageError(f"a token is already called '{request.name}'; revoke it, or choose another name")
    secret, created_at = new_secret(), now()
    session.add(Token(name=request.name, role=request.role, sha256=digest(secret), created_at=created_at))
    return NewToken(**dict(request), created_at=created_at, revoked_at=None, token=secret)


def revoke_token(session: Session, name: str) -> None:
    live = _live(session)
    if name not in live:
        raise NotFound(f"no token is called '{name}'; {suggest(name, live)}")
    live[name].revoked_at = now()


def adopt_token(session: Session, role: TokenRole, secret: str) -> bool:
    """Store a token that the farm's owner chose, and revoke the one chosen before for that role.

    A token that was ever revoked stays revoked, and the result is then False.
    """
    name = f"initial-{role}"
    if not session.scalar(select(Token.id).filter_by(sha256=digest(secret))):
        if earlier := _live(session).get(name):
            earlier.revoked_at = now()
        session.add(Token(name=name, role=role, sha256=digest(secret)))
    return find_token(session, digest(secret)) is not None
