"""How time, memory and traffic change with the data's shape and the number of workers."""

from collections.abc import Iterable

from benchmarks.harness import verdict
from benchmarks.scalability.bench import Bench
from benchmarks.scalability.cases import MILLION, Case
from benchmarks.scalability.plots import plot_curves

POINTS = {"n": (100_000, MILLION, 10 * MILLION), "m": (1_000, 20_000), "d": (32, 128)}
MORE_POINTS = {"n": (30 * MILLION,), "m": (250, 5_000), "d": (8, 512)}
PROJECTED_ROWS, PROJECTED_WORKERS = 1_000 * MILLION, (64, 256)

TRAFFIC_NOTE = (
    "A round is one graph sent to the scheduler. Bytes to workers are tasks and shared values; "
    "bytes from workers go to other workers or to the coordinator. The serial share is the time in "
    "which no worker runs a task. The coordinator's CPU time includes a local scheduler's."
)
EIGHT_NOTE = (
    "The model: labels, rounds and tasks do not depend on the number of workers, bytes to workers "
    "stay within 25 %, and each further worker adds no more bytes from workers than the second did."
)
PROJECTION_NOTE = (
    "A projection, not a measurement: seconds = serial + tasks * dispatch + work / workers. "
    "Serial is the time with no task running at 10,000,000 rows. Tasks, bytes and work (the sum "
    "of task times) are those of that run, scaled by the rows. Dispatch is the coordinator's extra "
    "CPU time per extra task from 1,000,000 to 10,000,000 rows. It assumes that the number of "
    "rounds stays the same, that storage keeps up, and that dispatch does not overlap with work."
)


def curves(bench: Bench) -> None:
    for method in bench.settings.methods:
        for axis, points in POINTS.items():
            for point in sorted(points + (MORE_POINTS[axis] if bench.settings.long else ())):
                case = Case(method, **{axis: point})
                bench.report.add(f"Against {axis}, {method}", bench.row(case))
                if axis == "n":
                    bench.report.add(f"Traffic, {method}", _traffic(bench, case), TRAFFIC_NOTE)
        if method != "exact":
            bench.report.add(f"Ten times the rows, {method}", _tenfold(bench, method))
    plot_curves(bench.report.tables, bench.settings.out / "scalability.png")


def strong(bench: Bench) -> None:
    for method in _methods_on_own_clusters(bench, title := "One worker to two"):
        one, two = (Case(method, n=10 * MILLION, workers=workers) for workers in (1, 2))
        faster = bench.run(one).seconds / bench.run(two).seconds
        target = f"1.7 times faster: {verdict(faster >= 1.7 and bench.run(two).is_sound)}"
        figures = {"times faster": faster, "the floor's own": bench.floor(one) / bench.floor(two)}
        bench.report.add(f"{title}, {method}", bench.row(one))
        bench.report.add(f"{title}, {method}", {**bench.row(two), **figures, "target": target})


def weak(bench: Bench) -> None:
    for method in _methods_on_own_clusters(bench, title := "A million rows per worker"):
        alone = bench.run(Case(method, workers=1))
        for case in (Case(method, n=workers * MILLION, workers=workers) for workers in (1, 2)):
            efficiency = alone.seconds / bench.run(case).seconds
            bench.report.add(f"{title}, {method}", {**bench.row(case), "efficiency": efficiency})


def eight(bench: Bench) -> None:
    for method in _methods_on_own_clusters(bench, title := "Eight workers"):
        cases = [Case(method, workers=workers) for workers in (1, 2, 8)]
        one, two, many = map(bench.run, cases)
        allowed = two.from_workers + (many.workers - 2) * (two.from_workers - one.from_workers)
        holds = (
            (many.rounds, many.tasks) == (two.rounds, two.tasks)
            and many.to_workers <= 1.25 * two.to_workers
            and many.from_workers <= allowed
        )
        for case in cases:
            run = bench.run(case)
            row = {
                **_traffic(bench, case),
                "same labels": run.labels and one.labels and run.labels == one.labels,
            }
            if case.workers == 8:
                row |= {"model's MB from workers": allowed, "as the model says": verdict(holds)}
            bench.report.add(f"{title}, {method}", row, EIGHT_NOTE)


def projection(bench: Bench) -> None:
    for method in bench.settings.methods:
        case = Case(method, n=10 * MILLION)
        small, large = bench.run(Case(method)), bench.run(case)
        growth = PROJECTED_ROWS / bench.actual(case).n
        cpu, tasks = large.coordinator_cpu - small.coordinator_cpu, large.tasks - small.tasks
        if not (cpu > 0 and tasks > 0):  # no slope, so charge all of the time to the tasks
            cpu, tasks = large.coordinator_cpu, large.tasks
        dispatch, work = growth * large.tasks * cpu / tasks, growth * large.task_seconds
        for workers in PROJECTED_WORKERS:
            row = {
                "n": PROJECTED_ROWS,
                "workers": workers,
                "tasks": growth * large.tasks,
                "MB to workers": growth * large.to_workers,
                "serial seconds": large.serial_seconds,
                "dispatch seconds": dispatch,
                "work seconds": work / workers,
                "projected seconds": large.serial_seconds + dispatch + work / workers,
            }
            bench.report.add(f"Projection, {method}", row, PROJECTION_NOTE)


def _tenfold(bench: Bench, method: str) -> dict:
    small, large = (bench.run(Case(method, n=n)) for n in (MILLION, 10 * MILLION))
    slower, larger = large.seconds / small.seconds, large.memory / small.memory
    target = f"at most 12 times the time: {verdict(slower <= 12)}; "
    target += f"no more memory: {verdict(larger <= 1)}"
    return {"from n": MILLION, "time ratio": slower, "memory ratio": larger, "target": target}


def _traffic(bench: Bench, case: Case) -> dict:
    run = bench.run(case)
    return {
        "n": bench.actual(case).n,
        "workers": run.workers,
        "seconds": run.failure or run.seconds,
        "rounds": run.rounds,
        "tasks": run.tasks,
        "MB to workers": run.to_workers,
        "MB from workers": run.from_workers,
        "tasks per round": run.tasks / run.rounds,
        "MB per round": (run.to_workers + run.from_workers) / run.rounds,
        "serial %": 100 * run.serial_seconds / run.seconds,
        "coordinator CPU %": 100 * run.coordinator_cpu / run.seconds,
    }


def _methods_on_own_clusters(bench: Bench, title: str) -> Iterable[str]:
    if bench.settings.scheduler:
        bench.report.add(title, {"not run": "it sets the number of workers, so omit --scheduler"})
        return ()
    return bench.settings.methods
