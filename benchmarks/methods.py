"""The mini-batch and sliced methods against the exact one, and how their times grow."""

import tempfile
import time
from argparse import Namespace
from contextlib import nullcontext
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks import draws
from benchmarks.harness import (
    Report,
    arguments,
    cluster,
    floor_seconds,
    isolated,
    peak_memory,
    usable_cores,
    verdict,
)
from scalable_pot import solve_pu

SETS = "shuttle", "mnist-even", "connect4", "skin", "kddcup99"
ALLOWED_LOSS = {"minibatch": 2.0, "sliced": 3.5}  # accuracy points
SMALL_ROWS = {"minibatch": 100_000, "sliced": 1_000_000}
FEATURES = 32
MEMORY_SLACK = 1.1  # the allocator alone moves a peak by this much


def interleaved(n: int, m: int, seed: int = 0) -> draws.Draw:
    """Tight clusters at random places, half of them positive: the sliced method's bad case."""
    rng = np.random.default_rng(seed)
    centres, member = rng.normal(size=(200, 10)), rng.integers(0, 200, 3 * (n + m))
    features = centres[member] + 0.3 * rng.normal(size=(len(member), 10))
    return draws.split(features, member % 2 == 0, 0.4, n, m, seed)


def compare(report: Report, name: str, draw: draws.Draw, has_target: bool) -> None:
    for method in ("exact", *ALLOWED_LOSS):
        start = time.perf_counter()
        result = solve_pu(draw.unlabeled, draw.positives, draw.prior, method=method)
        seconds = time.perf_counter() - start
        if method == "exact":
            exact = result
        accuracy = draw.accuracy(result.labels)
        row = {
            "set": name,
            "method": method,
            "accuracy, %": f"{accuracy:.1f}",
            "agreement, %": f"{100 * np.mean(result.labels == exact.labels):.1f}",
            "cost / optimum": result.cost / exact.cost,
            "seconds": seconds,
        }
        if has_target and method in ALLOWED_LOSS:
            met = draw.accuracy(exact.labels) - accuracy <= ALLOWED_LOSS[method]
            row["target"] = f"within {ALLOWED_LOSS[method]:g} points: {verdict(met)}"
        note = f"n = {len(draw.unlabeled):,}, m = {len(draw.positives):,}, defaults, local threads."
        report.add("Against the exact method", row, note)


def accuracy(report: Report, data: Path | None, toy: bool) -> None:
    n, m = (300, 40) if toy else (40_000, 1_000)
    for method in ("exact", *ALLOWED_LOSS):
        _warm_up(method)
    for name in () if toy else SETS:
        compare(report, name, draws.real(data, name, n, m), has_target=True)
    compare(report, "interleaved", interleaved(n, m), has_target=False)


def growth(report: Report, method: str, flags: Namespace) -> None:
    n, m = (200, 10) if flags.toy else (SMALL_ROWS[method], 1_000)
    sizes = [(n, m), (n, 20 * m), (10 * n, m)]
    if flags.toy:
        runs = measure(method, sizes, flags)
    else:
        runs = isolated(measure, method, sizes, flags, seconds=flags.cap)
    base, wide, tall = runs
    cores = len(usable_cores())
    targets = [
        [],
        [("time x 2", wide.seconds <= 2 * base.seconds)],
        [
            ("time x 12", tall.seconds <= 12 * base.seconds),
            (f"memory x {MEMORY_SLACK}", tall.gigabytes <= MEMORY_SLACK * base.gigabytes),
        ],
    ]
    for (rows, positives), run, limits in zip(sizes, runs, targets, strict=True):
        row = {
            "method": method,
            "n": rows,
            "m": positives,
            "seconds": run.seconds,
            "time / first": run.seconds / base.seconds,
            "largest process, GB": run.gigabytes,
            "target": "; ".join(f"at most {limit}: {verdict(met)}" for limit, met in limits),
        }
        report.add("Growth", row, f"The mixture, from Zarr to Zarr, on {cores} one-thread workers.")
    if method == "sliced":
        floor = floor_seconds(n, 20 * m, FEATURES, cores)
        row = {"n": n, "m": 20 * m, "sliced, s": wide.seconds, "float32 product, s": floor}
        row["target"] = f"below the product: {verdict(wide.seconds < floor)}"
        report.add("Sliced against the floor", row)


class Run(NamedTuple):
    seconds: float
    gigabytes: float  # the peak of the largest process


def measure(method: str, sizes: list[tuple[int, int]], flags: Namespace) -> list[Run]:
    workers = nullcontext() if flags.toy else cluster(len(usable_cores()), flags.scheduler)
    with workers as client:
        _warm_up(method)
        if client:
            client.run(_warm_up, method)
        with tempfile.TemporaryDirectory(dir=flags.out) as folder:
            return [_run(method, n, m, Path(folder).resolve(), client) for n, m in sizes]


def _warm_up(method: str) -> None:
    """Imports and compiling are no part of a run's time."""
    draw = draws.mixture(500, 20)
    solve_pu(draw.unlabeled, draw.positives, draw.prior, method=method)


def _run(method: str, n: int, m: int, folder: Path, client) -> Run:
    rows, out = folder / f"{n}.zarr", folder / f"{n}-{m}.zarr"
    if not rows.exists():
        write = draws.lazy_mixture(n, FEATURES).to_zarr(str(rows), compute=False)
        write.compute(scheduler=client or "threads")
    positives = draws.mixture_positives(m, FEATURES)
    with peak_memory(client) as peaks:
        start = time.perf_counter()
        solve_pu(rows, positives, draws.MIXTURE_PRIOR, method=method, out=out, client=client)
        seconds = time.perf_counter() - start
    return Run(seconds, peaks["largest"])


def main(argv: list[str] | None = None) -> None:
    parser = arguments(__doc__, ("accuracy", *SMALL_ROWS))
    flags = parser.parse_args(argv)
    if "accuracy" in flags.only and not (flags.data or flags.toy):
        parser.error("the accuracy section needs --data")
    report = Report("methods", flags.out)
    if "accuracy" in flags.only:
        accuracy(report, flags.data, flags.toy)
    for method in SMALL_ROWS:
        if method in flags.only:
            growth(report, method, flags)


if __name__ == "__main__":
    main()
