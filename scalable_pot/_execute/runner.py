"""The one kind of pass that methods are built from. Subclasses say where its tasks run."""

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple, Protocol, TypeVar

from dask.delayed import Delayed
from dask.task_spec import List, Task, TaskRef

from scalable_pot._errors import InputError
from scalable_pot._execute import fold
from scalable_pot._execute.blocks import Blocks, Kept, Pieces, Shared
from scalable_pot._execute.checkpoint import Checkpoint, Record
from scalable_pot._execute.program import (
    Evaluation,
    Graph,
    Key,
    Node,
    Program,
    Slot,
    Step,
    new_keys,
)
from scalable_pot._execute.progress import Progress, log

T = TypeVar("T")

MESSAGE_BYTES = 2**23  # Dask warns of a graph above 10 MB
_FAN_IN = 16
_RETRIES = 2
_CACHE_BYTES = 2**27  # per thread
# More tasks even out slow workers, but each costs the scheduler a millisecond or two.
_LEAST_TASKS_PER_THREAD, _MOST_TASKS_PER_THREAD, _CHEAP_TASKS = 2, 4, 64


class Monitor(Protocol):
    """Travels in a task. It reports progress, and raises once the pass has been abandoned."""

    def __call__(self, key: Key, blocks_done: int) -> None: ...


class Round(NamedTuple):
    """One graph, submitted at once."""

    stage: str
    graph: Graph
    wanted: Sequence[Any]  # the keys whose values are to stay where they are
    work: Mapping[Any, int]  # the keys that do the work, in order, with the blocks of each
    retries: int = _RETRIES
    shares_values: bool = False


class Runner(ABC):
    is_remote = False  # whether values have to be sent to the tasks

    def __init__(self) -> None:
        self.progress = Progress()
        self.checkpoint: Checkpoint | None = None
        self.prefix = ""  # of the names of saved work

    @property
    @abstractmethod
    def threads(self) -> int:
        """How many tasks can run at once. No answer may depend on it."""

    @abstractmethod
    def require(self, paths: Mapping[str, str], memory: tuple[int, int] = (0, 0)) -> None:
        """Raise unless every worker, also one that joins later, sees the paths and has the memory.

        `paths` maps each to advice for when it is not seen. `memory` is in bytes: for each thread,
        and for what a worker's threads share.
        """

    def all_see(self, path: str) -> bool:
        """For a path that the run can do without."""
        return True

    @abstractmethod
    def spread(self, values: Sequence[T]) -> Blocks[T]:
        """Hand the workers one value per block."""

    @abstractmethod
    def _monitor(self) -> Monitor: ...

    @abstractmethod
    def _start(self, round: Round) -> Sequence[Node]:
        """Compute the wanted keys, and leave them where they are."""

    @abstractmethod
    def _fetch(self, nodes: Sequence[Node]) -> list[Any]:
        """Bring computed values to the coordinator."""

    def close(self) -> None:
        self.progress.close()

    def share(self, value: T) -> Shared[T]:
        """For a value of size O(m), which need not travel with each task."""
        return Shared(value)

    def fold(
        self,
        stage: str,
        summaries: Blocks[T],
        combine: Callable[[T, T], T] = operator.add,
    ) -> T:
        """One pass, in one round: compute each block, keep what is marked, and combine the rest.

        A task streams a run of neighbouring blocks, so their number follows the cluster.
        """
        program = Program({}, {})
        summary = program.slot(summaries)
        held = [kept for kept in program.to_keep if kept.files is None]
        saved = [kept for kept in program.to_keep if kept.files is not None]
        if saved and all(kept.files.count() == len(kept) for kept in saved):
            stage = "Restoring"
        held_slots, saved_slots = ([*map(program.slot, some)] for some in (held, saved))
        stream = _Stream(program.steps, summary, held_slots, saved_slots, combine, self._monitor())

        graph, runs = program.graph, self.runs(len(summaries))
        keys = new_keys(stage, len(runs))
        for key, run in zip(keys, runs, strict=True):
            graph[key] = Task(key, stream, run, List(*program.inputs(run)), key)
        # Held values must stay on their workers, so a task beside each takes the summary out.
        roots = _add_tasks(graph, "summary", operator.getitem, keys, 0) if held else keys
        while len(roots) > _FAN_IN:
            groups = [roots[first : first + _FAN_IN] for first in range(0, len(roots), _FAN_IN)]
            roots = _add_tasks(graph, "fold", _join, groups, combine)

        work = dict(zip(keys, map(len, runs), strict=True))
        wanted = [*roots, *(keys if held else ()), *program.to_share]
        round = Round(stage, graph, wanted, work, retries=0, shares_values=bool(program.to_share))
        nodes = dict(zip(wanted, self._start(round), strict=True))
        for key, shared in program.to_share.items():
            shared.sent(nodes[key])
        for place, kept in enumerate(held, 1):
            kept.done(Pieces(runs, [Task(None, operator.getitem, nodes[k], place) for k in keys]))
        for kept in saved:
            kept.done(Blocks.of(range(len(kept))).map(kept.files.load))
        return fold.total(combine, *self._fetch([nodes[key] for key in roots]))  # type: ignore[no-any-return]

    def gather(self, stage: str, blocks: Blocks[T]) -> list[T]:
        """Every block's value, on the coordinator. Only for values that are small."""
        return self.fold(stage, blocks.map(_listed)) if len(blocks) else []

    def run(self, stage: str, blocks: Blocks[T]) -> Blocks[T]:
        """A pass for the sake of what it keeps or writes."""
        if len(blocks):
            self.fold(stage, blocks.map(_nothing))
        return blocks

    def hold(self, stage: str, graph: Graph, keys: Sequence[Any], runs: list[range]) -> Blocks[Any]:
        """Compute a graph in which each key is the list of values for one run of blocks."""
        own = _add_tasks(graph, stage, _same, keys)
        work = dict(zip(own, map(len, runs), strict=True))
        return Pieces(runs, self._start(Round(stage, graph, own, work)))

    def compute(self, stage: str, tasks: Sequence[Delayed]) -> list[Any]:
        """A round of tasks that do not follow the blocks, such as one for each file."""
        if not tasks:
            return []
        graph = {key: value for task in tasks for key, value in task.dask.items()}
        keys = _add_tasks(graph, stage, _same, [task.key for task in tasks])
        return self._fetch(self._start(Round(stage, graph, keys, dict.fromkeys(keys, 1))))

    def runs(self, blocks: int) -> list[range]:
        """The blocks of each task."""
        threads = self.threads
        each = min(max(_CHEAP_TASKS // threads, _LEAST_TASKS_PER_THREAD), _MOST_TASKS_PER_THREAD)
        tasks = min(blocks, each * threads)
        return [range(*ends) for ends in pairwise(blocks * k // tasks for k in range(tasks + 1))]

    @contextmanager
    def scope(self, name: str) -> Iterator[None]:
        """Work that is saved inside the block has names of its own, as a second solve needs."""
        outer, self.prefix = self.prefix, f"{self.prefix}{name}/"
        try:
            yield
        finally:
            self.prefix = outer

    def saved(
        self, blocks: Blocks[Record], name: str, kind: Callable[..., Record]
    ) -> Blocks[Record]:
        """Like `blocks.held()`, but in the checkpoint if there is one, where a rerun finds them.

        `name` must differ wherever the values could, within one run.
        """
        return Kept(
            blocks, self.checkpoint.blocks(self.prefix + name, kind) if self.checkpoint else None
        )

    def cached(self, saved: Blocks[T], size: float) -> Blocks[T]:
        """Saved blocks of `size` bytes in all. If they fit, only one more pass loads them."""
        fits = self.checkpoint is not None and size <= _CACHE_BYTES * self.threads
        return saved.held() if fits else saved

    def restored(self, name: str, kind: Callable[..., Record], count: int) -> Blocks[Record]:
        """The blocks that an earlier attempt has saved, all of them."""
        assert self.checkpoint is not None
        return Blocks.of(range(count)).map(self.checkpoint.blocks(self.prefix + name, kind).load)

    def forget(self, name: str) -> None:
        """Delete saved blocks that neither this attempt nor a later one will read."""
        if self.checkpoint is not None:
            self.checkpoint.delete(self.prefix + name)

    def remember(
        self, name: str, work: Callable[[], Record], kind: Callable[..., Record]
    ) -> Record:
        """The outcome of some work on the coordinator, from the checkpoint if it is there."""
        if self.checkpoint is None:
            return work()
        files = self.checkpoint.blocks(self.prefix + name, kind)
        return files.load(0) if files.has(0) else files.save(work(), 0)


@dataclass(frozen=True)
class _Stream:
    """What each task of a pass does."""

    steps: Sequence[Step]
    summary: Slot
    held: Sequence[Slot]
    saved: Sequence[Slot]
    combine: fold.Combine
    monitor: Monitor

    def __call__(self, run: range, inputs: Sequence[Any], key: Key) -> Any:
        evaluation = Evaluation(self.steps, inputs)
        slots = [self.summary, *self.held, *self.saved]
        held: list[list[Any]] = [[] for _ in self.held]

        def leaves() -> Iterator[fold.Subtree]:
            for block in run:
                self.monitor(key, block - run.start)
                summary, *kept = _values(evaluation, slots, block)
                for values, value in zip(held, kept, strict=False):
                    values.append(value)
                yield fold.Subtree(block, 1, summary)
                evaluation.clear()

        summary = fold.join(self.combine, leaves())
        return (summary, *held) if held else summary


def _values(evaluation: Evaluation, slots: Sequence[Slot], block: int) -> list[Any]:
    """A passing failure repeats one block, where Dask's retries would repeat the whole task."""
    for _ in range(_RETRIES):
        try:
            return [evaluation.value(slot, block) for slot in slots]
        except InputError:
            raise
        except Exception as error:
            log.debug("Trying block %d again after %r", block, error)
    return [evaluation.value(slot, block) for slot in slots]


def _add_tasks(
    graph: Graph, name: str, function: Callable[..., Any], inputs: Sequence[Any], *rest: object
) -> list[Key]:
    """One task for each key, or each list of keys, in `inputs`."""
    keys = new_keys(name, len(inputs))
    for key, own in zip(keys, inputs, strict=True):
        value = List(*map(TaskRef, own)) if isinstance(own, list) else TaskRef(own)
        graph[key] = Task(key, function, value, *rest)
    return keys


def _join(runs: list[list[fold.Subtree]], combine: fold.Combine) -> list[fold.Subtree]:
    return fold.join(combine, *runs)


def _listed(value: T) -> list[T]:
    return [value]


def _nothing(_: object) -> int:
    return 0


def _same(value: T) -> T:
    return value
