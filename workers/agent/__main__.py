"""The worker process. Its settings come by environment, where other users cannot read the token."""

import os

from workers.startup import collect_less_often

if __name__ == "__main__":
    collect_less_often()
    from workers.agent.worker import WorkerSettings, run_worker

    run_worker(WorkerSettings.model_validate_json(os.environ.pop("PHONERACK_WORKER_SETTINGS")))
