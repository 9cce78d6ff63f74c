"""The approximate methods against the exact one, with default settings."""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from sklearn.metrics import average_precision_score

from benchmarks import draws, table_draws
from benchmarks.harness import Report, arguments, verdict
from scalable_pot import Result, solve_pu

METHODS = "exact", "tree-sliced", "minibatch", "sliced"
SYNTHETIC_ROWS = 100_000
RANKING_SEEDS = 5


class Outcome(NamedTuple):
    """Of one method on one set, against the exact method."""

    gain: float  # in points of accuracy
    cost: float  # over the optimum


def interleaved(n: int, m: int, seed: int = 0) -> draws.Draw:
    """Tight clusters at random places, half of them positive: the sliced method's bad case."""
    rng = np.random.default_rng(seed)
    centres, member = rng.normal(size=(200, 10)), rng.integers(0, 200, 3 * (n + m))
    features = centres[member] + 0.3 * rng.normal(size=(len(member), 10))
    return draws.split(features, member % 2 == 0, 0.4, n, m, seed)


def large_sets(data: Path) -> Iterator[tuple[str, draws.Draw]]:
    for name in draws.LARGE_ROWS:
        yield name, draws.large(data, name)
    yield "mixture", draws.mixture(SYNTHETIC_ROWS)
    yield "interleaved", interleaved(SYNTHETIC_ROWS, 1_000)


def solve(draw: draws.Draw, method: str) -> Result:
    return solve_pu(draw.unlabeled, draw.positives, draw.prior, method=method)


def compare(report: Report, name: str, draw: draws.Draw) -> dict[str, Outcome]:
    outcomes = {}
    for method in METHODS:
        start = time.process_time()
        result = solve(draw, method)
        seconds = time.process_time() - start
        if method == "exact":
            exact = result
        accuracy = draw.accuracy(result.labels)
        outcomes[method] = Outcome(accuracy - draw.accuracy(exact.labels), result.cost / exact.cost)
        row = {
            "set": name,
            "rows": len(draw.truth),
            "method": method,
            "accuracy, %": f"{accuracy:.2f}",
            "agreement, %": f"{100 * np.mean(result.labels == exact.labels):.1f}",
            "cost / optimum": outcomes[method].cost,
            "bound / optimum": "" if result.gap is None else result.lower_bound / exact.cost,
            "CPU seconds": seconds,
        }
        report.add("Against the exact method", row, "One draw of each set, on local threads.")
    return outcomes


def judge(report: Report, outcomes: list[dict[str, Outcome]]) -> None:
    trees, batches = (np.array([own[method] for own in outcomes]) for method in METHODS[1:3])
    for figure, value, least, most in (
        ("tree-sliced: mean gain in accuracy", trees[:, 0].mean(), 2, np.inf),
        ("tree-sliced: least gain in accuracy", trees[:, 0].min(), -1.5, np.inf),
        ("mini-batch: least gain in accuracy", batches[:, 0].min(), -0.5, np.inf),
        ("mini-batch: greatest cost / optimum", batches[:, 1].max(), -np.inf, 1.5),
    ):
        target = f"at least {least}" if most == np.inf else f"at most {most}"
        met = verdict(least <= value <= most)
        report.add("Targets", {"figure": figure, "value": value, "target": f"{target}: {met}"})


def rank(report: Report, data: Path, name: str) -> None:
    """Few known positives and a low prior, where the order of the rows matters most."""
    problems = [table_draws.banking(data, name, seed) for seed in range(RANKING_SEEDS)]
    row = {"Banking77": name}
    for method in METHODS[:3]:
        precisions = [average_precision_score(d.truth, solve(d, method).scores) for d in problems]
        row[method] = f"{np.mean(precisions):.3f}"
    report.add("Average precision", row, f"The mean of {RANKING_SEEDS} draws.")


def main(argv: list[str] | None = None) -> None:
    parser = arguments(__doc__, ["accuracy", "ranking"])
    flags = parser.parse_args(argv)
    if not (flags.data or flags.toy):
        parser.error("this benchmark needs --data")
    report = Report("methods", flags.out)
    if flags.toy:
        judge(report, [compare(report, "interleaved", interleaved(1_200, 30))])
        return
    if "accuracy" in flags.only:
        for method in METHODS:  # compiles the kernels, or loads them
            solve(draws.mixture(20_000, 100), method)
        judge(report, [compare(report, name, draw) for name, draw in large_sets(flags.data)])
    if "ranking" in flags.only:
        for name in table_draws.BANKING:
            rank(report, flags.data, name)


if __name__ == "__main__":
    main()
