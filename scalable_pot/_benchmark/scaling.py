"""Time and memory as the data and the cluster grow, as tables and as one picture."""

from collections.abc import Mapping, Sequence
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import dask.config
from distributed import Client

from scalable_pot._benchmark.measure import Figures, generated, measure, scratch, usable_workers
from scalable_pot._benchmark.report import Report

if TYPE_CHECKING:
    from matplotlib.axes import Axes

AXES = "n", "m", "d"
STRONG, WEAK = "Strong scaling", "Weak scaling"

_STRONG_NOTE = "The same rows on more workers. Efficiency is the speed-up per added thread."
_WEAK_NOTE = "The same rows per thread. Efficiency is one worker's time over this one."
_WARM_ROWS = 2**15  # an unrecorded run gives each thread two such blocks, to load its kernels
_LABELS = {"n": "unlabeled rows, n", "m": "positives, m", "d": "columns, d", "workers": "workers"}
_COLOURS = "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00"  # safe for the colour-blind


class Sizes(NamedTuple):
    """The base case has `rows` per thread. Each curve varies one size, by the factors."""

    rows: int = 1_000_000
    m: int = 1_000
    d: int = 32
    factors: tuple[float, ...] = (0.25, 1, 4)


TOY = Sizes(rows=400, m=20, d=4, factors=(0.5, 1))


class Case(NamedTuple):
    method: str
    n: int
    m: int
    d: int
    workers: int


def against(axis: str) -> str:
    return f"Against {axis}"


def worker_counts(available: int) -> list[int]:
    """1, 2, 4, ... and then all."""
    return [*(2**power for power in range((available - 1).bit_length())), available]


def measure_scaling(
    client: Client, methods: Sequence[str], sizes: Sizes, workdir: str, report: Report
) -> None:
    """Smaller clusters are subsets of the workers that are there now. The rest stay idle."""
    threads_of = usable_workers(client, workdir)
    run = cache(partial(_run, client, list(threads_of), workdir))
    threads = {
        count: sum(list(threads_of.values())[:count]) for count in worker_counts(len(threads_of))
    }

    def add(table: str, case: Case, note: str = "", **more: float) -> None:
        row = {**case._asdict(), "threads": threads[case.workers], **more, **run(case).columns()}
        report.add(table, row, note)

    everyone = len(threads_of)
    for method in methods:
        base = Case(method, sizes.rows * threads[everyone], sizes.m, sizes.d, everyone)
        with dask.config.set({"scalable-pot.block-rows": _WARM_ROWS}):
            run(base._replace(n=min(2 * _WARM_ROWS * threads[everyone], base.n - 1)))
        for axis in AXES:
            for factor in sizes.factors:
                size = max(round(factor * getattr(base, axis)), 1)
                add(against(axis), Case(**{**base._asdict(), axis: size}))
        for count in threads:
            case = base._replace(workers=count)
            speed_up = run(case._replace(workers=1)).seconds / run(case).seconds
            efficiency = speed_up * threads[1] / threads[count]
            add(STRONG, case, _STRONG_NOTE, **{"speed-up": speed_up, "efficiency": efficiency})
        alone = base._replace(n=sizes.rows * threads[1], workers=1)
        for count in threads:
            case = base._replace(n=sizes.rows * threads[count], workers=count)
            add(WEAK, case, _WEAK_NOTE, efficiency=run(alone).seconds / run(case).seconds)


def _run(client: Client, addresses: list[str], workdir: str, case: Case) -> Figures:
    inputs, workers = generated(case.n, case.m, case.d), addresses[: case.workers]
    with scratch(workdir) as folder:
        return measure(inputs, client, f"{folder}/result.zarr", workers, method=case.method)


def plot_scaling(tables: Mapping[str, Any], path: Path) -> None:
    from matplotlib.figure import Figure  # an optional dependency

    figure = Figure(figsize=(10, 7.5), layout="constrained")
    times, memories, (strong, weak, idle) = figure.subplots(3, 3)
    for axis, time, memory in zip(AXES, times, memories, strict=True):
        rows = tables[against(axis)]["rows"]
        _draw(time, rows, axis, "seconds")
        _draw(memory, rows, axis, "worker GB")
    _draw(strong, tables[STRONG]["rows"], "workers", "speed-up", STRONG)
    _draw(weak, tables[WEAK]["rows"], "workers", "efficiency", WEAK)
    _draw(idle, tables[against("n")]["rows"], "n", "no task running, %", "Serial time")
    times[0].legend()
    figure.savefig(path, dpi=110)


def _draw(panel: "Axes", rows: list[dict[str, Any]], x: str, y: str, title: str = "") -> None:
    panel.set_prop_cycle(color=_COLOURS)
    for method in dict.fromkeys(row["method"] for row in rows):
        points = [(row[x], row[y]) for row in rows if row["method"] == method]
        panel.semilogx(*zip(*points, strict=True), marker="o", label=method)
    ticks = sorted({row[x] for row in rows})
    panel.set_xticks(ticks, [f"{tick:,}" for tick in ticks])
    panel.set(xlabel=_LABELS[x], ylabel=y, title=title, ylim=(0, 1.1 * max(r[y] for r in rows)))
    panel.minorticks_off()
    panel.grid(alpha=0.3)
