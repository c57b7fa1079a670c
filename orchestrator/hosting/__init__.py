"""Starts the coordinator, the broker and workers, either for one command or as long-running services.

A farm runs them as services, with `phonerack serve` and `phonerack worker`. A local `phonerack run` starts the same
code for one command: the coordinator on a thread, and the broker, the worker, adb and any virtual phones as processes.
Those end when the command does, even after `kill -9`, and the next command cancels a run that was left behind. The
processes start first, and load while the command loads the coordinator. So `run` imports SQLAlchemy, FastAPI and Celery
only through `orchestrator/hosting/local_coordinator.py`.

A local run copies its files straight into the blob store, which its worker reads too. It never links them, because a
later edit would change a model that a baseline launches again. Its broker is a private `redis-server` if one is on
PATH, and otherwise a temporary SQLite file.
"""
