"""What the sections share: two workers, the mixture in stores, and the report."""

from argparse import Namespace
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import cached_property
from pathlib import Path

import dask.config
import numpy as np
from distributed import Client

from benchmarks import harness
from scalable_pot._benchmark import mixture
from scalable_pot._benchmark.measure import Figures, generated, measure, scratch

MILLION = 1_000_000
WORKERS = 2
_CHUNK_ROWS = 2**16
_WARM_ROWS = 2**15  # a block for each worker, so that all of them load their kernels


@contextmanager
def open_bench(flags: Namespace) -> Iterator["Bench"]:
    with ExitStack() as stack:
        folder = stack.enter_context(scratch(str((flags.workdir or flags.out).absolute())))
        yield Bench(flags, folder, stack)


class Bench:
    def __init__(self, flags: Namespace, folder: str, stack: ExitStack) -> None:
        self.flags, self.folder, self._stack = flags, folder, stack
        self.report = harness.Report("scale", flags.out)
        self.earlier: dict[str, Figures] = {}  # runs that several sections need

    @cached_property
    def client(self) -> Client:
        return self._stack.enter_context(harness.cluster(WORKERS))

    def other_cluster(self, workers: int, threads: int = 1) -> AbstractContextManager[Client]:
        return nullcontext(self.client) if self.flags.toy else harness.cluster(workers, threads)

    def shape(self, n: int, m: int = 1_000, d: int = 32) -> tuple[int, int, int]:
        return (min(300 + n // 25_000, 4_000), 20, 4) if self.flags.toy else (n, m, d)

    def stored(self, n: int, m: int, d: int) -> tuple[str, np.ndarray]:
        """The mixture's two inputs. Its rows are written to a store once."""
        path = f"{self.folder}/mixture-{n}-{d}.zarr"
        if not Path(path).exists():
            writing = mixture.unlabeled(n, d, min(n, _CHUNK_ROWS)).to_zarr(path, compute=False)
            writing.compute(scheduler=self.client)
        return path, mixture.positives(m, d)

    def warm(self, d: int = 32, client: Client | None = None, **options) -> None:
        """So that compiling the kernels, or loading them, is no part of a measured run."""
        client = client or self.client
        if not self.flags.toy:
            n = (len(client.nthreads()) + 2) * _WARM_ROWS
            with dask.config.set({"scalable-pot.block-rows": _WARM_ROWS}):
                self.run(generated(n, 200, d), client, **options)

    def run(self, inputs: tuple, client: Client | None = None, **options) -> Figures:
        with scratch(self.folder) as folder:
            return measure(inputs, client or self.client, f"{folder}/result.zarr", **options)

    def add(self, table: str, row: dict, run: Figures, targets: dict[str, bool], note="") -> None:
        is_exact = row.get("method", "exact") == "exact"  # mini-batch has a gap, but no aim for it
        if is_exact and run.gap is not None:
            targets = {"certified": run.gap <= 1e-6, **targets}
        verdicts = "; ".join(f"{name}: {harness.verdict(met)}" for name, met in targets.items())
        self.report.add(table, {**row, **run.columns(), "targets": verdicts}, note)
