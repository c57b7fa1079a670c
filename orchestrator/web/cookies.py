"""Session cookies and cross-site request forgery (CSRF) protection for the dashboard.

A cookie holds a token's hash and is signed. It cannot be used as a token, and it stops working when the token is
revoked.

A form is refused unless `Sec-Fetch-Site` or `Origin` shows that it came from one of these pages. So without TLS, a
proxy must pass `Host` on unchanged.
"""

import hashlib
import os
import secrets
from contextlib import suppress
from typing import Self

from fastapi import HTTPException, Request, Response
from itsdangerous import BadSignature, TimestampSigner

from orchestrator.config.settings import Settings

_LIFE_S = 30 * 86_400
_KEY_BYTES = 32


class Cookies:
    """Sets, reads and deletes the signed session cookie."""

    def __init__(self, key: bytes | None = None) -> None:
        self._signer = TimestampSigner(key or secrets.token_bytes(_KEY_BYTES), digest_method=hashlib.sha256)
        # Browsers share cookies between the ports of a host, which may serve several homes.
        self._name = f"phonerack-{self._signer.get_signature('name').hex()[:8]}"

    @classmethod
    def of_home(cls, settings: Settings) -> Self:
        """Uses a signing key that is stored in the Phonerack home, so that sessions survive a restart."""
        with open(settings.home / "cookies.key", "a+b", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            if file.tell() < _KEY_BYTES:
                file.write(secrets.token_bytes(_KEY_BYTES))
            file.seek(0)
            return cls(file.read(_KEY_BYTES))

    def give(self, request: Request, response: Response, sha256: str) -> None:
        """Sets the session cookie for the token with this hash."""
        # Behind a proxy, only the browser knows that it uses TLS.
        secure = request.headers.get("origin", "").startswith("https:")
        value = self._signer.sign(sha256).decode()
        # Lax, so that a link in a pull request or a digest opens signed in.
        response.set_cookie(self._name, value, _LIFE_S, httponly=True, samesite="lax", secure=secure)

    def take_back(self, response: Response) -> None:
        response.delete_cookie(self._name, httponly=True)

    def read(self, request: Request) -> str | None:
        """Returns the token hash in the request's cookie, or None if the cookie is missing, forged or expired."""
        with suppress(BadSignature):
            return self._signer.unsign(request.cookies.get(self._name, ""), _LIFE_S).decode()
        return None


def require_own_page(request: Request) -> None:
    """Rejects a cross-site request with a 403, based on its `Sec-Fetch-Site` or `Origin` header.

    A page cannot forge either header. Browsers send the first only over TLS or to loopback.
    """
    if site := request.headers.get("sec-fetch-site"):
        own = site == "same-origin"
    else:
        own = request.headers.get("origin", "").partition("://")[2] == request.headers.get("host")
    if not own:
        raise HTTPException(403, "this form did not come from one of Phonerack's own pages, so nothing was done")
