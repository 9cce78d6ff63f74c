"""What a run costs beyond its arithmetic: small blocks, odd chunks, many workers, compiling."""

import math
import os
import subprocess
import sys
import time
from collections import Counter

import dask.config
import numpy as np
import zarr

from benchmarks import harness
from benchmarks.scale.bench import MILLION, Bench
from scalable_pot import open_result
from scalable_pot._benchmark.measure import Figures, TimedRound, measure

CPU = "coordinator and scheduler CPU seconds"
SHARE_NOTE = "A worker's share of a pass is its tasks over the number of workers, rounded up."
_FIRST_SOLVE = """
from benchmarks import draws
from scalable_pot import solve_pu
draw = draws.mixture({}, {}, {})
solve_pu(draw.unlabeled, draw.positives, draw.prior)
"""


def blocks(bench: Bench) -> None:
    bench.warm(16)
    few, many = _in_blocks(bench, 16), _in_blocks(bench, 1024)
    ratio = many.activity.cpu_seconds / few.activity.cpu_seconds
    targets = {"600 tasks": len(many.activity.spans) <= 600, "4 times the CPU": ratio <= 4}
    for count, run, own in (16, few, {}), (1024, many, targets):
        row = {"blocks": count, CPU: run.activity.cpu_seconds}
        bench.add("262,144 x 200, d = 16, in small blocks", row, run, own)


def _in_blocks(bench: Bench, count: int) -> Figures:
    n, m, d = bench.shape(2**18, 200, 16)
    size = max(n // count, 64)
    with dask.config.set({"scalable-pot.block-rows": size}):
        return bench.run(bench.stored(n, m, d))


def chunks(bench: Bench) -> None:
    n, m, d = bench.shape(2 * MILLION)
    path, positives = bench.stored(n, m, d)
    paths = {"65,536 rows": path}
    for name, shape in {"one chunk": (n, d), "one per column": (n, 1)}.items():
        paths[name] = f"{bench.folder}/{name}.zarr"
        zarr.create_array(paths[name], data=zarr.open_array(path)[:], chunks=shape)
    bench.warm()
    least = None
    for name, path in paths.items():
        run = bench.run((path, positives))
        work = run.activity.task_seconds + run.activity.cpu_seconds
        row = {"chunks": name, "task and coordinator seconds": work}
        least = least or work
        bench.add("Two million rows, by their chunks", {**row, "ratio": work / least}, run, {})


def sixteen(bench: Bench) -> None:
    inputs, workers = bench.stored(*bench.shape(MILLION)), 16
    two, many = f"{bench.folder}/two.zarr", f"{bench.folder}/many.zarr"
    measure(inputs, bench.client, two)
    with bench.other_cluster(workers) as client:
        bench.warm(client=client)
        run = measure(inputs, client, many)
    same = np.array_equal(*(np.asarray(open_result(store).labels) for store in (two, many)))
    most = max(most_shares(each, workers) for each in run.activity.rounds)
    row = {"workers": workers, "most shares of a pass on one worker": most}
    targets = {"the labels of two workers": same, "2 shares": most <= 2}
    bench.add("A million rows on many workers", row, run, targets, SHARE_NOTE)


def most_shares(one: TimedRound, workers: int) -> float:
    tasks = Counter(span.worker for span in one.spans if span.name == one.stage)
    return max(tasks.values()) / math.ceil(tasks.total() / workers) if tasks else 0.0


def cold(bench: Bench) -> None:
    command = [sys.executable, "-c", _FIRST_SOLVE.format(*bench.shape(100_000))]
    environment = {k: v for k, v in os.environ.items() if k not in harness.THREAD_CAPS}
    if not bench.flags.toy:
        environment.pop("NUMBA_CACHE_LOCATOR_CLASSES", None)  # which would override the folder
        environment["NUMBA_CACHE_DIR"] = f"{bench.folder}/kernels"
    for kernels in "not compiled", "compiled":
        started = time.perf_counter()
        subprocess.run(command, env=environment, check=True)
        seconds = time.perf_counter() - started
        row = {"kernels": kernels, "seconds": seconds, "30 s": harness.verdict(seconds <= 30)}
        bench.report.add("100,000 rows in a new process", row, "On threads, imports included.")
