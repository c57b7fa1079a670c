"""The worker process. Its settings come by environment, where other users cannot read the token."""

import os

from workers.agent.worker import WorkerSettings, run_worker

if __name__ == "__main__":
    run_worker(WorkerSettings.model_validate_json(os.environ.pop("PHONERACK_WORKER_SETTINGS")))
