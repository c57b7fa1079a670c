"""Gives queued work to free phones and hosts, as attempts."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from orchestrator.scheduling.leases import give_up, live_attempts
from orchestrator.scheduling.timing import Timing
from orchestrator.store.tables import Attempt, Build, Job, Run, Worker, now
from workers.device.survey import READY


def match(session: Session, timing: Timing) -> None:
    moment = now()
    alive = set(session.scalars(select(Worker.name).where(Worker.seen_at >= moment - timing.lease)))
    live = live_attempts(session)
    busy_phones = {attempt.phone_id for attempt in live}
    # One build at a time on a host: a build uses all of its cores.
    building = {attempt.worker for attempt in live if attempt.build_id}

    def start(work: Build | Job, worker: str, **ids: int | str) -> None:
        work.status = "running"
        session.add(Attempt(worker=worker, expires_at=moment + timing.lease, **ids))

    builds = select(Build).filter_by(status="queued").join(Run).order_by(Run.priority.desc(), Build.id)
    for build in session.scalars(builds).all():
        # A host with a phone of that target is the likeliest to have its toolchain.
        hosts = {job.phone.worker for job in build.run.jobs if job.target == build.target} & alive
        if free := sorted(str(host) for host in hosts - building):
            if build.not_before <= moment:
                start(build, free[0], build_id=build.id)
                building.add(free[0])
        elif not hosts:
            give_up(build, "no worker is left to build it")

    jobs = select(Job).filter_by(status="queued").join(Job.run).order_by(Run.priority.desc(), Job.id)
    for job in session.scalars(jobs).all():
        phone = job.phone
        if phone.state == READY and phone.worker in alive:
            if phone.id not in busy_phones and job.not_before <= moment:
                start(job, phone.worker, job_id=job.id, phone_id=phone.id)
                busy_phones.add(phone.id)
        elif moment - phone.seen_at > timing.absence:
            give_up(job, "; ".join(filter(None, [job.reason, "the phone went away and did not come back"])))
