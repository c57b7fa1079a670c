"""Starts the worker of a local run.

Its settings come in an environment variable, so that other users cannot read the token.
"""

import os
import sys

from workers.common.loading import loading
from workers.common.logging import log_to

if __name__ == "__main__":
    log_to(sys.stderr)
    with loading():
        from workers.agent.settings import WorkerSettings
        from workers.agent.worker import WorkerAgent, exit_at_once

        agent = WorkerAgent(WorkerSettings.model_validate_json(os.environ.pop("PHONERACK_WORKER_SETTINGS")))
    agent.run()
    exit_at_once()
