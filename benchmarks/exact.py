"""The exact method on one core, beside other solvers of the same problem."""

import math
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from benchmarks import awkward, draws, harness
from benchmarks.draws import Draw
from benchmarks.harness import verdict
from benchmarks.transport_peers import PEERS, emd

TOLERANCE = 1e-6
PAPER_REPEATS, OUR_REPEATS = 11, 3
AGAINST_EMD = "shuttle", "connect4", "mnist-even"
_WARM_ROWS, _PEER_WARM_ROWS = 20_000, 1_000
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
    unlabeled, *rest = problem
    if peer is None:
        from scalable_pot import solve_pu

        repeats = max(repeats, OUR_REPEATS if len(unlabeled) <= 100_000 else 1)
        solve_pu(unlabeled[:_WARM_ROWS], *rest)  # compiles the kernels, or loads them
    else:
        peer(unlabeled[:_PEER_WARM_ROWS], rest[0][:10], 0.5)
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        result = (peer or solve_pu)(*problem)
        times.append(time.perf_counter() - started)
    seconds, gigabytes = statistics.median(times), harness.peak_bytes() / 1e9
    if peer:
        return Run(seconds, result, gigabytes)
    scans = sum(step["scanned"] for step in result._summary.history)
    return Run(seconds, result.cost, gigabytes, result.gap, scans)


def peers(bench: Bench) -> None:
    draw = draws.mixture(100, 20) if bench.settings.toy else draws.mixture(10_000)
    ours, title = bench.run(None, draw), "The mixture, 10,000 rows"
    bench.report.add(
        title, {"solver": "exact method", "seconds": ours.shown, "peak GB": ours.gigabytes}
    )
    for name, peer in PEERS.items():
        run = bench.run(peer, draw)
        row = {"solver": name, "seconds": run.shown, "peak GB": run.gigabytes}
        row |= {"times ours": ours.speedup(run), "cost difference": ours.difference(run)}
        bench.report.add(title, row, "Times include each solver's cost matrix.")


def mixture(bench: Bench) -> None:
    draw = draws.mixture(200, 20) if bench.settings.toy else draws.mixture(100_000)
    _against_emd(bench, "mixture", draw, 60)


def real(bench: Bench) -> None:
    for name, draw in bench.draws(AGAINST_EMD, draws.large):
        _against_emd(bench, name, draw, 20)


def midsize(bench: Bench) -> None:
    for name, draw in bench.draws(
        AGAINST_EMD, lambda data, name, _: draws.real(data, name, 15_000, 500)
    ):
        _against_emd(bench, name, draw, 8)


def _against_emd(bench: Bench, name: str, draw: Draw, target: float) -> None:
    ours, peer = bench.run(None, draw), bench.run(emd, draw)
    row = {"draw": name, "n": len(draw.unlabeled), "m": len(draw.positives)} | _comparison(
        ours, peer
    )
    met = ours.agrees_with(peer) and peer.seconds >= target * ours.seconds
    bench.report.add("Against ot.emd", row | {"target": f"{target} times faster: {verdict(met)}"})


def cliffs(bench: Bench) -> None:
    """Each awkward draw beside Gaussian data of its shape and prior."""
    toy, data = bench.settings.toy, bench.settings.data
    makers = {
        name: partial(make, *((300, 20) if toy else (100_000,)))
        for name, make in awkward.SYNTHETIC.items()
    }
    if not toy:
        makers |= {name: partial(make, data, 100_000) for name, make in awkward.REAL.items()}
    for name, make in makers.items():
        draw = make()
        (n, d), m = draw.unlabeled.shape, len(draw.positives)
        ours = bench.run(None, draw)
        # Beside itself a Gaussian draw would show nothing, so it stands beside one of 8 columns.
        plain = bench.run(None, awkward.gaussian(8 if "Gaussian" in name else d, draw.prior, n, m))
        ratio = ours.seconds / plain.seconds
        row = {"draw": name, "n": n, "d": d, "seconds": ours.shown, "Gaussian seconds": plain.shown}
        row |= {"ratio": ratio, "scans": ours.scans, "gap": ours.gap}
        row["target"] = f"at most 3: {verdict(ours.gap <= TOLERANCE and ratio <= 3)}"
        note = "The Gaussian draws of 1 to 3 columns stand beside one of 8."
        bench.report.add("Awkward data", row, note)


def growth(bench: Bench) -> None:
    n, m = (100, 20) if bench.settings.toy else (100_000, 1_000)
    few, many = (bench.run(None, awkward.SYNTHETIC["log-normal"](rows, m)) for rows in (n, 10 * n))
    ratio = many.seconds / few.seconds
    row = {"n": n, "seconds": few.shown, "seconds at 10 n": many.shown, "ratio": ratio}
    row["target"] = f"at most 10: {verdict(many.gap <= TOLERANCE and ratio <= 10)}"
    bench.report.add("Ten times the log-normal rows", row)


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
            scan, floor, arcs = bench.call(_scan_and_floor, n, m, d)
            row |= {
                "arcs per row": arcs,
                "scan seconds": scan,
                "floor seconds": floor,
                "ratio": scan / floor,
            }
        except harness.GaveOut as error:
            row["scan seconds"] = str(error)
        note = "At the optimal prices, with windows of a tenth of their spread."
        bench.report.add("The scan kernel against the floor", row, note)


def _scan_and_floor(n: int, m: int, d: int) -> tuple[float, float, float]:
    from scalable_pot import solve_pu
    from scalable_pot._costs import point_costs
    from scalable_pot._data.scaling import Scaling

    draw = draws.mixture(n, m, d)
    prices = solve_pu(draw.unlabeled, draw.positives, draw.prior).prices
    costs = point_costs(draw.positives, "euclidean", Scaling())
    times = []
    for _ in range(3):
        started = time.perf_counter()
        listed = costs.shortlist(draw.unlabeled, prices, prices.std() / 10, 12, 0)
        times.append(time.perf_counter() - started)
    return min(times), harness.floor_seconds(n, m, d), len(listed.cost) / n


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


SECTIONS = {
    section.__name__: section
    for section in (peers, mixture, real, midsize, cliffs, growth, paper, kernel)
}


def main(argv=None) -> None:
    parser = harness.arguments(__doc__, list(SECTIONS))
    settings = parser.parse_args(argv)
    if {"real", "midsize", "cliffs", "paper"} & set(settings.only) and not (
        settings.data or settings.toy
    ):
        parser.error("the sections real, midsize, cliffs and paper need --data")
    bench = Bench(settings)
    for name in settings.only:
        SECTIONS[name](bench)


if __name__ == "__main__":
    main()
