"""A real farm that is given jobs while its parts are broken, in an order that a seed decides."""

import itertools
import json
import random
import signal
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import replace

import psycopg

from orchestrator.config.project import load_project
from orchestrator.config.settings import Settings
from orchestrator.submit.prepare import RunRequest, SubmissionBuilder
from orchestrator.submit.uploads import Uploader
from tests.support import servers
from tests.support.audit import TOOL, audit
from tests.support.farm import running_farm
from tests.support.helpers import wait_for
from tests.support.projects import COMMAND, Project
from workers.agent.celery_task import make_celery
from workers.common.errors import LabError
from workers.protocol import TASK, queue_of
from workers.virtual.phone import VirtualPhone
from workers.virtual.profiles import PROFILES

LEASE_S = 5
OF_HOSTS = ("kill_worker", "freeze_worker", "restart_coordinator", "restart_database", "restart_redis", "flush_redis")
OF_PHONES = ("unplug_in_push", "unplug_in_launch", "fill_disk")
_DISK_BYTES, _MODEL_BYTES = 12_000_000, 1_000_000
_CONFIG = """
project: chaos
models: {m: {path: model.bin}}
builds: {tool: {run: cp tool.sh version $OUT}}
measure: {launches: 2, warmup: 0, max_pairs: 8, informing: [launch, phone]}
suites:
  main:
    build: tool
    runtime: command
    phones: PHONES
    matrix: {cell: CELLS}
    with:
      run: sh tool.sh {cell}
      model: m
      metrics:
        gops: {regex: 'GOPS=(\\d+)', better: higher}
        launch: {regex: 'LAUNCH=(\\d+)', better: higher}
        phone: {regex: 'PHONE=(\\d+)', better: higher}
"""


class TrappedPhone(VirtualPhone):
    """While `trap` is "push" or "launch", its cable is pulled in the middle of the next one."""

    trap = None

    def _find_service(self, name):
        service = super()._find_service(name)
        if self.trap == "launch" and b"sh tool.sh" in name:
            self.trap = None
            threading.Timer(0.03, self._pull).start()
        elif self.trap == "push" and name.startswith(b"sync"):
            self.trap = None
            return lambda stream: (stream.read(1), self._pull())
        return service

    def _pull(self):
        with suppress(LabError):
            self.unplug()
        self.pulled.set()


class Chaos:
    def __init__(self, stack, folder, seed, hosts, phones_each, command):
        self._folder, self._seed, self._over = folder, seed, threading.Event()
        self.done, self.runs, self.phones = Counter(), {}, {}
        self.database = stack.enter_context(servers.running(servers.Postgres, False))
        flags = ("--lease", f"{LEASE_S}s", "--quarantine", "1s", "--absence", "2m")
        self.farm = farm = stack.enter_context(running_farm(folder, self.database.url(), *flags, command=command))
        names = [f"host{number}" for number in range(hosts)]
        for number in range(hosts * phones_each):
            profile = replace(PROFILES[("flagship", "midrange")[number % 2]], storage_bytes=_DISK_BYTES)
            phone = stack.enter_context(TrappedPhone(folder / f"phone{number}", profile, f"CHAOS{number}"))
            (phone.system.folder / "data/local/tmp/number").write_text(str(number))
            phone.pulled, self.phones[phone] = threading.Event(), farm.adb(names[number // phones_each])
            phone.plug_in(self.phones[phone])
        for name, neighbours in zip(names, list(self.phones)[::phones_each][1:] + list(self.phones)[:1], strict=True):
            # Each host also sees a phone of the next one, as over Wi-Fi.
            farm.add_worker(name, "--boot-timeout", "4s", "--connect", neighbours.adb_serial)
        self._project = Project(folder / "project")
        self._project.commit({"tool.sh": TOOL, "version": "0", ".gitignore": "model.bin\nphonerack.yml"})
        self._project.commit({"version": "1"})
        farm.wait_until_ready()

    def run(self, jobs, faults, doubled_share, seconds):
        """Until that many jobs are submitted and each fault has struck, and then until the queue is empty."""
        self._end = time.monotonic() + seconds
        lanes = [[name for name in kinds if name in faults] for kinds in (OF_HOSTS[:2], OF_HOSTS[2:], OF_PHONES)]
        drained = threading.Event()
        with ThreadPoolExecutor(len(lanes) + 1) as pool:
            threads = [pool.submit(self._strike, lane) for lane in lanes if lane]
            threads.append(pool.submit(self._double_messages, doubled_share, drained))
            try:
                self._feed(lambda: sum(self.runs.values()) >= jobs and all(map(self.done.get, faults)), threads)
                self._over.set()
                with suppress(AssertionError):  # the audit counts what never ended
                    wait_for(
                        lambda: not self._count("runs where status = 'running'") or time.sleep(0.2), self._left_s()
                    )
            finally:
                self._over.set()
                drained.set()
            for thread in threads:
                thread.result()

    def _left_s(self):
        return max(0, self._end - time.monotonic())

    def _query(self, sql):
        with suppress(psycopg.OperationalError), psycopg.connect(self.database.url(), connect_timeout=5) as connection:
            return connection.execute(sql).fetchall()

    def _count(self, rows):
        return (self._query(f"select count(*) from {rows}") or [[10**6]])[0][0]

    def _feed(self, is_enough, threads):
        chance, settings = random.Random(self._seed), Settings(self._folder / "submitter")
        settings.home.mkdir()
        while not is_enough() and self._left_s() and not any(thread.done() for thread in threads):
            if self._count("jobs where status in ('waiting', 'queued')") >= len(self.phones):
                time.sleep(0.3)
                continue
            if chance.random() < 0.05:
                self._project.commit({"version": str(chance.random())})
            paired, pooled = chance.random() < 0.2, chance.random() < 0.3
            config = _CONFIG.replace("PHONES", "{one_per: model}" if pooled or paired else "{}")
            self._project.write({"phonerack.yml": config.replace("CELLS", "[1]" if paired else "[1, 2]")})
            (self._project.path / "model.bin").write_bytes(chance.randbytes(_MODEL_BYTES))
            request = RunRequest(base="HEAD~1" if paired else None, priority=chance.choice(["high", "normal", "low"]))
            builder = SubmissionBuilder(load_project(self._project.path / "phonerack.yml"), request, settings)
            submission = builder.submission(Uploader(self.farm.client, settings.hash_cache, print), None, list)
            number = json.loads(self.farm.client.call("POST", "/runs", submission))["id"]
            jobs = self.farm.get(f"/runs/{number}")["jobs"]
            self.runs[number] = len({job["device"]["model"] for job in jobs} if pooled or paired else jobs)

    def _double_messages(self, share, drained):
        """A copy goes to the attempt's own worker, perhaps long after, and another to the wrong one."""
        chance, seen = random.Random(f"{self._seed} messages"), set()
        with make_celery(self.farm.redis.url) as celery:
            while not drained.wait(0.1):
                for attempt, worker in self._query("select id, worker from attempts order by id desc limit 30") or ():
                    if chance.random() < (share / 200 if attempt in seen else share):
                        with suppress(Exception):  # Redis may be down
                            for name in (worker, chance.choice(list(self.farm.workers))):
                                celery.send_task(TASK, args=[attempt], queue=queue_of(name))
                            self.done["double_message"] += 1
                    seen.add(attempt)

    def _strike(self, names):
        chance = random.Random(f"{self._seed} {names}")
        for name in itertools.chain.from_iterable(chance.sample(names, len(names)) for _ in itertools.count()):
            # Once each kind has struck, the farm gets longer to work in between.
            if self._over.wait(chance.uniform(4, 16) if self.done[name] else chance.uniform(0.5, 2)):
                return
            self.done[name] += getattr(self, name)(chance) is not False

    def _busy_worker(self, chance):
        busy = self._query(
            "select distinct worker from attempts where ended_at is null and owner is not null order by 1"
        )
        return self.farm.workers[chance.choice(busy)[0]] if busy else None

    def kill_worker(self, chance):
        if not (worker := self._busy_worker(chance)):
            return False
        worker.kill()
        self._over.wait(chance.choice([0, LEASE_S + 1]) if self.done["kill_worker"] else 0)
        worker.start()
        worker.wait_until_ready()
        return True

    def freeze_worker(self, chance):
        if not (worker := self._busy_worker(chance)):
            return False
        worker.send(signal.SIGSTOP)
        time.sleep(LEASE_S + chance.uniform(2, 4))
        worker.send(signal.SIGCONT)
        return True

    def restart_coordinator(self, _):
        self.farm.coordinator.kill()
        self.farm.coordinator.start()
        self.farm.coordinator.wait_until_ready()

    def restart_database(self, chance):
        self.database.stop()
        time.sleep(chance.uniform(0, 2))
        self.database.start()

    def restart_redis(self, chance):
        self.farm.redis.stop()
        time.sleep(chance.uniform(0, 2))
        self.farm.redis.start()

    def flush_redis(self, _):
        with self.farm.redis.client() as client:
            for _ in range(100):  # a message is there for a millisecond, so once would catch none
                client.flushall()
                time.sleep(0.005)

    def _unplug(self, chance, trap):
        phone = chance.choice(list(self.phones))
        phone.pulled.clear()
        phone.trap = trap
        phone.pulled.wait(5)
        phone.trap = None
        if struck := phone.pulled.wait(0.5):
            time.sleep(chance.uniform(0.2, 3))
            phone.plug_in(self.phones[phone])
        return struck

    def unplug_in_push(self, chance):
        return self._unplug(chance, "push")

    def unplug_in_launch(self, chance):
        return self._unplug(chance, "launch")

    def fill_disk(self, chance):
        filler, full = chance.choice(list(self.phones)).system.folder / "data/filler", "reason like '%storage%is full%'"
        before = self._count(f"attempts where {full}")
        filler.write_bytes(bytes(_DISK_BYTES))
        time.sleep(3)
        filler.unlink()
        return 10**6 > self._count(f"attempts where {full}") > before


def run_chaos(
    folder,
    *,
    seed,
    jobs,
    hosts=2,
    phones_each=2,
    faults=OF_HOSTS + OF_PHONES,
    doubled_share=0.2,
    seconds=240,
    command=COMMAND,
):
    """Returns what the audit found, and how often each fault struck."""
    with ExitStack() as stack:
        chaos = Chaos(stack, folder, seed, hosts, phones_each, command)
        chaos.run(jobs, faults, doubled_share, seconds)
        with psycopg.connect(chaos.database.url()) as connection:
            return audit(connection, chaos.runs, [phone.system.folder for phone in chaos.phones]), chaos.done
