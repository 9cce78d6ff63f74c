"""Single large runs, each beside the figure that it must reach."""

from benchmarks.harness import verdict
from benchmarks.scalability.bench import Bench
from benchmarks.scalability.cases import MILLION, Case


def floor(bench: Bench) -> None:
    case = Case(n=10 * MILLION)
    run, least = bench.run(case), bench.floor(case)
    targets = {"at most 4 floors": run.seconds <= 4 * least, **_within(bench, case, 1.5)}
    figures = {"floor seconds": least, "floors": run.seconds / least}
    _add(bench, "Ten million rows against the floor", case, targets, figures)
    stages = run.stages or {}
    rest = {"Writing, and between stages": run.seconds - sum(stages.values())}
    for stage, seconds in (stages | rest).items():
        bench.report.add("Ten million rows, by stage", {"stage": stage, "seconds": seconds})


def hundred(bench: Bench) -> None:
    title = "A hundred million rows, generated on demand"
    small, large = (Case(n=n * MILLION, d=16, source="lazy") for n in (10, 100))
    _add(bench, title, small, _within(bench, small, 2))
    slower = bench.run(large).seconds / bench.run(small).seconds
    larger = bench.run(large).coordinator_memory / bench.run(small).coordinator_memory
    targets = {
        "at most 12 times the time": slower <= 12,
        "1.25 times the coordinator's memory": larger <= 1.25,
        **_within(bench, large, 2),
    }
    _add(bench, title, large, targets, {"time ratio": slower, "coordinator ratio": larger})


def ties(bench: Bench) -> None:
    case = Case(n=5 * MILLION, d=126, source="connect4")
    _add(bench, "Ties: connect4 with two cells changed per row", case, _within(bench, case, 2))


def wide(bench: Bench) -> None:
    if "exact" in bench.settings.methods:
        for case in Case(m=20_000), Case(n=50_000, m=50_000):
            _add(bench, "Many positives", case, _within(bench, case, 2))
    for method in (name for name in bench.settings.methods if name != "exact"):
        case = Case(method, m=20_000)
        seconds, least = bench.run(case).seconds, bench.floor(case)
        slower = seconds / bench.run(Case(method)).seconds
        targets = {"at most twice the time of m = 1,000": slower <= 2}
        if method == "sliced":
            targets["below the floor"] = seconds < least
        figures = {"times m = 1,000": slower, "floor seconds": least}
        _add(bench, f"Many positives, {method}", case, targets, figures)


def store(bench: Bench) -> None:
    case = Case(through_costs=True)
    actual, stages = bench.actual(case), bench.run(case).stages or {}
    figures = {
        "store GB": 4 * actual.n * actual.m / 1e9,
        "of which building": stages.get("Building"),
    }
    _add(bench, "A cost store, built and solved", case, _within(bench, case, 1.5), figures)


def refine(bench: Bench) -> None:
    case = Case(n=10 * MILLION, refine=True)
    _add(bench, "Solving and refining", case, _within(bench, case, 1.5))


def gromov(bench: Bench) -> None:
    case = Case("gromov")
    _add(bench, "One Gromov start", case, _within(bench, case, 1.5))


def _within(bench: Bench, case: Case, gigabytes: float) -> dict[str, bool]:
    return {f"no process above {gigabytes:g} GB": bench.run(case).memory <= gigabytes}


def _add(bench: Bench, title: str, case: Case, targets: dict, figures: dict | None = None) -> None:
    run = bench.run(case)
    targets = {"finishes" if run.gap is None else "certified": run.is_sound, **targets}
    summary = "; ".join(f"{target}: {verdict(met)}" for target, met in targets.items())
    bench.report.add(title, {**bench.row(case), **(figures or {}), "target": summary})
