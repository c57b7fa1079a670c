"""The worker process: receives Celery tasks, then claims each attempt, runs it and reports over HTTP.

Jobs are threads of Celery's pool. They only wait on sockets, and every wait polls a deadline and a cancellation flag.
Celery cannot revoke a thread, so `phonerack cancel` reaches a job through the heartbeat. Attempts of untrusted workers,
and those that a heartbeat delivers, bypass the broker, so Celery's tools do not show them.
"""
