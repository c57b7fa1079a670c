"""The worker process: takes hints from Celery, then claims, works and reports over HTTP."""
