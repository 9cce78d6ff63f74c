"""One lazy value per row block. An expression of these declares a pass."""

from abc import ABC, abstractmethod
from bisect import bisect
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import Any, Generic, TypeVar

from dask.task_spec import DataNode, List, Task, TaskRef

from scalable_pot._errors import RunError
from scalable_pot._execute.checkpoint import SavedBlocks
from scalable_pot._execute.program import Evaluation, Node, Program, Slot, Step, new_keys

T = TypeVar("T", covariant=True)
R = TypeVar("R")


class Shared(Generic[T]):
    """A value that the workers hold once. It travels with the first pass that uses it."""

    def __init__(self, value: T) -> None:
        (self.key,) = new_keys("share", 1)
        self.node: Node = DataNode(self.key, value)
        self._is_sent = False

    def sent(self, copy: Node) -> None:
        self.node, self._is_sent = copy, True

    def slot(self, program: Program) -> Slot:
        if self._is_sent:
            return program.constant(self.node)
        program.graph[self.key] = self.node
        program.to_share[self.key] = self
        return program.constant(TaskRef(self.key))


class Blocks(ABC, Generic[T]):
    """Nothing runs until a runner folds these. A task then evaluates them block by block."""

    def __init__(self, count: int) -> None:
        self._count = count

    def __len__(self) -> int:
        return self._count

    @staticmethod
    def of(values: Iterable[R]) -> "Blocks[R]":
        """Small values, which travel inside the tasks of every pass."""
        listed: Sequence[Any] = values if isinstance(values, range) else list(values)
        return _Values(listed)

    def map(self, function: Callable[..., R], *arguments: object) -> "Blocks[R]":
        """Call `function(block, *arguments)`. An argument that is `Blocks` goes block by block."""
        return _Mapped(function, self, *arguments)

    def deferred(self) -> "Blocks[Callable[[], T]]":
        """For a step that may not need its block, which is then neither read nor computed."""
        return _Deferred(self)

    def held(self) -> "Blocks[T]":
        """The first pass that uses these leaves them in the workers' memory."""
        return Kept(self)

    def regrouped(self, groups: Iterable[range]) -> "Blocks[list[T]]":
        """One block per group: the list of its members. Groups ascend, and may overlap."""
        return _Regrouped(self, list(groups))

    def grouped(self, size: int) -> "Blocks[list[T]]":
        return self.regrouped(range(len(self))[i : i + size] for i in range(0, len(self), size))

    def pick(self, indices: Iterable[int]) -> "Blocks[T]":
        """Some of the blocks, in ascending order."""
        return self.regrouped(range(index, index + 1) for index in indices).map(_only)

    @abstractmethod
    def step(self, program: Program) -> Step:
        """How a task gets one block's value."""


class Kept(Blocks[T]):
    """Computed by the first pass that needs it, and read by later ones."""

    def __init__(self, origin: Blocks[T], files: SavedBlocks | None = None) -> None:
        super().__init__(len(origin))
        self.files = files  # None for the workers' memory
        self._origin, self._is_done = origin, False

    def done(self, copy: Blocks[T]) -> None:
        """Read from the copy from now on, which also frees whatever the values were made from."""
        self._origin, self._is_done = copy, True

    def step(self, program: Program) -> Step:
        if self._is_done:
            return self._origin.step(program)
        program.to_keep.append(self)
        first = len(program.to_keep)
        origin = program.slot(self._origin)
        if self.files and first < len(program.to_keep) and self.files.count() == len(self):
            # What these were made from is needed only to mend a file. Saving or holding it would
            # compute again what may have been forgotten.
            del program.to_keep[first:]
        return partial(_load_or_save, origin, self.files) if self.files else partial(_same, origin)


class Pieces(Blocks[T]):
    """Values that are on the workers already. Each piece is the list for a run of blocks."""

    def __init__(self, runs: Sequence[range], pieces: Sequence[Node]) -> None:
        super().__init__(runs[-1].stop if runs else 0)
        self._starts, self._pieces = [run.start for run in runs], pieces

    def step(self, program: Program) -> Step:
        return program.reading(self._reader)

    def _reader(self, run: range) -> Node:
        first, end = bisect(self._starts, run[0]) - 1, bisect(self._starts, run[-1])
        return Task(None, _indexed, self._starts[first], *self._pieces[first:end])


class _Values(Blocks[T]):
    def __init__(self, values: Sequence[T]) -> None:
        super().__init__(len(values))
        self._values = values

    def step(self, program: Program) -> Step:
        return program.reading(self._reader)

    def _reader(self, run: range) -> Node:
        return DataNode(None, _indexed(run.start, self._values[run.start : run.stop]))


class _Mapped(Blocks[T]):
    def __init__(self, function: Callable[..., T], first: Blocks[Any], *others: object) -> None:
        super().__init__(len(first))
        if any(len(other) != len(first) for other in others if isinstance(other, Blocks)):
            raise ValueError(f"the arguments of {function} differ in their number of blocks")
        self._function, self._arguments = function, (first, *others)

    def step(self, program: Program) -> Step:
        def bound(argument: object) -> object:
            if isinstance(argument, Shared):
                return argument.slot(program)
            return program.slot(argument) if isinstance(argument, Blocks) else argument

        return partial(_call, self._function, tuple(map(bound, self._arguments)))


class _Deferred(Blocks[Callable[[], T]]):
    def __init__(self, origin: Blocks[T]) -> None:
        super().__init__(len(origin))
        self._origin = origin

    def step(self, program: Program) -> Step:
        return partial(_defer, program.slot(self._origin))


class _Regrouped(Blocks[list[T]]):
    """The members have block numbers of their own, so a nested program evaluates them."""

    def __init__(self, members: Blocks[T], groups: Sequence[range]) -> None:
        super().__init__(len(groups))
        self._members, self._groups = members, groups

    def step(self, program: Program) -> Step:
        nested = Program(program.graph, program.to_share)
        members = nested.slot(self._members)

        def reader(run: range) -> Node:
            groups = self._groups[run.start : run.stop]
            inputs = List(*nested.inputs(range(groups[0].start, groups[-1].stop)))
            evaluation = Task(None, Evaluation, nested.steps, inputs)
            return Task(None, partial, _read_group, evaluation, members, groups, run.start)

        return program.reading(reader)


def _call(
    function: Callable[..., R], arguments: Sequence[object], evaluation: Evaluation, block: int
) -> R:
    return function(*(evaluation.value(a, block) if isinstance(a, Slot) else a for a in arguments))


def _same(origin: Slot, evaluation: Evaluation, block: int) -> Any:
    return evaluation.value(origin, block)


def _defer(origin: Slot, evaluation: Evaluation, block: int) -> Callable[[], Any]:
    return partial(evaluation.value, origin, block)


def _load_or_save(origin: Slot, files: SavedBlocks, evaluation: Evaluation, block: int) -> Any:
    if files.has(block):
        with suppress(RunError):  # a damaged file is made again
            return files.load(block)
    return files.save(evaluation.value(origin, block), block)


def _read_group(
    evaluation: Evaluation, members: Slot, groups: Sequence[range], first: int, block: int
) -> list[Any]:
    return [evaluation.value(members, member) for member in groups[block - first]]


def _indexed(first: int, *pieces: Sequence[R]) -> Callable[[int], R]:
    return partial(_item, pieces[0] if len(pieces) == 1 else list(chain(*pieces)), first)


def _item(values: Sequence[R], first: int, block: int) -> R:
    return values[block - first]


def _only(values: list[R]) -> R:
    return values[0]
