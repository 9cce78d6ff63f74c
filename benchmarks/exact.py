"""The exact method on one core, beside other solvers of the same problem."""

import math
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from benchmarks import draws, harness
from benchmarks.draws import Draw
from benchmarks.harness import verdict
from benchmarks.transport_peers import EXACT_PEERS, PEERS, emd

TOLERANCE = 1e-6
MIXTURE_ROWS = 10_000, 100_000
PAPER_REPEATS = 11
FEW_SCANS = "shuttle", "kddcup99"
TOO_LARGE_FOR_POT = "kddcup99"  # its network simplex would need about 17 GB
_WARM_ROWS = 20_000
_START_SECONDS = 10  # allowed on top of the cap, for imports


@dataclass(frozen=True)
class Run:
    seconds: float = math.nan  # where the run gave out for lack of time, a lower bound
    cost: float = math.nan
    gigabytes: float | None = None
    gap: float = math.nan
    scans: float = math.nan
    failure: str | None = None

    @property
    def shown(self) -> float | str:
        return self.failure or self.seconds

    def agrees_with(self, peer: "Run") -> bool:
        """Certified, and of the peer's cost if the peer finished."""
        return self.gap <= TOLERANCE and bool(peer.failure or self.difference(peer) <= TOLERANCE)

    def difference(self, peer: "Run") -> float | None:
        return None if peer.failure else abs(peer.cost / self.cost - 1)

    def speedup(self, peer: "Run") -> float | str | None:
        ratio = peer.seconds / self.seconds
        return None if math.isnan(ratio) else f"over {ratio:.3g}" if peer.failure else ratio


class Bench:
    def __init__(self, settings) -> None:
        self.settings = settings
        self.report = harness.Report("exact", settings.out)

    def call(self, function: Callable, *arguments):
        if self.settings.toy:
            return function(*arguments)
        seconds = self.settings.cap + _START_SECONDS
        return harness.isolated(function, *arguments, cores=1, seconds=seconds)

    def run(self, peer: Callable | None, draw: Draw, repeats: int = 1) -> Run:
        """A peer, or with None the exact method, in a process of its own."""
        started, cap = time.monotonic(), self.settings.cap
        try:
            return self.call(_measure, peer, (draw.unlabeled, draw.positives, draw.prior), repeats)
        except harness.GaveOut as error:
            timed_out = peer and time.monotonic() - started > cap + _START_SECONDS
            return Run(cap, failure=f"over {cap:g} s") if timed_out else Run(failure=str(error))

    def draws(self, names, draw: Callable):
        if self.settings.toy:
            yield "toy", draws.mixture(400, 20, 4)
        else:
            yield from ((name, draw(self.settings.data, name, 0)) for name in names)


def _measure(peer: Callable | None, problem: tuple, repeats: int) -> Run:
    if peer is None:
        from scalable_pot import solve_pu

        solve_pu(problem[0][:_WARM_ROWS], *problem[1:])  # compiles the kernels, or loads them
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        result = (peer or solve_pu)(*problem)
        times.append(time.perf_counter() - started)
    seconds, gigabytes = statistics.median(times), harness.peak_bytes() / 1e9
    if peer:
        return Run(seconds, result, gigabytes)
    scans = sum(step["scanned"] for step in result._summary["history"])
    return Run(seconds, result.cost, gigabytes, result.gap, scans)


def mixture(bench: Bench) -> None:
    """Every peer, on more and more rows until it gives out."""
    toy, cap = bench.settings.toy, bench.settings.cap
    runs, fewer = {}, 0
    for n in (100, 200) if toy else MIXTURE_ROWS:
        draw = draws.mixture(n, 20 if toy else 1_000)
        ours = bench.run(None, draw)
        row = {"n": n, "solver": "exact method", "seconds": ours.shown, "peak GB": ours.gigabytes}
        bench.report.add("The mixture", row)
        for name, peer in PEERS.items():
            if name in runs and runs[name].seconds * n / fewer > cap:  # none is faster than linear
                runs[name] = Run(cap, failure=f"not run: on course for over {cap:g} s")
            else:
                runs[name] = bench.run(peer, draw)
            run = runs[name]
            row = {"n": n, "solver": name, "seconds": run.shown, "peak GB": run.gigabytes}
            row |= {"times ours": ours.speedup(run), "cost difference": ours.difference(run)}
            bench.report.add("The mixture", row, "Times include each solver's cost matrix.")
        fewer = n
    name = min(EXACT_PEERS, key=lambda name: np.nan_to_num(runs[name].seconds, nan=math.inf))
    row = {"n": n, "peer": name, **_comparison(ours, runs[name])}
    met = ours.agrees_with(runs[name]) and runs[name].seconds >= 30 * ours.seconds
    row["target"] = f"30 times faster: {verdict(met)}"
    bench.report.add("The mixture against the fastest exact peer", row)


def real(bench: Bench) -> None:
    for name, draw in bench.draws(draws.LARGE_ROWS, draws.large):
        ours, has_peer = bench.run(None, draw), name != TOO_LARGE_FOR_POT
        peer = bench.run(emd, draw) if has_peer else Run(failure="not run")
        targets = {"certified": ours.agrees_with(peer)}
        if has_peer:
            targets["8 times faster"] = peer.seconds >= 8 * ours.seconds
        if name in FEW_SCANS:
            targets["at most 8 scans"] = ours.scans <= 8
        row = {"draw": name, "n": len(draw.unlabeled), **_comparison(ours, peer)}
        row["target"] = "; ".join(f"{target}: {verdict(met)}" for target, met in targets.items())
        bench.report.add("The large real draws against ot.emd", row)


def paper(bench: Bench) -> None:
    for name, draw in bench.draws(("mushrooms", "shuttle", "mnist"), draws.paper):
        ours, peer = (bench.run(solver, draw, PAPER_REPEATS) for solver in (None, emd))
        ratio = ours.seconds / peer.seconds
        row = {"draw": name, "seconds": ours.shown, "ot.emd seconds": peer.shown, "ratio": ratio}
        row["target"] = f"at most 1.5: {verdict(ours.agrees_with(peer) and ratio <= 1.5)}"
        bench.report.add("The paper's size, 800 x 400", row, f"Medians of {PAPER_REPEATS} runs.")


def kernel(bench: Bench) -> None:
    n, m = (200, 20) if bench.settings.toy else (200_000, 1_000)
    for d in 4, 32, 128:
        row = {"n": n, "m": m, "d": d}
        try:
            scan, floor = bench.call(_scan_and_floor, n, m, d)
            row |= {"scan seconds": scan, "floor seconds": floor, "ratio": scan / floor}
        except harness.GaveOut as error:
            row["scan seconds"] = str(error)
        note = "The scan finds each row's cheapest positive and recomputes that cost in float64."
        bench.report.add("The scan kernel against the floor", row, note)


def _scan_and_floor(n: int, m: int, d: int) -> tuple[float, float]:
    from scalable_pot._costs.costs import feature_costs
    from scalable_pot._data.scaling import Scaling

    draw = draws.mixture(n, m, d)
    costs = feature_costs(draw.positives, "euclidean", Scaling())
    rows, times = costs.embed(draw.unlabeled), []
    for _ in range(3):
        started = time.perf_counter()
        costs.margins(rows, np.zeros(m))
        times.append(time.perf_counter() - started)
    return min(times), harness.floor_seconds(n, m, d)


def _comparison(ours: Run, peer: Run) -> dict:
    return {
        "seconds": ours.shown,
        "peer's seconds": peer.shown,
        "times faster": ours.speedup(peer),
        "peak GB": ours.gigabytes,
        "peer's peak GB": peer.gigabytes,
        "scans": ours.scans,
        "gap": ours.gap,
        "cost difference": ours.difference(peer),
    }


SECTIONS = {section.__name__: section for section in (mixture, real, paper, kernel)}


def main(argv=None) -> None:
    parser = harness.arguments(__doc__, list(SECTIONS))
    settings = parser.parse_args(argv)
    if {"real", "paper"} & set(settings.only) and not (settings.data or settings.toy):
        parser.error("the sections real and paper need --data")
    bench = Bench(settings)
    for name in settings.only:
        SECTIONS[name](bench)


if __name__ == "__main__":
    main()
