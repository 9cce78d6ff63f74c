"""The passes that methods are built from. Subclasses say where their tasks run."""

import ctypes
import operator
import platform
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import pairwise
from typing import Any, TypeVar

from dask.task_spec import TaskRef

from scalable_pot._execute.blocks import Blocks, Graph, Kept, Pieces, Shared
from scalable_pot._execute.checkpoint import Checkpoint, Record
from scalable_pot._execute.passes import Pass
from scalable_pot._execute.progress import Progress

T = TypeVar("T")

MESSAGE_BYTES = 2**23  # Dask warns of a graph above 10 MB
TASKS_PER_THREAD = 4  # several, which evens out blocks that differ in cost
_CACHE_BYTES = 2**27  # per thread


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
    def _run(self, work: Pass) -> Any:
        """Run the pass's tasks, and return its fold."""

    def close(self) -> None:
        self.progress.close()
        if platform.libc_ver()[0] == "glibc":  # which would keep what other threads have freed
            ctypes.CDLL(None).malloc_trim(0)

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
        return self._run(Pass(stage, summaries, combine))  # type: ignore[no-any-return]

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
        return self.run(stage, Pieces(runs, [*map(TaskRef, keys)], graph=graph).held())

    def runs(self, blocks: int) -> list[range]:
        """The blocks of each task of a pass."""
        return equal_runs(range(blocks), TASKS_PER_THREAD * self.threads)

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


def equal_runs(blocks: range, most: int) -> list[range]:
    """The blocks in at most this many runs, none of them empty."""
    count = min(len(blocks), most)
    ends = (len(blocks) * k // max(count, 1) for k in range(count + 1))
    return [blocks[start:stop] for start, stop in pairwise(ends)]


def _listed(value: T) -> list[T]:
    return [value]


def _nothing(_: object) -> int:
    return 0
