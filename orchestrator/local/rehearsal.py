"""Plans a run as this home's coordinator would, in a transaction that is never committed."""

import dataclasses
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import select
from sqlalchemy.orm import Session

from orchestrator.config.settings import Settings
from orchestrator.planning.forecast import Forecast
from orchestrator.planning.plan import Candidate
from orchestrator.planning.submission import Submission
from orchestrator.scheduling import health, hosts
from orchestrator.scheduling.forecasting import Forecaster
from orchestrator.scheduling.runs import Origin, candidates, plan_submission
from orchestrator.scheduling.timing import Timing
from orchestrator.service.host import own_adb
from orchestrator.store.database import Database
from orchestrator.store.tables import Phone, Worker, now
from workers.blobs import BlobStore
from workers.build.tools import installed_tools, toolchain_identities
from workers.device.server import private_server
from workers.device.survey import survey
from workers.process import user_name
from workers.protocol import Heartbeat, Sighting
from workers.virtual.rack import virtual_phones

_WORKER = "(plan)"  # no real worker can have this name


@dataclass(frozen=True)
class Rehearsal:
    database: Database
    blobs: BlobStore
    beat: Heartbeat

    @contextmanager
    def _as_in_a_run(self) -> Iterator[Session]:
        """The records as they would be once this computer's worker had reported."""
        with self.database.writing() as session:
            try:
                for worker in session.scalars(select(Worker)).all():
                    hosts.lose(session, worker)
                for phone in session.scalars(select(Phone).where(Phone.held_until <= now())).all():
                    health.end_hold(phone)
                hosts.heartbeat(session, _WORKER, self.beat, Timing())
                yield session
            finally:
                session.rollback()

    def phones(self) -> list[Candidate]:
        with self._as_in_a_run() as session:
            return [phone for phone in candidates(session, Timing(), trusted=True) if phone.ready or phone.away]

    def forecast(self, submission: Submission) -> Forecast:
        with self._as_in_a_run() as session:
            planned = plan_submission(session, self.blobs, submission, Origin("cli", user_name()), Timing())
            return Forecaster(session, self.blobs, planned).forecast()


def _sightings(settings: Settings, virtual: Sequence[str], scratch: Path) -> list[Sighting]:
    with ExitStack() as stack:
        if not virtual:
            return survey(stack.enter_context(own_adb()))
        adb = stack.enter_context(private_server(scratch / "adb.log"))
        storage = settings.virtual if settings.virtual.exists() else scratch / "virtual"
        stack.enter_context(virtual_phones(adb, storage, virtual))
        return survey(adb)


@contextmanager
def rehearsal(settings: Settings, virtual: Sequence[str], scratch: Path) -> Iterator[Rehearsal]:
    """`virtual` lists profiles. A home that has no database does not get one."""
    phones = _sightings(settings, virtual, scratch)
    beat = Heartbeat(phones=phones, tools=installed_tools(), toolchains=toolchain_identities())
    is_new = not (settings.database_url or (settings.home / "phonerack.db").exists())
    with Database(dataclasses.replace(settings, home=scratch) if is_new else settings) as database:
        yield Rehearsal(database, BlobStore(settings.blobs), beat)
