"""One lazy value per row block. An expression of these declares a pass.

On the coordinator an expression becomes a `Program`, a list of steps. Each task of the pass then
runs an `Evaluation` of that program on its own blocks.
"""

import uuid
from abc import ABC, abstractmethod
from bisect import bisect
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import count, islice, repeat
from typing import Any, Generic, NamedTuple, TypeVar

from dask.task_spec import DataNode, GraphNode, TaskRef

from scalable_pot._errors import RunError
from scalable_pot._execute.checkpoint import SavedBlocks

T = TypeVar("T", covariant=True)
R = TypeVar("R")

Node = GraphNode | TaskRef
Key = tuple[str, int]
Graph = dict[Any, Any]
Step = Callable[["Evaluation", int], Any]  # from a block's number to its value


@dataclass(frozen=True)
class Slot:
    """Stands for the value of one step."""

    index: int


class TaskInput(NamedTuple):
    """What one task reads. On its worker, `make` is called with the values of `needs`."""

    make: Callable[..., Any]
    needs: Sequence[Node] = ()


class Program:
    """The steps are the same for all tasks of a pass, and only their inputs differ."""

    def __init__(self, graph: Graph, to_share: dict[Key, Any]) -> None:
        self.graph = graph  # other tasks, which the inputs refer to
        self.to_share = to_share  # the values that this pass is the first to use
        self.steps: list[Step] = []
        self.to_keep: list[Any] = []  # the expressions that this pass is the first to compute
        self._slots: dict[Blocks[Any], Slot] = {}
        self._inputs: list[Callable[[range], TaskInput]] = []

    def slot(self, expression: "Blocks[Any]") -> Slot:
        """An expression that is used twice gets one slot, and is evaluated once."""
        if expression not in self._slots:
            self._slots[expression] = self._add(expression.step(self))
        return self._slots[expression]

    def reading(self, reader: Callable[[range], TaskInput]) -> Step:
        """`reader(run)` makes, on the worker, a function from block number to value."""
        self._inputs.append(reader)
        return partial(_read, len(self._inputs) - 1)

    def constant(self, node: Node) -> Slot:
        self._inputs.append(lambda _: TaskInput(unchanged, [node]))
        return self._add(partial(_constant, len(self._inputs) - 1))

    def inputs(self, run: range) -> TaskInput:
        """Makes the list of all that the task for these blocks reads."""
        inputs = [for_run(run) for for_run in self._inputs]
        makers = [(make, len(needs)) for make, needs in inputs]
        return TaskInput(partial(_make_all, makers), [n for _, needs in inputs for n in needs])

    def _add(self, step: Step) -> Slot:
        self.steps.append(step)
        return Slot(len(self.steps) - 1)


class Evaluation:
    """A program on a worker. It remembers the values of one block, and so streams any number."""

    def __init__(self, steps: Sequence[Step], inputs: Sequence[Any]) -> None:
        self.inputs = inputs
        self._steps, self._block = steps, -1
        self._values: dict[int, Any] = {}

    def value(self, slot: Slot, block: int) -> Any:
        if block != self._block:
            self._block, self._values = block, {}
        if slot.index not in self._values:
            self._values[slot.index] = self._steps[slot.index](self, block)
        return self._values[slot.index]

    def clear(self) -> None:
        """A deferred value refers back to this object, and a cycle is not freed at once."""
        self._values = {}


def endless_keys(stage: str) -> Iterator[Key]:
    # Keys are never reused, since they would not notice that a store has been rewritten.
    return zip(repeat(f"{stage.replace(' ', '_')}-{uuid.uuid4().hex}"), count())


def new_keys(stage: str, number: int) -> list[Key]:
    return list(islice(endless_keys(stage), number))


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
    """Results of Dask tasks. Each piece is a list that starts with the blocks of its run."""

    def __init__(
        self,
        runs: Sequence[range],
        pieces: Sequence[Node],
        place: int | None = None,
        graph: Graph | None = None,
    ) -> None:
        """A list may stand at a `place` in a tuple. `graph` has the tasks that have yet to run."""
        super().__init__(runs[-1].stop if runs else 0)
        self._runs, self._starts = runs, [run.start for run in runs]
        self._pieces, self._place, self._graph = pieces, place, graph or {}

    def step(self, program: Program) -> Step:
        program.graph.update(self._graph)
        return program.reading(self._reader)

    def _reader(self, run: range) -> TaskInput:
        some = slice(bisect(self._starts, run[0]) - 1, bisect(self._starts, run[-1]))
        return TaskInput(partial(_by_block, self._runs[some], self._place), self._pieces[some])


class _Values(Blocks[T]):
    def __init__(self, values: Sequence[T]) -> None:
        super().__init__(len(values))
        self._values = values

    def step(self, program: Program) -> Step:
        return program.reading(self._reader)

    def _reader(self, run: range) -> TaskInput:
        return TaskInput(partial(_by_block, [run], None, self._values[run.start : run.stop]))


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

        def reader(run: range) -> TaskInput:
            groups = dict(zip(run, self._groups[run.start : run.stop], strict=True))
            make, needs = nested.inputs(range(groups[run[0]].start, groups[run[-1]].stop))
            return TaskInput(partial(_group_reader, nested.steps, make, members, groups), needs)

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


def _read(index: int, evaluation: Evaluation, block: int) -> Any:
    return evaluation.inputs[index](block)


def _constant(index: int, evaluation: Evaluation, _: int) -> Any:
    return evaluation.inputs[index]


def _make_all(makers: Sequence[tuple[Callable[..., Any], int]], *values: Any) -> list[Any]:
    remaining = iter(values)
    return [make(*islice(remaining, needs)) for make, needs in makers]


def _group_reader(
    steps: Sequence[Step],
    make_inputs: Callable[..., Any],
    members: Slot,
    groups: dict[int, range],
    *values: Any,
) -> Callable[[int], list[Any]]:
    evaluation = Evaluation(steps, make_inputs(*values))
    return lambda block: [evaluation.value(members, member) for member in groups[block]]


def _by_block(runs: Sequence[range], place: int | None, *pieces: Any) -> Callable[[int], Any]:
    values: dict[int, Any] = {}
    for run, piece in zip(runs, pieces, strict=True):
        values.update(zip(run, piece if place is None else piece[place], strict=False))
    return values.__getitem__


def unchanged(value: R) -> R:
    return value


def _only(values: list[R]) -> R:
    return values[0]
