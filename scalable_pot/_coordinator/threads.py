"""Runs tasks on this process's threads."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar, cast

import dask.config
import dask.system
import dask.threaded
import scipy.linalg  # noqa: F401  (loads the BLAS that kernels call, so that it can be capped)
from dask.task_spec import DataNode
from threadpoolctl import ThreadpoolController

from scalable_pot._coordinator.blocks import Graph, Node, Shared
from scalable_pot._coordinator.runner import Runner
from scalable_pot._interrupts import off_main_thread

T = TypeVar("T")

_native_pools = cache(ThreadpoolController)


class _BlasCap:
    """One BLAS thread while any run is open. Blocks are the parallelism, as on a worker."""

    def __init__(self) -> None:
        self._lock, self._holders = threading.Lock(), 0

    def acquire(self) -> None:
        with self._lock:
            if not self._holders:
                self._limits = _native_pools().limit(limits=1, user_api="blas")
            self._holders += 1

    def release(self) -> None:
        with self._lock:
            self._holders -= 1
            if not self._holders:
                self._limits.restore_original_limits()


_one_blas_thread = _BlasCap()


class ThreadRunner(Runner):
    def __init__(self) -> None:
        super().__init__()
        _one_blas_thread.acquire()

    @property
    def threads(self) -> int:
        return int(dask.config.get("num_workers", None) or dask.system.CPU_COUNT)

    def share(self, value: T) -> Shared[T]:
        return Shared(DataNode(None, value))

    def close(self) -> None:
        _one_blas_thread.release()
        super().close()

    def _start(
        self, stage: str, graph: Graph, keys: Sequence[Any], counted: Sequence[Any]
    ) -> Sequence[Node]:
        pending = set(counted)
        with self.progress.stage(stage, len(counted)) as report:

            def finished(key: object, *_: object) -> None:
                pending.discard(key)
                report(len(counted) - len(pending))

            if len(graph) == 1:  # a small problem is mostly overhead
                values = [off_main_thread(graph[key].__call__)({}) for key in keys]
            else:
                callbacks = [(None, None, None, finished, None)]
                values = dask.threaded.get(graph, list(keys), callbacks=callbacks)
        return [DataNode(None, value) for value in values]

    def _fetch(self, nodes: Sequence[Node]) -> list[Any]:
        return [cast(DataNode, node).value for node in nodes]


@contextmanager
def in_this_process(runner: Runner) -> Iterator[Runner]:
    """A runner for the parts of a run that are too small to be worth a trip to the workers."""
    here = ThreadRunner()
    here.progress = runner.progress
    try:
        yield here
    finally:
        _one_blas_thread.release()
