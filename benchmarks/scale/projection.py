"""A model of a run's time, its test on a billion rows, and what it says of a large cluster."""

import shutil
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import dask.config

from benchmarks import harness
from benchmarks.scale.bench import MILLION, WORKERS, Bench
from benchmarks.scale.solvers import add_stages
from scalable_pot._benchmark.measure import Figures, covered, generated

BILLION, LARGE_CLUSTER = 1_000 * MILLION, 256
FITTED_ROWS = 16 * MILLION, 160 * MILLION  # far apart, since a slope between close runs is noisy
_SMALL_BLOCK = 2**12
NOTE = (
    "A projection, not a measurement: seconds = fixed + serial + parallel + dispatch. Two runs on "
    "two workers give the parallel time (of passes on several workers), which grows with n and is "
    "shared among the workers, and the rest: a fixed time, and a serial one that grows with the "
    "root of n, as the core does. Dispatch is the rounds times the coordinator's and scheduler's "
    "CPU time per round in a real solve on that many threads, with two small blocks for each. "
    "Storage and the network are assumed to keep up."
)


class Model(NamedTuple):
    """Seconds on two workers: once, per root of a row, and per row."""

    fixed: float
    serial: float
    parallel: float
    rounds: int

    def terms(self, n: int, workers: int = WORKERS) -> dict[str, float]:
        parallel = self.parallel * n * WORKERS / workers
        return {"fixed": self.fixed, "serial": self.serial * n**0.5, "parallel": parallel}


def fit(sizes: list[int], runs: list[Figures]) -> Model:
    """A term that comes out negative is noise, and counts as 0."""
    (few, many), (small, large) = sizes, runs
    parallel = max((_parallel_seconds(large) - _parallel_seconds(small)) / (many - few), 0.0)
    serial = max((_serial_seconds(large) - _serial_seconds(small)) / (many**0.5 - few**0.5), 0.0)
    fixed = max(large.seconds - many * parallel - many**0.5 * serial, 0.0)
    return Model(fixed, serial, parallel, len(large.activity.rounds))


def projection(bench: Bench) -> None:
    model, per_round = _measure_model(bench, 1_000, 32), _dispatch_seconds(bench)
    terms = {**model.terms(BILLION, LARGE_CLUSTER), "dispatch": model.rounds * per_round}
    seconds = sum(terms.values())
    row = {"workers": LARGE_CLUSTER, "rounds": model.rounds, **terms}
    row |= {"seconds": seconds, "60 s": harness.verdict(seconds <= 60)}
    bench.report.add("Projection for 1,000,000,000 x 1,000, d = 32", row, NOTE)


def billion(bench: Bench) -> None:
    n, m, d = bench.shape(bench.flags.rows, bench.flags.positives, 8)
    terms = _measure_model(bench, m, d).terms(n)
    predicted = sum(terms.values())
    table = f"{n:,} x {m:,}, d = {d}, generated on demand"
    bench.report.add(f"{table}, predicted beforehand", {**terms, "seconds": predicted})
    with _peak_disk(bench.folder) as disk:
        run = bench.run(generated(n, m, d))
    error, per_row = predicted / run.seconds - 1, disk["bytes"] / n
    targets = {
        "2 GB": run.peaks.largest <= 2,
        "40 bytes a row": per_row <= 40,
        "predicted within 30 %": abs(error) <= 0.3,
    }
    row = {"peak bytes a row on disk": per_row, "prediction's error, %": 100 * error}
    bench.add(table, {**row, "fixed and serial seconds": _serial_seconds(run)}, run, targets)
    add_stages(bench, f"{table}, by stage", run)


def _measure_model(bench: Bench, m: int, d: int) -> Model:
    bench.warm(d)
    shapes = [bench.shape(n, m, d) for n in FITTED_ROWS]
    runs = [bench.run(generated(*shape)) for shape in shapes]
    for (n, *_), run in zip(shapes, runs, strict=True):
        row = {"n": n, "parallel seconds": _parallel_seconds(run)}
        bench.add(f"The model's runs, m = {m:,}, d = {d}", row, run, {})
    return fit([n for n, *_ in shapes], runs)


def _dispatch_seconds(bench: Bench) -> float:
    """All of a solve's CPU time outside the workers, over its rounds that fill the cluster."""
    n, m, d = bench.shape(2 * LARGE_CLUSTER * _SMALL_BLOCK)
    with (
        bench.other_cluster(WORKERS, threads=LARGE_CLUSTER // WORKERS) as client,
        dask.config.set({"scalable-pot.block-rows": _SMALL_BLOCK}),
    ):
        activity = bench.run(generated(n, m, d), client).activity
    full = sum(len(each.spans) >= LARGE_CLUSTER for each in activity.rounds)
    return activity.cpu_seconds / max(full, 1)


def _serial_seconds(run: Figures) -> float:
    return run.seconds - _parallel_seconds(run)


def _parallel_seconds(run: Figures) -> float:
    shared = (each for each in run.activity.rounds if len({s.worker for s in each.spans}) > 1)
    return covered([span for each in shared for span in each.spans])


@contextmanager
def _peak_disk(folder: str) -> Iterator[dict[str, int]]:
    """The most that the whole file system grows, which is cheaper to watch than many files."""
    before, peak, done = shutil.disk_usage(folder).used, {"bytes": 0}, threading.Event()

    def watch() -> None:
        while not done.wait(0.1):
            peak["bytes"] = max(peak["bytes"], shutil.disk_usage(folder).used - before)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield peak
    finally:
        done.set()
        watcher.join()
