"""Runs tasks on this process's threads."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from typing import Any, TypeVar

import dask.config
import dask.core
import dask.system
import dask.threaded
from dask.task_spec import DataNode

from scalable_pot._errors import InputError
from scalable_pot._execute.blocks import Blocks, Key
from scalable_pot._execute.passes import Pass
from scalable_pot._execute.runner import Runner
from scalable_pot._interrupts import off_main_thread

T = TypeVar("T")

_SURELY_FITS = 2**28  # bytes


class ThreadRunner(Runner):
    @property
    def threads(self) -> int:
        return int(dask.config.get("num_workers", None) or dask.system.CPU_COUNT)

    def require(self, paths: Mapping[str, str], memory: tuple[int, int] = (0, 0)) -> None:
        if (needed := self.threads * memory[0] + memory[1]) < _SURELY_FITS:
            return
        from distributed.system import MEMORY_LIMIT  # knows containers, and is slow to import

        if needed > MEMORY_LIMIT:
            raise InputError(
                f"this job needs {needed / 1e9:.2g} GB, and this machine has "
                f"{MEMORY_LIMIT / 1e9:.2g} GB for {self.threads} thread(s); use fewer positives or "
                "columns, fewer threads (Dask's num_workers), or a machine with more memory"
            )

    def spread(self, values: Sequence[T]) -> Blocks[T]:
        return Blocks.of(values)

    def _run(self, work: Pass) -> Any:
        lock, is_over, blocks_done = threading.Lock(), False, 0

        def monitor(_: Key, run: range) -> Iterator[int]:
            nonlocal blocks_done
            for block in run:
                yield block
                with lock:
                    if is_over:  # another task has failed, or the user has pressed Ctrl-C
                        raise CancelledError
                    blocks_done += 1
                    report(blocks_done)

        round = work.round(self.runs(work.blocks), monitor)
        keys = [*round.kept, *round.roots]
        # A small problem is mostly overhead, so one task gets no pool.
        get = off_main_thread(dask.core.get) if len(round.runs) == 1 else dask.threaded.get
        with self.progress.stage(work.stage, work.blocks) as report:
            try:
                values = dict(zip(keys, get(round.graph, keys), strict=True))
            finally:
                is_over = True
        kept = {key: DataNode(None, values[key]) for key in round.kept}
        return work.finish(round.runs, kept, [values[key] for key in round.roots])


def in_this_process(runner: Runner) -> Runner:
    """A runner for the parts of a run that are too small to be worth a trip to the workers."""
    here = ThreadRunner()
    here.progress = runner.progress
    return here
