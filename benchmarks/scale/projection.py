"""A model of a run's time, its test on a billion rows, and what it says of a large cluster."""

import shutil
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import NamedTuple

import numpy as np

from benchmarks import harness
from benchmarks.scale.bench import MILLION, WORKERS, Bench
from benchmarks.scale.solvers import add_stages
from scalable_pot._benchmark.activity import covered, record_activity
from scalable_pot._benchmark.measure import Figures, generated
from scalable_pot._data.blocking import block_rows, spans_of
from scalable_pot._execute.blocks import Blocks
from scalable_pot._execute.cluster import ClusterRunner

BILLION, LARGE_CLUSTER = 1_000 * MILLION, 256
FITTED_ROWS = 16 * MILLION, 48 * MILLION
NOTE = (
    "A projection, not a measurement: seconds = fixed + serial + parallel + dispatch. Two runs on "
    "two workers give a fixed time, and per row a parallel time (of passes with several tasks) and "
    "a serial one (the rest). Only the parallel time shrinks with more workers. Dispatch is the "
    "rounds times the coordinator's and scheduler's CPU time for an empty pass over all the blocks "
    "on that many threads. Storage and the network are assumed to keep up."
)


class Model(NamedTuple):
    """Seconds on two workers: once, and per row."""

    fixed: float
    serial: float
    parallel: float
    rounds: int

    def terms(self, n: int, workers: int = WORKERS) -> dict[str, float]:
        parallel = self.parallel * n * WORKERS / workers
        return {"fixed": self.fixed, "serial": self.serial * n, "parallel": parallel}


def fit(sizes: list[int], runs: list[Figures]) -> Model:
    """A term that comes out negative is noise, and counts as 0."""
    (few, many), (small, large) = sizes, runs
    parallel = (_parallel_seconds(large) - _parallel_seconds(small)) / (many - few)
    serial = (large.seconds - small.seconds) / (many - few) - parallel
    serial, parallel = max(serial, 0.0), max(parallel, 0.0)
    fixed = max(large.seconds - many * (serial + parallel), 0.0)
    return Model(fixed, serial, parallel, len(large.activity.rounds))


def projection(bench: Bench) -> None:
    model = _measure_model(bench, 1_000, 32)
    tasks, cpu_seconds = _rehearse_a_pass(bench)
    terms = {**model.terms(BILLION, LARGE_CLUSTER), "dispatch": model.rounds * cpu_seconds}
    seconds = sum(terms.values())
    row = {"workers": LARGE_CLUSTER, "rounds": model.rounds, "tasks per round": tasks, **terms}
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
    bench.add(table, row, run, targets)
    add_stages(bench, f"{table}, by stage", run)


def _measure_model(bench: Bench, m: int, d: int) -> Model:
    bench.warm(d)
    shapes = [bench.shape(n, m, d) for n in FITTED_ROWS]
    runs = [bench.run(generated(*shape)) for shape in shapes]
    for (n, *_), run in zip(shapes, runs, strict=True):
        row = {"n": n, "parallel seconds": _parallel_seconds(run)}
        bench.add(f"The model's runs, m = {m:,}, d = {d}", row, run, {})
    return fit([n for n, *_ in shapes], runs)


def _rehearse_a_pass(bench: Bench) -> tuple[int, float]:
    """The tasks and CPU seconds of a pass that reads nothing, and folds a value per positive."""
    n, m, d = bench.shape(BILLION)
    spans, prices = Blocks.of(spans_of(n, block_rows(n, d))), np.zeros(m)
    with (
        bench.other_cluster(WORKERS, threads=LARGE_CLUSTER // WORKERS) as client,
        closing(ClusterRunner(client)) as runner,
    ):
        for _ in range(2):  # the first one pays for imports
            with record_activity(client) as activity:
                runner.fold("Rehearsing", spans.map(_summary, runner.share(prices)))
    return len(activity.spans), activity.cpu_seconds


def _summary(_: range, prices: np.ndarray) -> np.ndarray:
    return prices.copy()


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
