"""Runs tasks on this process's threads."""

import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import CancelledError
from typing import Any, TypeVar, cast

import dask.config
import dask.core
import dask.system
import dask.threaded
from dask.task_spec import DataNode

from scalable_pot._errors import InputError
from scalable_pot._execute.blocks import Blocks
from scalable_pot._execute.program import Key, Node
from scalable_pot._execute.runner import Monitor, Round, Runner
from scalable_pot._interrupts import off_main_thread

T = TypeVar("T")

_SURELY_FITS = 2**28  # bytes


class ThreadRunner(Runner):
    def __init__(self) -> None:
        super().__init__()
        self._lock = threading.Lock()
        self._on_progress: Callable[[Any, int], None] | None = None  # of the round that is running

    @property
    def threads(self) -> int:
        return int(dask.config.get("num_workers", None) or dask.system.CPU_COUNT)

    def require(self, paths: Mapping[str, str], memory: tuple[int, int] = (0, 0)) -> None:
        self.require_memory(*memory)

    def require_memory(self, per_task: int, shared: int) -> None:
        if (needed := self.threads * per_task + shared) < _SURELY_FITS:
            return
        from distributed.system import MEMORY_LIMIT  # knows containers, and is slow to import

        if needed > MEMORY_LIMIT:
            raise InputError(
                f"this job needs {needed / 1e9:.2g} GB, and this machine has "
                f"{MEMORY_LIMIT / 1e9:.2g} GB for {self.threads} thread(s); use fewer positives or "
                "columns, fewer threads (Dask's num_workers), or a machine with more memory"
            )

    def spread(self, values: Sequence[T]) -> Blocks[T]:
        return Blocks.of(values)

    def _monitor(self) -> Monitor:
        return self._advance

    def _advance(self, key: Key, blocks_done: int) -> None:
        with self._lock:
            if self._on_progress is None:
                raise CancelledError
            self._on_progress(key, blocks_done)

    def _start(self, round: Round) -> Sequence[Node]:
        stage, graph, wanted, work, *_ = round
        done = dict.fromkeys(work, 0)
        with self.progress.stage(stage, sum(work.values())) as report:

            def on_progress(key: Any, blocks_done: int) -> None:
                if key not in done:  # a task of an abandoned round
                    raise CancelledError
                done[key] = blocks_done
                report(sum(done.values()))

            def on_finish(key: Any, *_: object) -> None:
                if key in work:
                    self._advance(key, work[key])

            self._on_progress = on_progress
            try:
                callbacks = [(None, None, None, on_finish, None)]
                if len(work) == 1:  # a small problem is mostly overhead
                    values = off_main_thread(dask.core.get)(graph, list(wanted))
                    report(sum(work.values()))
                else:
                    values = dask.threaded.get(graph, list(wanted), callbacks=callbacks)
            finally:
                self._on_progress = None
        return [DataNode(None, value) for value in values]

    def _fetch(self, nodes: Sequence[Node]) -> list[Any]:
        return [cast(DataNode, node).value for node in nodes]


def in_this_process(runner: Runner) -> Runner:
    """A runner for the parts of a run that are too small to be worth a trip to the workers."""
    here = ThreadRunner()
    here.progress = runner.progress
    return here
