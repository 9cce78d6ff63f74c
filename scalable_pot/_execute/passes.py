"""One pass over the blocks: the Dask graph that runs it, and the fold of its results.

Each task streams a run of neighbouring blocks. Their values are combined in a fixed binary tree
over block numbers, and a task returns the few whole subtrees that its run covers. So however the
blocks are dealt to tasks, floating-point sums come out the same, bit for bit.
"""

import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import chain, islice
from typing import Any, NamedTuple

import cloudpickle
from dask.task_spec import Task, TaskRef

from scalable_pot._errors import InputError, log
from scalable_pot._execute.blocks import (
    Blocks,
    Evaluation,
    Graph,
    Key,
    Node,
    Pieces,
    Program,
    Slot,
    Step,
    endless_keys,
    new_keys,
    unchanged,
)

Combine = Callable[[Any, Any], Any]
# Travels in a task, and hands it the blocks of its run one by one. Between two blocks it may report
# progress, raise because the pass has been abandoned, or end early because others do the rest.
Monitor = Callable[[Key, range], Iterable[int]]

RETRIES = 2
_FAN_IN = 16


class Subtree(NamedTuple):
    first: int  # block
    size: int  # a power of two, which divides `first`
    value: Any


class Round(NamedTuple):
    """One graph, submitted at once. A pass is one round, unless tasks hand blocks back."""

    graph: Graph
    runs: dict[Key, range]  # the tasks that stream blocks
    roots: dict[Key, list[Key]]  # the results to fetch, each with the tasks that it sums up
    kept: list[Key]  # the results that stay where they are


class Pass:
    """Computes each block of an expression, keeps what is marked, and combines the rest."""

    def __init__(self, stage: str, summaries: Blocks[Any], combine: Combine) -> None:
        self.blocks, self._combine = len(summaries), combine
        self._program = program = Program({}, {})
        self._summary = program.slot(summaries)
        self._held = [kept for kept in program.to_keep if kept.files is None]
        self._saved = [kept for kept in program.to_keep if kept.files is not None]
        is_done = self._saved and all(kept.files.count() == len(kept) for kept in self._saved)
        self.stage = "Restoring" if is_done else stage
        self._unused_keys = endless_keys(self.stage)

    def round(self, runs: Sequence[range], monitor: Monitor, *, pickled: bool = False) -> Round:
        """A task for each run of blocks.

        A scheduler unpickles every task and pickles it again, which takes most of its time unless
        the task's contents are `pickled` already.
        """
        program, pack = self._program, cloudpickle.dumps if pickled else unchanged
        held, saved = ([*map(program.slot, some)] for some in (self._held, self._saved))
        stream = pack(_Stream(program.steps, self._summary, held, saved, self._combine, monitor))

        graph, keys = dict(program.graph), list(islice(self._unused_keys, len(runs)))
        for key, run in zip(keys, runs, strict=True):
            make, needs = program.inputs(run)
            values = (TaskRef(node.key) if isinstance(node, TaskRef) else node for node in needs)
            graph[key] = Task(key, _run_task, stream, pack((key, run, make)), *values)

        roots = {key: [key] for key in keys}
        if held:  # these must stay on their workers, so a task beside each takes the summary out
            roots = _add_tasks(graph, "summary", roots, 1, operator.itemgetter(0))
        while len(roots) > _FAN_IN:
            roots = _add_tasks(graph, "fold", roots, _FAN_IN, join, self._combine)
        kept = [*(keys if held else ()), *program.to_share]
        return Round(graph, dict(zip(keys, runs, strict=True)), roots, kept)

    def finish(
        self, runs: Mapping[Key, range], kept: Mapping[Key, Node], roots: Iterable[list[Subtree]]
    ) -> Any:
        """The fold of all blocks. Later passes read what this one has kept."""
        for key, shared in self._program.to_share.items():
            shared.sent(kept[key])
        keys = sorted(runs, key=lambda key: runs[key].start)
        for place, held in enumerate(self._held, 1):
            held.done(Pieces([runs[key] for key in keys], [kept[key] for key in keys], place))
        for saved in self._saved:
            saved.done(Blocks.of(range(len(saved))).map(saved.files.load))
        return reduce(self._combine, (subtree.value for subtree in join(self._combine, *roots)))


def join(combine: Combine, *parts: Iterable[Subtree]) -> list[Subtree]:
    """The largest subtrees that these make up. A block that was computed twice counts once."""
    return _merged(combine, sorted(chain(*parts), key=lambda tree: (tree.first, -tree.size)))


def _merged(combine: Combine, ascending: Iterable[Subtree]) -> list[Subtree]:
    stack: list[Subtree] = []
    for right in ascending:
        if stack and right.first < stack[-1].first + stack[-1].size:
            continue  # of two subtrees that overlap, one lies inside the other
        while stack and _are_siblings(stack[-1], right):
            left = stack.pop()
            right = Subtree(left.first, 2 * left.size, combine(left.value, right.value))
        stack.append(right)
    return stack


def _are_siblings(left: Subtree, right: Subtree) -> bool:
    return left.size == right.size and left.first ^ right.first == left.size


def _add_tasks(
    graph: Graph,
    name: str,
    inputs: dict[Key, list[Key]],
    fan_in: int,
    function: Callable[..., Any],
    *arguments: object,
) -> dict[Key, list[Key]]:
    """A task for every `fan_in` of the inputs, which sums up all the tasks that they do."""
    keys = list(inputs)
    groups = [keys[first : first + fan_in] for first in range(0, len(keys), fan_in)]
    outputs = {}
    for key, group in zip(new_keys(name, len(groups)), groups, strict=True):
        graph[key] = Task(key, function, *arguments, *map(TaskRef, group))
        outputs[key] = [task for member in group for task in inputs[member]]
    return outputs


def _run_task(stream: Any, own: Any, *values: Any) -> Any:
    if isinstance(stream, bytes):
        stream, own = cloudpickle.loads(stream), cloudpickle.loads(own)
    key, run, make_inputs = own
    return stream(key, run, make_inputs(*values))


@dataclass(frozen=True)
class _Stream:
    """What each task of a pass does."""

    steps: Sequence[Step]
    summary: Slot
    held: Sequence[Slot]
    saved: Sequence[Slot]
    combine: Combine
    monitor: Monitor

    def __call__(self, key: Key, run: range, inputs: Sequence[Any]) -> Any:
        evaluation = Evaluation(self.steps, inputs)
        slots = [self.summary, *self.held, *self.saved]
        held: list[list[Any]] = [[] for _ in self.held]

        def leaves() -> Iterator[Subtree]:
            for block in self.monitor(key, run):
                summary, *kept = _values(evaluation, slots, block)
                for values, value in zip(held, kept, strict=False):
                    values.append(value)
                yield Subtree(block, 1, summary)
                evaluation.clear()

        summary = _merged(self.combine, leaves())
        return (summary, *held) if held else summary


def _values(evaluation: Evaluation, slots: Sequence[Slot], block: int) -> list[Any]:
    """A passing failure repeats one block, where Dask's retries would repeat the whole task."""
    for _ in range(RETRIES):
        try:
            return [evaluation.value(slot, block) for slot in slots]
        except InputError:
            raise
        except Exception as error:
            log.debug("Trying block %d again after %r", block, error)
    return [evaluation.value(slot, block) for slot in slots]
