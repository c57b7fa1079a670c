"""The worker of a local run. Its settings come by environment, where other users cannot read the token."""

import os
import sys

from workers.startup import collect_less_often

if __name__ == "__main__":
    collect_less_often()
    from workers.agent.settings import WorkerSettings
    from workers.agent.worker import Worker, exit_at_once
    from workers.journal import log_to

    log_to(sys.stderr)
    Worker(WorkerSettings.model_validate_json(os.environ.pop("PHONERACK_WORKER_SETTINGS"))).run()
    exit_at_once()
