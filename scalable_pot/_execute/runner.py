"""The passes that methods are built from. Subclasses say where the tasks run."""

import operator
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, TypeVar

from dask.delayed import Delayed
from dask.task_spec import List, Task, TaskRef

from scalable_pot._execute.blocks import Blocks, Graph, Node, Shared
from scalable_pot._execute.checkpoint import Checkpoint, Record
from scalable_pot._execute.progress import Progress

T = TypeVar("T")

_FAN_IN = 8
_TASKS_PER_THREAD = 4


class Runner(ABC):
    def __init__(self) -> None:
        self.progress = Progress()
        self.checkpoint: Checkpoint | None = None

    @property
    @abstractmethod
    def threads(self) -> int:
        """How many tasks can run at once. No answer may depend on it."""

    @abstractmethod
    def share(self, value: T) -> Shared[T]:
        """Hand a value of size O(m), or one block, to the workers."""

    @abstractmethod
    def _start(
        self, stage: str, graph: Graph, keys: Sequence[Any], counted: Sequence[Any]
    ) -> Sequence[Node]:
        """Compute `keys` and leave them where they are. Progress follows `counted`."""

    @abstractmethod
    def _fetch(self, nodes: Sequence[Node]) -> list[Any]:
        """Bring computed values to the coordinator."""

    def close(self) -> None:
        self.progress.close()

    def persist(self, stage: str, blocks: Blocks[T]) -> Blocks[T]:
        """Compute the blocks and hold them in the workers' memory."""
        tasks = name_tasks(stage, blocks.nodes)
        return Blocks(tuple(self._start(stage, {**blocks.graph, **tasks}, [*tasks], [*tasks])))

    def gather(self, stage: str, blocks: Blocks[T]) -> list[T]:
        """Every block's value, on the coordinator. Only for values that are small."""
        return self._fetch(self.persist(stage, blocks).nodes)

    def fold(
        self,
        stage: str,
        blocks: Blocks[T],
        combine: Callable[[T, T], T] = operator.add,
        *,
        one_per_task: bool = False,
    ) -> T:
        """Combine the blocks on the workers, in a tree that their number alone decides.

        Many blocks are computed several to a task, which brings what they need to one worker.
        `one_per_task` forbids that, for values that are too large to move.
        """
        nodes: Sequence[Node] = blocks.nodes
        are_many = len(nodes) >= _FAN_IN * _TASKS_PER_THREAD * self.threads
        if are_many and not one_per_task and not blocks.graph:
            nodes = _folded(nodes, combine)  # the same tree, with its lowest level in fewer tasks
        leaves = name_tasks(stage, nodes)
        graph, level = {**blocks.graph, **leaves}, list(leaves)
        while len(level) > 1:
            graph.update(tasks := name_tasks("fold", _folded([*map(TaskRef, level)], combine)))
            level = list(tasks)
        (total,) = self._fetch(self._start(stage, graph, level, list(leaves)))
        return total  # type: ignore[no-any-return]

    def compute(self, stage: str, tasks: Sequence[Delayed]) -> list[Any]:
        parts = [Blocks[Any]((TaskRef(task.key),), dict(task.dask)) for task in tasks]
        return self.gather(stage, Blocks.chain(parts)) if parts else []

    def keep(
        self, stage: str, name: str, blocks: Blocks[Record], kind: Callable[..., Record]
    ) -> Blocks[Record]:
        """Like `persist`, but on disk if there is a checkpoint, where a rerun finds the work done.

        `name` must differ wherever the values could, within one run.
        """
        return self.keep_and_summarise(stage, name, blocks, kind, _nothing)[0]

    def keep_and_summarise(
        self,
        stage: str,
        name: str,
        blocks: Blocks[Record],
        kind: Callable[..., Record],
        summary: Callable[[Record], T],
    ) -> tuple[Blocks[Record], Blocks[T]]:
        """`keep`, and a small value per block, taken before the block leaves memory."""
        if self.checkpoint is None:
            kept = self.persist(stage, blocks)
            return kept, kept.map(summary)
        indices = Blocks.of(range(len(blocks)))
        kept = indices.map(self.checkpoint.load, name, kind)
        summaries = list(kept.map(summary).nodes)
        if missing := sorted(set(range(len(blocks))) - self.checkpoint.saved(name)):
            saving = blocks.map(self.checkpoint.save, name, indices).map(summary).pick(missing)
            for index, node in zip(missing, self.persist(stage, saving).nodes, strict=True):
                summaries[index] = node
        return kept, Blocks(tuple(summaries))

    def remember(
        self, name: str, work: Callable[[], Record], kind: Callable[..., Record]
    ) -> Record:
        """The outcome of some work on the coordinator, from the checkpoint if it is there."""
        if self.checkpoint is None:
            return work()
        if self.checkpoint.saved(name):
            return self.checkpoint.load(0, name, kind)
        return self.checkpoint.save(work(), name, 0)


def _folded(nodes: Sequence[Node], combine: Callable[[T, T], T]) -> list[Task]:
    groups = (nodes[first : first + _FAN_IN] for first in range(0, len(nodes), _FAN_IN))
    return [Task(None, reduce, combine, List(*group)) for group in groups]


def name_tasks(stage: str, nodes: Sequence[Node]) -> dict[tuple[str, int], Task]:
    # Keys are never reused, since they would not notice that a store has been rewritten.
    name = f"{stage.replace(' ', '_')}-{uuid.uuid4().hex}"
    return {(name, i): Task((name, i), _same, node) for i, node in enumerate(nodes)}


def _nothing(_: object) -> None:
    return None


def _same(value: T) -> T:
    return value
