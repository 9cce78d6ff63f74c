"""An expression of blocks as a list of steps, which every task of a pass runs on its own blocks."""

import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

from dask.task_spec import GraphNode, TaskRef

Node = GraphNode | TaskRef
Key = tuple[str, int]
Graph = dict[Any, Any]
Step = Callable[["Evaluation", int], Any]  # from a block's number to its value


@dataclass(frozen=True)
class Slot:
    """Stands for the value of one step."""

    index: int


class Expression(Protocol):
    def step(self, program: "Program") -> Step: ...


class Program:
    """Built on the coordinator. The steps are the same for all tasks, and only inputs differ."""

    def __init__(self, graph: Graph, to_share: dict[Key, Any]) -> None:
        self.graph = graph  # other tasks, which the inputs refer to
        self.to_share = to_share  # the values that this pass is the first to use
        self.steps: list[Step] = []
        self.to_keep: list[Any] = []  # the expressions that this pass is the first to compute
        self._slots: dict[Expression, Slot] = {}
        self._inputs: list[Callable[[range], Node]] = []

    def slot(self, expression: Expression) -> Slot:
        """An expression that is used twice gets one slot, and is evaluated once."""
        if expression not in self._slots:
            self._slots[expression] = self._add(expression.step(self))
        return self._slots[expression]

    def reading(self, reader: Callable[[range], Node]) -> Step:
        """`reader(run)` evaluates, on the worker, to a function from block number to value."""
        self._inputs.append(reader)
        return partial(_read, len(self._inputs) - 1)

    def constant(self, node: Node) -> Slot:
        self._inputs.append(lambda _: node)
        return self._add(partial(_constant, len(self._inputs) - 1))

    def inputs(self, run: range) -> list[Node]:
        return [for_run(run) for for_run in self._inputs]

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


def new_keys(stage: str, count: int) -> list[Key]:
    # Keys are never reused, since they would not notice that a store has been rewritten.
    name = f"{stage.replace(' ', '_')}-{uuid.uuid4().hex}"
    return [(name, index) for index in range(count)]


def _read(index: int, evaluation: Evaluation, block: int) -> Any:
    return evaluation.inputs[index](block)


def _constant(index: int, evaluation: Evaluation, _: int) -> Any:
    return evaluation.inputs[index]
