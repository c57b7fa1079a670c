"""The worker process: receives Celery tasks, then claims each attempt, runs it and reports over HTTP."""
