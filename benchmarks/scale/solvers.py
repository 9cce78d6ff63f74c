"""Each method on the mixture, from a store to a store, against the floor."""

from collections import defaultdict

import dask.array as da
import dask.dataframe as dd
import pandas as pd

from benchmarks import harness
from benchmarks.draws import helix_and_cube
from benchmarks.scale.bench import MILLION, WORKERS, Bench
from scalable_pot import Gromov, PointCloud, partial_wasserstein
from scalable_pot._benchmark.measure import Figures, record_activity

ROWS = 10 * MILLION
TABLE = "Ten million rows"
MOST_FLOORS = {"minibatch": 5, "sliced": None, "tree-sliced": 6}
MOST_FLOORS_WHEN_WIDE = {"exact": 4, "minibatch": 2, "tree-sliced": 1}
STAGE_NOTE = "A stage's seconds run from each of its rounds to the next round."
_FILE_ROWS = 2**20


def exact(bench: Bench) -> None:
    run, floors = _from_zarr(bench), _floors(bench, _from_zarr(bench), ROWS)
    activity = run.activity
    targets = {
        "30 rounds": len(activity.rounds) <= 30,
        "400 tasks": len(activity.spans) <= 400,
        "4 floors": floors["floors"] <= 4,
        "8 % with no task running": activity.idle_seconds <= 0.08 * run.seconds,
    }
    bench.add(f"{TABLE}, exact", floors, run, targets)
    add_stages(bench, f"{TABLE}, exact, by stage", run)


def short(bench: Bench) -> None:
    n, m, d = bench.shape(ROWS)
    bench.warm(count=10)
    run = bench.run(bench.stored(n, m, d), count=m)
    floors = _floors(bench, run, ROWS)
    targets = {"3 floors": floors["floors"] <= 3, "10 rounds": len(run.activity.rounds) <= 10}
    bench.add(f"{TABLE}, a count of 1,000", floors, run, targets)
    add_stages(bench, f"{TABLE}, a count of 1,000, by stage", run)


def square(bench: Bench) -> None:
    """A noisy 3-D helix against a cube, from memory."""
    bench.warm(3)
    clouds = PointCloud(*helix_and_cube(300 if bench.flags.toy else 200_000))
    with harness.peak_memory(bench.client) as peaks, record_activity(bench.client) as activity:
        gap = partial_wasserstein(None, None, clouds, client=bench.client).gap
    run = Figures(activity, peaks, gap)
    targets = {"5 minutes": run.seconds <= 300, "2 GB": peaks.largest <= 2}
    bench.add("Two clouds of 200,000 points", {}, run, targets)


def parquet(bench: Bench) -> None:
    path, positives = bench.stored(*bench.shape(ROWS))
    names, table = [f"x{j}" for j in range(positives.shape[1])], f"{bench.folder}/table"
    rows = dd.from_dask_array(da.from_zarr(path, chunks=(_FILE_ROWS, -1)), columns=names)
    rows.to_parquet(table, write_index=False, compute_kwargs={"scheduler": bench.client})
    from_zarr, run = _from_zarr(bench), bench.run((table, pd.DataFrame(positives, columns=names)))
    ratio = run.seconds / from_zarr.seconds
    targets = {"1.5 times the time from Zarr": ratio <= 1.5}
    bench.add(f"{TABLE}, from Parquet", {"times Zarr's": ratio}, run, targets)
    add_stages(bench, f"{TABLE}, from Parquet, by stage", run)


def methods(bench: Bench) -> None:
    _against_floor(bench, f"{TABLE}, other methods", MOST_FLOORS, ROWS, 1_000)


def wide(bench: Bench) -> None:
    _against_floor(
        bench, "A million rows, 20,000 positives", MOST_FLOORS_WHEN_WIDE, MILLION, 20_000
    )


def widest(bench: Bench) -> None:
    bench.warm(method="tree-sliced")
    run = bench.run(bench.stored(*bench.shape(2 * MILLION, 500_000)), method="tree-sliced")
    bench.add("Two million rows, 500,000 positives, tree-sliced", {}, run, {})


def gromov(bench: Bench) -> None:
    run = bench.run(bench.stored(*bench.shape(MILLION)), method=Gromov(starts=1))
    bench.add("A million rows, one Gromov start", {}, run, {"1.5 GB": run.peaks.largest <= 1.5})


def refine(bench: Bench) -> None:
    bench.warm(refine=True)
    run = bench.run(bench.stored(*bench.shape(ROWS)), refine=True)
    floors = _floors(bench, run, ROWS)
    targets = {"10 floors": floors["floors"] <= 10, "1.5 GB": run.peaks.largest <= 1.5}
    bench.add(f"{TABLE}, refined", floors, run, targets)


def add_stages(bench: Bench, table: str, run: Figures) -> None:
    rounds, totals = run.activity.rounds, defaultdict(lambda: defaultdict(int))
    ends = [*(each.submitted for each in rounds[1:]), max(s.stop for s in run.activity.spans)]
    for each, end in zip(rounds, ends, strict=True):
        total = totals[each.stage.replace("_", " ")]
        total["rounds"] += 1
        total["tasks"] += len(each.spans)
        total["seconds"] += end - each.submitted
        total["task seconds"] += sum(span.stop - span.start for span in each.spans)
    totals["before and after"]["seconds"] = run.seconds - (ends[-1] - rounds[0].submitted)
    for stage, total in totals.items():
        bench.report.add(table, {"stage": stage, **total}, STAGE_NOTE)


def _from_zarr(bench: Bench) -> Figures:
    if TABLE not in bench.earlier:
        bench.warm()
        bench.earlier[TABLE] = bench.run(bench.stored(*bench.shape(ROWS)))
    return bench.earlier[TABLE]


def _against_floor(bench: Bench, table: str, most_floors: dict, n: int, m: int) -> None:
    for method, most in most_floors.items():
        bench.warm(method=method)
        run = bench.run(bench.stored(*bench.shape(n, m)), method=method)
        floors = _floors(bench, run, n, m)
        targets = {f"{most} floors": floors["floors"] <= most} if most else {}
        if method == "exact":
            targets["15 % with no task running"] = run.activity.idle_seconds <= 0.15 * run.seconds
        bench.add(table, {"method": method, **floors}, run, targets)


def _floors(bench: Bench, run: Figures, n: int, m: int = 1_000) -> dict:
    floor = harness.floor_seconds(*bench.shape(n, m), cores=WORKERS)
    return {"floor seconds": floor, "floors": run.seconds / floor}
