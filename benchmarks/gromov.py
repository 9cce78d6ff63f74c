"""The Gromov method against POT's from the same start."""

import time
from collections.abc import Sequence

import numpy as np
import ot

from benchmarks import draws
from benchmarks.harness import GaveOut, Report, arguments, isolated, verdict
from scalable_pot import Gromov, solve_pu

ONE_START = Gromov(starts=1)  # the product plan, which is also POT's default
LOSS_EXCESS, SPEED_UP = 1.0, 5.0


def main(argv: Sequence[str] | None = None) -> None:
    parser = arguments(__doc__, sections=("loss", "speed"))
    parser.add_argument("--seeds", type=int, default=1, help="how many draws of each set")
    args = parser.parse_args(argv)
    if "loss" in args.only and not (args.data or args.toy):
        parser.error("the loss section needs --data")
    report = Report("gromov", args.out)

    def run(function, *values):
        return function(*values) if args.toy else isolated(function, *values, seconds=args.cap)

    if "loss" in args.only:
        sets = [("mixture", [draws.mixture(60, m=20, d=4)])] if args.toy else paper_sets(args)
        compare_losses(report, sets)
    try:
        if "speed" in args.only:
            compare_speeds(report, run, *((60, 20) if args.toy else (5_000, 500)))
    except GaveOut as reason:
        report.add("Unfinished", {"reason": str(reason), "verdict": verdict(False)})


def paper_sets(args):
    for name in draws.PAPER_SETS:
        yield name, [draws.paper(args.data, name, seed) for seed in range(args.seeds)]


def ours(draw: draws.Draw):
    return solve_pu(draw.unlabeled, draw.positives, draw.prior, method=ONE_START).plan()


def pots(draw: draws.Draw) -> np.ndarray:
    n, m = len(draw.unlabeled), len(draw.positives)
    p, q = np.full(n, 1 / n), np.full(m, draw.prior / m)
    mass = min(draw.prior, q.sum())  # POT refuses a mass that is above the sum by round-off
    # Its iteration limit also applies to each linear step, where the default is too low.
    return ot.gromov.partial_gromov_wasserstein(
        *distances(draw), p, q, mass, symmetric=True, numItermax=10**8
    )


def distances(draw: draws.Draw) -> tuple[np.ndarray, np.ndarray]:
    return ot.dist(draw.unlabeled.astype(float)), ot.dist(draw.positives.astype(float))


def loss(draw: draws.Draw, plan) -> float:
    """From the full distance matrices, in the same way for both solvers."""
    (d, e), p, q = distances(draw), plan.sum(axis=1), plan.sum(axis=0)
    return float(p @ d**2 @ p + q @ e**2 @ q - 2 * np.vdot(d @ plan, plan @ e))


def compare_losses(report: Report, sets) -> None:
    excesses = []
    for name, problems in sets:
        losses = np.array(
            [[loss(draw, solve(draw)) for solve in (ours, pots)] for draw in problems]
        )
        excesses.append(100 * float(np.mean(losses[:, 0] / losses[:, 1] - 1)))
        mine, theirs = losses.mean(axis=0)
        row = {"set": name, "ours": mine, "POT": theirs, "above POT, %": f"{excesses[-1]:+.2f}"}
        report.add("Loss from the product plan", row)
    mean = float(np.mean(excesses))
    target = {"target": f"at most {LOSS_EXCESS:g}", "verdict": verdict(mean <= LOSS_EXCESS)}
    report.add(
        "Loss from the product plan", {"set": "mean", "above POT, %": f"{mean:+.2f}", **target}
    )


def timed(solve, n: int, m: int) -> tuple[float, float]:
    solve(draws.mixture(min(n, 1_100), m=8))  # imports and compiled kernels
    draw, started = draws.mixture(n, m), time.perf_counter()
    plan = solve(draw)
    return time.perf_counter() - started, loss(draw, plan)


def compare_speeds(report: Report, run, n: int, m: int) -> None:
    (seconds, mine), (pot_seconds, theirs) = (run(timed, solve, n, m) for solve in (ours, pots))
    speed_up = pot_seconds / seconds
    row = {"n": n, "m": m, "ours, s": seconds, "POT, s": pot_seconds, "speed-up": speed_up}
    target = {"target": f"at least {SPEED_UP:g}", "verdict": verdict(speed_up >= SPEED_UP)}
    losses = {"our loss": mine, "POT's loss": theirs}
    report.add("Speed", {**row, **target, **losses}, "One start, the product plan, on the mixture.")


if __name__ == "__main__":
    main()
