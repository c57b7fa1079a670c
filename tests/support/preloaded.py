"""Imported once by the process that commands are forked from: the work that each of them would repeat."""

import gc
import importlib
import os
import tempfile
from contextlib import suppress
from pathlib import Path

from orchestrator.api_models.runs import RunView
from orchestrator.reports.run.html import render_html
from tests.support.desk import open_desk
from tests.support.projects import Project
from tests.support.warmth import keep_warm

# The programs' own modules, and those that their libraries import only when first used.
_MODULES = """
    pytest orchestrator.cli.app orchestrator.cli.support.session orchestrator.hosting.embedded_api workers.agent.worker
    celery.app.amqp celery.app.task celery.apps.worker celery.backends.base celery.concurrency.solo
    celery.events.dispatcher celery.fixups.django celery.loaders.app celery.result celery.worker.autoscale
    celery.worker.components celery.worker.consumer celery.worker.strategy kombu.transport.redis pydantic.v1
"""


def _rehearse_a_run():
    with tempfile.TemporaryDirectory() as folder:
        for name in [name for name in os.environ if name.startswith("PHONERACK_")]:
            del os.environ[name]
        os.environ["PHONERACK_HOME"] = f"{folder}/home"
        project = Project(Path(folder, "project"))
        project.commit({})
        with open_desk(project) as desk:
            desk.submit()
            desk.call("GET", "/runs/1/progress")
            desk.work_off()
            render_html(RunView(**desk.run()))


for name in _MODULES.split():
    with suppress(ImportError):  # which costs only time
        importlib.import_module(name)
keep_warm()
_rehearse_a_run()
gc.freeze()  # or a fork's first collection would copy every page
