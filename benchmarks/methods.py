"""The mini-batch and sliced methods against the exact one."""

import time

import numpy as np

from benchmarks import draws
from benchmarks.harness import Report, arguments, verdict
from scalable_pot import solve_pu

SETS = "shuttle", "mnist-even", "connect4", "skin", "kddcup99"
ALLOWED_LOSS = {"minibatch": 2.0, "sliced": 3.5}  # accuracy points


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


def main(argv: list[str] | None = None) -> None:
    parser = arguments(__doc__)
    flags = parser.parse_args(argv)
    if not (flags.data or flags.toy):
        parser.error("this benchmark needs --data")
    report = Report("methods", flags.out)
    if flags.toy:
        compare(report, "interleaved", interleaved(300, 30), has_target=False)
        return
    warm = draws.mixture(20_000, 100)
    for method in ("exact", *ALLOWED_LOSS):  # compiles the kernels, or loads them
        solve_pu(warm.unlabeled, warm.positives, warm.prior, method=method)
    for name in SETS:
        compare(report, name, draws.real(flags.data, name, 40_000, 1_000), has_target=True)
    compare(report, "interleaved", interleaved(40_000, 1_000), has_target=False)


if __name__ == "__main__":
    main()
