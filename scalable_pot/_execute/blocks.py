"""One lazy value per row block, as pieces of a Dask graph."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Generic, TypeVar, cast

import dask.array as da
from dask.task_spec import DataNode, GraphNode, List, Task, TaskRef

T = TypeVar("T", covariant=True)
R = TypeVar("R")
Node = GraphNode | TaskRef
Graph = Mapping[Any, Any]


@dataclass(frozen=True)
class Shared(Generic[T]):
    """A value that the workers hold once, rather than once per task."""

    node: Node


@dataclass(frozen=True)
class Blocks(Generic[T]):
    """Nothing runs until a runner is given these. Chained maps fuse into one task per block."""

    nodes: tuple[Node, ...]
    graph: Graph = field(default_factory=dict)  # the tasks that the nodes refer to

    @staticmethod
    def of(values: Iterable[R]) -> "Blocks[R]":
        """Small values, which travel inside the tasks."""
        return Blocks(tuple(DataNode(None, value) for value in values))

    @staticmethod
    def of_chunks(array: da.Array) -> "Blocks[Any]":
        """The chunks of an array that is split along its rows only."""
        graph = array.__dask_optimize__(array.__dask_graph__(), array.__dask_keys__())
        rest = (0,) * (array.ndim - 1)
        keys = [(array.name, index, *rest) for index in range(array.numblocks[0])]
        return Blocks(tuple(map(TaskRef, keys)), dict(graph))

    @staticmethod
    def chain(parts: Sequence["Blocks[R]"]) -> "Blocks[R]":
        nodes = tuple(node for part in parts for node in part.nodes)
        return Blocks(nodes, _merged(part.graph for part in parts))

    def __len__(self) -> int:
        return len(self.nodes)

    def pick(self, indices: Iterable[int]) -> "Blocks[T]":
        return Blocks(tuple(self.nodes[index] for index in indices), self.graph)

    def map(self, function: Callable[..., R], *arguments: object) -> "Blocks[R]":
        """Call `function(block, *arguments)`. An argument that is `Blocks` goes block by block."""
        everything = (self, *arguments)
        columns = [self._per_block(argument) for argument in everything]
        nodes = tuple(Task(None, function, *row) for row in zip(*columns, strict=True))
        return Blocks(nodes, _merged(each.graph for each in everything if isinstance(each, Blocks)))

    def grouped(self, groups: Iterable[Iterable[int]]) -> "Blocks[list[T]]":
        """One block per group: the list of its members' values."""
        nodes = tuple(List(*(self.nodes[index] for index in group)) for group in groups)
        return Blocks(nodes, self.graph)

    def deferred(self) -> "Blocks[Callable[[], T]]":
        """For a task that may not need its block. One that reads for itself then reads nothing."""
        if any(isinstance(node, TaskRef) or node.dependencies for node in self.nodes):
            return self.map(_constant)
        return Blocks.of(partial(cast(GraphNode, node), {}) for node in self.nodes)

    def _per_block(self, argument: object) -> Sequence[Node]:
        if isinstance(argument, Blocks):
            return argument.nodes
        node = argument.node if isinstance(argument, Shared) else DataNode(None, argument)
        return [node] * len(self)


def _constant(value: R) -> Callable[[], R]:
    return lambda: value


def _merged(graphs: Iterable[Graph]) -> Graph:
    distinct = list({id(graph): graph for graph in graphs if graph}.values())
    if len(distinct) == 1:
        return distinct[0]
    return {key: task for graph in distinct for key, task in graph.items()}
