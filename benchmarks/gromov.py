"""One start of the Gromov method against POT's, from the same plan and at the same tolerance."""

import time
from collections.abc import Iterator, Sequence

import numpy as np
import ot
from threadpoolctl import threadpool_limits

from benchmarks import draws
from benchmarks.harness import Report, arguments, verdict
from scalable_pot import Gromov, solve_pu

TABLE = "One start against POT"
NOTE = (
    "CPU seconds on one thread, summed over the draws, and POT's include its distance matrices. "
    "Both start from the product plan, and stop when a step lowers the loss by less than {tol:g} "
    "of it. Where costs tie, the two take different paths, so their losses differ either way."
)


def main(argv: Sequence[str] | None = None) -> None:
    parser = arguments(__doc__)
    parser.add_argument("--seeds", type=int, default=1, help="how many draws of each set")
    parser.add_argument("--tol", type=float, default=Gromov().tol, help="for both solvers")
    flags = parser.parse_args(argv)
    if not (flags.data or flags.toy):
        parser.error("this benchmark needs --data")
    report = Report("gromov", flags.out)
    with threadpool_limits(1):
        for solve in ours, pots:  # imports and compiled kernels
            solve(draws.mixture(60 if flags.toy else 1_100, m=8), flags.tol)
        for name, problems in sets(flags):
            report.add(TABLE, compare(name, problems, flags.tol), NOTE.format(tol=flags.tol))


def sets(flags) -> Iterator[tuple[str, list[draws.Draw]]]:
    if flags.toy:
        yield "mixture", [draws.mixture(60, m=20, d=4)]
        return
    seeds = range(flags.seeds)
    for name in draws.PAPER_SETS:
        yield name, [draws.paper(flags.data, name, seed) for seed in seeds]
    images, digits = (values[:10_000] for values in draws.load(flags.data, "mnist"))
    whole = images / 255, digits == 1, 0.1, 800, 400
    yield "mnist, 28 x 28", [draws.split(*whole, seed) for seed in seeds]
    yield "mixture", [draws.mixture(5_000, m=500, seed=seed) for seed in seeds]


def compare(name: str, problems: list[draws.Draw], tol: float) -> dict:
    (seconds, mine), (pot_seconds, theirs) = (
        np.sum([timed(solve, draw, tol) for draw in problems], axis=0) for solve in (ours, pots)
    )
    (n, d), m = problems[0].unlabeled.shape, len(problems[0].positives)
    return {
        **{"set": name, "n": n, "m": m, "d": d, "seconds": seconds, "POT's seconds": pot_seconds},
        "times faster": pot_seconds / seconds,
        "loss above POT's, %": round(100 * (mine / theirs - 1), 2),
        "no slower": verdict(seconds <= pot_seconds),
    }


def timed(solve, draw: draws.Draw, tol: float) -> tuple[float, float]:
    started = time.process_time()
    plan = solve(draw, tol)
    return time.process_time() - started, loss(draw, plan)


def ours(draw: draws.Draw, tol: float):
    method = Gromov(starts=1, tol=tol)
    return solve_pu(draw.unlabeled, draw.positives, draw.prior, method=method).plan()


def pots(draw: draws.Draw, tol: float) -> np.ndarray:
    n, m = len(draw.unlabeled), len(draw.positives)
    p, q = np.full(n, 1 / n), np.full(m, draw.prior / m)
    mass = min(draw.prior, q.sum())  # POT refuses a mass that is above the sum by round-off
    # Its iteration limit also applies to each linear step, where the default is too low.
    return ot.gromov.partial_gromov_wasserstein(
        *distances(draw), p, q, mass, symmetric=True, numItermax=10**8, tol=tol
    )


def distances(draw: draws.Draw) -> tuple[np.ndarray, np.ndarray]:
    return ot.dist(draw.unlabeled.astype(float)), ot.dist(draw.positives.astype(float))


def loss(draw: draws.Draw, plan) -> float:
    """From the full distance matrices, in the same way for both solvers."""
    (d, e), p, q = distances(draw), plan.sum(axis=1), plan.sum(axis=0)
    return float(p @ d**2 @ p + q @ e**2 @ q - 2 * np.vdot(d @ plan, plan @ e))


if __name__ == "__main__":
    main()
