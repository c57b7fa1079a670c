"""The scheduler: assigns builds and jobs, manages leases and phone health, and judges finished runs.

Design decisions:

- Celery runs each attempt, and SQL decides who may. The task holds only the attempt's number, and a second claim of it
  is refused, so a message that is delivered twice does no harm. Celery's late acknowledgements, time limits and
  revoking are not used, because they run long jobs twice and leave subprocesses alive.
- The heartbeat is the safety net. The coordinator sends an unclaimed task once more, and then names it in its reply to
  the worker's heartbeat. It does so at once while the broker is down. Untrusted workers get all their attempts that
  way, because the broker would let them read and send other workers' tasks.
- A lease lasts 90 s, and one heartbeat renews all of a host's leases. Partial unique indexes allow one live attempt for
  each phone, job and build. A worker whose lease has ended can record nothing. SQL cannot stop a frozen worker from
  touching its phone, so the phone has a lock of its own.
- A repair is an attempt, so it keeps jobs off its phone. The worker knows the remedies, and the coordinator keeps the
  phone's health.
- A user's lease is an attempt too. Its holder renews the lease, and its worker the attempt. Without a farm it is only
  the lock on the phone, because a home has one coordinator at a time, and leases must not wait for each other.
- The coordinator owns the build cache. Workers report their toolchains, so the coordinator can give both sides the same
  one, and find builds to reuse. A host checks that such a build's inputs are unchanged there.
"""
