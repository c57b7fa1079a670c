"""How Celery is set up."""

from celery.backends.base import DisabledBackend

from workers.agent.celery_task import make_celery


def test_another_projects_variables_are_ignored(monkeypatch):
    for name in ("BROKER_URL", "BROKER_READ_URL", "BROKER_WRITE_URL", "RESULT_BACKEND", "LOADER"):
        monkeypatch.setenv(f"CELERY_{name}", "another-project")
    with make_celery("memory://") as app:
        assert {app.connection_for_read().transport_cls, app.connection_for_write().transport_cls} == {"memory"}
        assert isinstance(app.backend, DisabledBackend)
