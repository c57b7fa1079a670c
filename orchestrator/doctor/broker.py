"""Checks the configured broker, or else the one that a local run would start."""

import shutil
from collections.abc import Iterator

from orchestrator.doctor.runner import installing, misread, said_by, starting
from workers.checkup.results import DoctorCheck, failure, ok
from workers.common.errors import LabError
from workers.common.secret_masking import without_login

START_REDIS = starting("Redis", "redis-server", "redis", "PHONERACK_BROKER_URL")


def _local() -> DoctorCheck:
    if not (program := shutil.which("redis-server")):
        return ok("broker", "local runs use a temporary SQLite file")
    try:
        said_by([program, "--version"])
    except LabError as error:
        return failure(
            "broker", str(error), "Remove it, or install it again. " + installing("redis", "brew install redis")
        )
    return ok("broker", f"local runs start {program} for themselves")


def check_broker(url: str | None) -> Iterator[DoctorCheck]:
    if not url:
        yield _local()
        return
    if refusal := misread("broker", "PHONERACK_BROKER_URL", url, "/?#"):
        yield refusal
        return
    from orchestrator.scheduling.dispatch import BrokerRefusedLogin, declare_queue  # Celery is slow to load

    where = "Redis at " + without_login(url).partition("://")[2].partition("?")[0]
    try:
        declare_queue(url, "doctor")
        yield ok("broker", where)
    except LabError as error:
        refused = isinstance(error, BrokerRefusedLogin)
        advice = "Put its password in PHONERACK_BROKER_URL, as in redis://:PASSWORD@HOST." if refused else START_REDIS
        yield failure("broker", f"{where}: {error.__cause__ or error}", advice)
