"""Runs tasks on this process's threads."""

from collections.abc import Sequence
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

T = TypeVar("T")

_native_pools = cache(ThreadpoolController)


class ThreadRunner(Runner):
    def __init__(self) -> None:
        super().__init__()
        # Blocks are the parallelism, and a product then rounds the same way as on a worker.
        self._limits = _native_pools().limit(limits=1, user_api="blas")

    @property
    def threads(self) -> int:
        return int(dask.config.get("num_workers", None) or dask.system.CPU_COUNT)

    def share(self, value: T) -> Shared[T]:
        return Shared(DataNode(None, value))

    def close(self) -> None:
        self._limits.restore_original_limits()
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
                values = [graph[key]({}) for key in keys]
            else:
                callbacks = [(None, None, None, finished, None)]
                values = dask.threaded.get(graph, list(keys), callbacks=callbacks)
        return [DataNode(None, value) for value in values]

    def _fetch(self, nodes: Sequence[Node]) -> list[Any]:
        return [cast(DataNode, node).value for node in nodes]
