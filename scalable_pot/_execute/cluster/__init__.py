"""Runs passes on a Dask cluster, as a guest that leaves nothing behind on it."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager
from typing import Any, TypeVar

from dask.sizeof import sizeof
from dask.task_spec import DataNode
from distributed import Client, get_worker, worker_client
from distributed.comm.core import CommClosedError

from scalable_pot._errors import RunError
from scalable_pot._execute.blocks import Blocks, Pieces, new_keys
from scalable_pot._execute.cluster.dispatcher import Dispatcher
from scalable_pot._execute.cluster.supervisor import Supervisor
from scalable_pot._execute.cluster.workers import (
    check_scheduler,
)
from scalable_pot._execute.passes import Pass
from scalable_pot._execute.runner import MESSAGE_BYTES, TASKS_PER_THREAD, Runner, equal_runs

T = TypeVar("T")

# Each task costs the scheduler a millisecond or two. Beyond this many, a thread gets only one.
_CHEAP_TASKS = 64


class ClusterRunner(Runner):
    is_remote = True

    def __init__(self, client: Client) -> None:
        super().__init__()
        self._dispatcher = Dispatcher(client)
        self._cleanup = ExitStack()
        with _explained():
            check_scheduler(client)
        if _is_in_a_task():  # whose thread the passes may need, so give it up while waiting
            self._cleanup.enter_context(worker_client())

    @property
    def threads(self) -> int:
        with _explained():
            return len(self._dispatcher.seats())

    def require(self, paths: Mapping[str, str], memory: tuple[int, int] = (0, 0)) -> None:
        self._dispatcher.roster.require(paths, memory)
        with _explained():
            self._dispatcher.roster.update()

    def all_see(self, path: str) -> bool:
        return self.threads > 0 and self._dispatcher.roster.all_see(path)

    def runs(self, blocks: int) -> list[range]:
        threads = self.threads
        each = min(max(_CHEAP_TASKS // threads, 1), TASKS_PER_THREAD)
        return equal_runs(range(blocks), each * threads)

    def spread(self, values: Sequence[T]) -> Blocks[T]:
        tasks, runs, pieces = self.runs(len(values)), [], []
        with _explained():
            for task, worker in zip(tasks, self._dispatcher.deal(len(tasks)), strict=True):
                size = max(MESSAGE_BYTES // max(sizeof(values[block]) for block in task), 1)
                for run in (task[first : first + size] for first in range(0, len(task), size)):
                    # Scattered data dies with its worker, whereas a task's result is made again.
                    (key,) = new_keys("share", 1)
                    graph = {key: DataNode(key, list(values[run.start : run.stop]))}
                    runs.append(run)
                    pieces += self._dispatcher.submit(graph, [key], {key: worker})
        return Pieces(runs, pieces)

    def close(self) -> None:
        with self._cleanup:
            self._dispatcher.close()
            super().close()

    def _run(self, work: Pass) -> Any:
        runs = self.runs(work.blocks)
        with _explained(), self.progress.stage(work.stage, work.blocks) as report:
            return Supervisor(work, self._dispatcher).run(runs, report)


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except (CancelledError, CommClosedError) as error:
        cause = " ".join(str(error).split())
        raise RunError(f"lost the scheduler, or it cancelled the run: {cause}") from error


def _is_in_a_task() -> bool:
    try:
        return get_worker() is not None
    except ValueError:
        return False
