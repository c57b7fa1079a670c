"""Sends a digest by e-mail."""

import re
import smtplib
import ssl
from collections.abc import Sequence
from contextlib import closing, suppress
from datetime import datetime
from email.message import EmailMessage
from email.utils import format_datetime, parseaddr
from urllib.parse import unquote, urlsplit

from orchestrator.config.settings import Settings
from orchestrator.forges.http import RequestRejected
from orchestrator.reports.history.nightly_digest import Digest
from workers.common.errors import LabError, UsageError
from workers.common.text import shorten

_SMTP_TIMEOUT_S = 30
_SUBMISSION_PORT = 587
_MOST_MAIL = 100_000


def is_address(text: str) -> bool:
    return bool(re.fullmatch(r"[\w.!#$%&'*+/=?^`{|}~-]+@[\w.-]+", text, re.A))


def mail_settings(settings: Settings) -> tuple[str, str]:
    """Returns the SMTP server's URL and the sender. Raises UsageError if either is not configured."""
    if not (settings.smtp_url and settings.mail_from and is_address(parseaddr(settings.mail_from)[1])):
        raise UsageError("mail needs PHONERACK_SMTP_URL, and an address in PHONERACK_MAIL_FROM, on the coordinator")
    return settings.smtp_url, settings.mail_from


def send_mail(settings: Settings, recipients: Sequence[str], digest: Digest, name: str, date: datetime) -> None:
    url, sender = mail_settings(settings)
    message = EmailMessage()
    message["From"], message["To"], message["Date"] = sender, ", ".join(recipients), format_datetime(date)
    # A mail program would decode =?...?= into whatever it spells.
    message["Subject"] = shorten(digest.title, 200).replace("=?", "= ?")
    message["Message-ID"] = f"<{name}@{parseaddr(sender)[1].rpartition('@')[2]}>"
    message["Auto-Submitted"] = "auto-generated"
    message.set_content(digest.text(_MOST_MAIL), cte="quoted-printable")
    server = urlsplit(url)
    try:
        with closing(_connect(server.scheme, str(server.hostname), server.port)) as smtp:
            if server.scheme == "smtp" and (server.username or server.port == _SUBMISSION_PORT):
                smtp.starttls(context=ssl.create_default_context())
            if server.username:
                smtp.login(unquote(server.username), unquote(server.password or ""))
            refused = smtp.send_message(message)
            with suppress(OSError):
                smtp.quit()
    except OSError as error:
        raise LabError(f"the mail server {server.hostname} did not take it: {error}") from error
    if refused:  # no retry: the other recipients would get the mail twice
        raise RequestRejected(f"the mail server {server.hostname} refused {', '.join(refused)}")


def _connect(scheme: str, host: str, port: int | None) -> smtplib.SMTP:
    if scheme == "smtps":
        return smtplib.SMTP_SSL(host, port or 0, timeout=_SMTP_TIMEOUT_S, context=ssl.create_default_context())
    return smtplib.SMTP(host, port or 0, timeout=_SMTP_TIMEOUT_S)
