"""A scheduler in this process, with workers and commands in processes that tests may kill."""

import asyncio
import multiprocessing
import os
import sys
import tempfile
import threading
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import dask.config
from distributed import SchedulerPlugin, Worker

from scalable_pot import _version
from scalable_pot._cli import main

BLOCK_ROWS, BLOCKS = 1024, 4
TIMEOUT = 180  # only ever reached by a failing test

# Forking from a process that has the imports behind it saves seconds for each process.
_processes = multiprocessing.get_context("forkserver")
_processes.set_forkserver_preload(["tests.failures.preload"])


def until(condition):
    deadline = time.monotonic() + TIMEOUT
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


class Trigger(SchedulerPlugin):
    """Counts finished tasks, and acts in mid-pass while the scheduler stands still."""

    def __init__(self, scheduler):
        self.scheduler = scheduler
        self.reset()

    def reset(self, after=None, action=None):
        self.after, self.action = after, action
        self.by_worker, self.by_stage, self.acted = Counter(), Counter(), threading.Event()

    def transition(self, key, start, finish, *args, worker=None, **kwargs):
        if (start, finish) != ("processing", "memory"):
            return
        state = self.scheduler.workers[worker]
        self.by_worker[state.name] += 1
        self.by_stage[key[0].rpartition("-")[0].replace("_", " ")] += 1
        is_due = self.action and self.by_stage[self.after[0]] >= self.after[1]
        if is_due and state.processing and not self.acted.is_set():
            self.action(state.name)
            self.acted.set()


@dataclass
class Command:
    process: multiprocessing.Process
    log: Path

    def send(self, number):
        os.kill(self.process.pid, number)

    def wait(self):
        self.process.join(TIMEOUT)
        return self.process.exitcode

    @property
    def output(self):
        return self.log.read_text()

    def succeeds(self):
        assert self.wait() == 0, self.output
        return self

    def fails(self, status, words):
        assert self.wait() == status, self.output
        assert "Traceback" not in self.output
        assert words in self.output.splitlines()[-1]


class Bed:
    def __init__(self, cluster, folder):
        self.scheduler, self.folder = cluster.scheduler, folder
        self.trigger = Trigger(self.scheduler)
        self.scheduler.add_plugin(self.trigger)
        self.workers, self.commands = {}, []

    def add_worker(self, setup=None, threads=1, port=0):
        """Returns its process id, which is also its name."""
        process = _processes.Process(
            target=_work, args=(self.scheduler.address, self.folder, setup, threads, port)
        )
        process.start()
        self.workers[process.pid] = process
        until(lambda: process.pid in self.scheduler.aliases)
        return process.pid

    def kill_workers(self, *names):
        for name in names or list(self.workers):
            self.workers.pop(name).kill()

    def staff(self, count):
        while len(self.workers) > count:
            self.kill_workers(max(self.workers))
        while len(self.workers) < count:
            self.add_worker()
        until(lambda: len(self.scheduler.workers) == count)

    def start(self, *arguments, after=None, action=None):
        """Run the command, and call `action(worker)` after a (stage, count) of tasks."""
        until(self.is_clean)
        self.trigger.reset(after, action)
        return self.start_beside(*arguments)

    def start_beside(self, *arguments):
        log = self.folder / f"command-{len(self.commands)}.log"
        arguments = [*map(str, arguments), "--scheduler", self.scheduler.address]
        command = Command(_processes.Process(target=_command, args=(arguments, log)), log)
        self.commands.append(command)
        command.process.start()
        return command

    def signal(self, number):
        """An action that sends a signal to the command."""
        return lambda _: self.commands[-1].send(number)

    def acted(self):
        until(lambda: self.trigger.acted.is_set() or not self.commands[-1].process.is_alive())
        assert self.trigger.acted.is_set(), self.commands[-1].output

    def is_clean(self):
        workers = list(self.scheduler.workers.values())
        return not self.scheduler.tasks and not any(worker.has_what for worker in workers)

    def stop_commands(self):
        for command in self.commands:
            command.process.kill()


def downgrade():
    _version.__version__ = "0.0.1"


def other_zarr():
    os.chdir(tempfile.mkdtemp(dir="."))
    metadata = Path("zarr-9.9.dist-info", "METADATA")
    metadata.parent.mkdir()
    metadata.write_text("Name: zarr\nVersion: 9.9")
    sys.path.insert(0, os.getcwd())


def uninstall():
    for name in [name for name in sys.modules if name.startswith("scalable_pot")]:
        sys.modules[name] = None


def _work(address, folder, setup, threads, port):
    async def serve():
        options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "memory_limit": "4GB"}
        worker = Worker(address, name=os.getpid(), nthreads=threads, port=port, **options)
        async with worker:
            await worker.finished()

    os.chdir(folder)
    if setup:
        setup()
    _write_to(os.devnull)
    asyncio.run(serve())


def _command(arguments, log):
    _write_to(log)
    dask.config.set({"scalable-pot.block-rows": BLOCK_ROWS, "scalable-pot.lease-seconds": 1})
    main(arguments)


def _write_to(path):
    file = os.open(path, os.O_WRONLY | os.O_CREAT)
    os.dup2(file, 1)
    os.dup2(file, 2)
