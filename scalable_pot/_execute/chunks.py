"""The chunks of a Dask array as blocks, computed inside the tasks that stream them."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from functools import partial
from graphlib import TopologicalSorter
from typing import Any

import dask.array as da
import dask.core
from dask.task_spec import DataNode, TaskRef

from scalable_pot._execute.blocks import Blocks, Graph, Program, Step, TaskInput
from scalable_pot._execute.internals import as_task_objects

_MOST_REPEATS = 4  # of one task of the array's graph, as where its chunks straddle others


class Chunks(Blocks[Any]):
    """Of an array that is split along its rows only.

    What one chunk alone needs runs inside the task that reads it, so that a pass has no more tasks
    than on a stored array. What many need, such as a mean over all rows, stays a task of its own.
    """

    def __init__(self, array: da.Array) -> None:
        super().__init__(array.numblocks[0])
        self._array = array  # and with it any futures that it is made of
        self._keys = [(array.name, i, *(0,) * (array.ndim - 1)) for i in range(len(self))]
        self._graph = graph = graph_of(array)
        self._common = _needed_by_many(graph, self._keys)
        self._common_graph = _cull(graph, self._common)

    def step(self, program: Program) -> Step:
        program.graph.update(self._common_graph)
        return program.reading(self._reader)

    def _reader(self, run: range) -> TaskInput:
        keys = self._keys[run.start : run.stop]
        own = _cull(self._graph, keys, stop=self._common)
        needed = dict.fromkeys([*keys, *(key for t in own.values() for key in t.dependencies)])
        given = [key for key in needed if key not in own]
        return TaskInput(
            partial(_chunk_reader, own, keys, run.start, given), [*map(TaskRef, given)]
        )


def graph_of(array: da.Array) -> Graph:
    optimised = array.__dask_optimize__(array.__dask_graph__(), array.__dask_keys__())
    return as_task_objects(optimised)


def _needed_by_many(graph: Graph, chunks: Iterable[Any]) -> set[Any]:
    """The tasks nearest to the chunks that more than a few of them need."""
    users: dict[Any, set[Any]] = defaultdict(set, {chunk: {chunk} for chunk in chunks})
    needs = {key: task.dependencies for key, task in graph.items()}
    common = set()
    for key in reversed(list(TopologicalSorter(needs).static_order())):
        if len(own := users.pop(key, set())) > _MOST_REPEATS:
            common.add(key)
        else:
            for needed in needs.get(key, ()):
                users[needed] |= own
    return common


def _cull(graph: Graph, keys: Iterable[Any], stop: Collection[Any] = ()) -> Graph:
    """The tasks that `keys` need, short of `stop` and of values that the cluster has."""
    found, pending = {}, list(keys)
    while pending:
        if (key := pending.pop()) in graph and key not in found and key not in stop:
            found[key] = graph[key]
            pending.extend(graph[key].dependencies)
    return found


def _chunk_reader(
    graph: Graph, keys: list[Any], first: int, given: list[Any], *values: Any
) -> Callable[[int], Any]:
    known = {key: DataNode(key, value) for key, value in zip(given, values, strict=True)}
    return partial(_compute, graph | known, keys, first)


def _compute(graph: Graph, keys: list[Any], first: int, block: int) -> Any:
    key = keys[block - first]
    return dask.core.get(_cull(graph, [key]), [key])[0]
