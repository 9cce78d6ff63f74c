"""Runs tasks on this process's threads."""

from collections.abc import Sequence
from typing import Any, TypeVar, cast

import dask.config
import dask.system
import dask.threaded
from dask.task_spec import DataNode

from scalable_pot._execute.blocks import Graph, Node, Shared
from scalable_pot._execute.runner import Runner
from scalable_pot._interrupts import off_main_thread

T = TypeVar("T")


class ThreadRunner(Runner):
    @property
    def threads(self) -> int:
        return int(dask.config.get("num_workers", None) or dask.system.CPU_COUNT)

    def share(self, value: T) -> Shared[T]:
        return Shared(DataNode(None, value))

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
                report(len(counted))
            else:
                callbacks = [(None, None, None, finished, None)]
                values = dask.threaded.get(graph, list(keys), callbacks=callbacks)
        return [DataNode(None, value) for value in values]

    def _fetch(self, nodes: Sequence[Node]) -> list[Any]:
        return [cast(DataNode, node).value for node in nodes]


def in_this_process(runner: Runner) -> Runner:
    """A runner for the parts of a run that are too small to be worth a trip to the workers."""
    here = ThreadRunner()
    here.progress = runner.progress
    return here
