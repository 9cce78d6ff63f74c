"""One run, from a store to a store, and its figures."""

import hashlib
import math
import time
from dataclasses import dataclass
from pathlib import Path

import dask.array as da
import numpy as np

import scalable_pot
from benchmarks import draws, harness
from benchmarks.scalability.cases import Case
from benchmarks.scalability.traffic import traffic

_WARM_ROWS = 70_000  # three blocks, so that two workers both load their kernels
_WARM_POSITIVES = 100


@dataclass(frozen=True)
class Figures:
    """Memory is in GB and traffic in MB. A failed run has NaN, which meets no target."""

    workers: int
    failure: str | None = None
    seconds: float = math.nan
    coordinator_memory: float = math.nan
    worker_memory: float = math.nan
    gap: float | None = None
    labels: str | None = None  # a digest
    stages: dict | None = None  # seconds by name
    rounds: float = math.nan
    tasks: float = math.nan
    task_seconds: float = math.nan
    serial_seconds: float = math.nan
    coordinator_cpu: float = math.nan
    to_workers: float = math.nan
    from_workers: float = math.nan

    @property
    def memory(self) -> float:
        return max(self.coordinator_memory, self.worker_memory)

    @property
    def is_sound(self) -> bool:
        return self.failure is None and (self.gap is None or self.gap <= 1e-6)


def on_new_cluster(case: Case, problem: tuple, folder: Path, scheduler: str | None) -> Figures:
    with harness.cluster(case.workers, scheduler) as client:
        unlabeled, positives, prior = problem
        rows = da.from_zarr(unlabeled) if unlabeled else draws.lazy_mixture(_WARM_ROWS, case.d)
        small = rows[:_WARM_ROWS], positives[:_WARM_POSITIVES], prior
        _solve(case, small, folder / "warm", client)
        return measure(case, problem, folder, client)


def measure(case: Case, problem: tuple, folder: Path, client) -> Figures:
    unlabeled, *rest = problem
    problem = unlabeled or draws.lazy_mixture(case.n, case.d), *rest
    with harness.peak_memory(client) as peaks, traffic(client) as figures:
        result, stages = _solve(case, problem, folder, client)
    return Figures(
        workers=sum(client.nthreads().values()),
        coordinator_memory=peaks["coordinator"],
        worker_memory=max(peaks["workers"]),
        gap=result.gap,
        labels=hashlib.sha1(np.asarray(result.labels)).hexdigest(),
        stages=stages | result._summary["seconds"],
        **figures,
    )


def _solve(case: Case, problem: tuple, folder: Path, client) -> tuple["scalable_pot.Result", dict]:
    unlabeled, positives, prior = problem
    method = scalable_pot.Gromov(starts=1) if case.method == "gromov" else case.method
    common = {"method": method, "out": folder / "result.zarr", "client": client}
    if not case.through_costs:
        return scalable_pot.solve_pu(unlabeled, positives, prior, refine=case.refine, **common), {}
    started = time.perf_counter()
    costs = scalable_pot.cost_matrix(unlabeled, positives, out=folder / "costs.zarr", client=client)
    stages = {"Building": time.perf_counter() - started}
    return scalable_pot.solve_pu_from_costs(costs, prior, **common), stages
