"""Imported once by the process that commands are forked from: the work that each of them would repeat."""

import gc
import importlib
from contextlib import suppress

from sqlalchemy.orm import configure_mappers

# The command's own modules, and those that its libraries import only when first used.
_MODULES = """
    pytest orchestrator.cli.app orchestrator.cli.session orchestrator.local.records
    anyio._backends._asyncio celery.app.amqp celery.app.task celery.backends.base celery.events.dispatcher
    celery.fixups.django celery.loaders.app celery.result httpcore kombu.transport.redis pydantic.v1 sqlite3
    uvicorn.lifespan.off uvicorn.loops.auto uvicorn.protocols.http.auto
"""

for name in _MODULES.split():
    with suppress(ImportError):  # which costs only time
        importlib.import_module(name)
configure_mappers()
gc.freeze()  # or a fork's first collection would copy every page
