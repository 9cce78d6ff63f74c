"""Other solvers of the same problem, and races with them on weighted clouds and on sparse text.

A peer maps (unlabeled, positives, prior) to its plan's cost. Each builds its own Euclidean cost
matrix, by the matrix product, which is the fastest way.
"""

import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import ot
from ortools.graph.python.min_cost_flow import SimpleMinCostFlow

from benchmarks import harness
from benchmarks.draws import helix_and_cube

_REPEATS = 3
_NO_ITERATION_LIMIT = 2**31 - 1
_COST_STEPS = 1e7  # OR-Tools takes whole numbers
_ENTROPIC_SHARE = 0.02  # of the mean cost


def emd(unlabeled, positives, prior) -> float:
    """The network simplex, with one dummy column that takes the mass that stays."""
    a, b, costs = _problem(unlabeled, positives, prior)
    costs = np.pad(costs, ((0, 0), (0, 1)))
    with warnings.catch_warnings(action="error", category=UserWarning):
        plan = ot.emd(a, np.append(b, 1 - prior), costs, numItermax=_NO_ITERATION_LIMIT)
    return float(np.vdot(plan, costs))


def partial_wasserstein(unlabeled, positives, prior) -> float:
    a, b, costs = _problem(unlabeled, positives, prior)
    mass = min(prior, b.sum())  # POT refuses a total that rounds below the mass
    plan = ot.partial.partial_wasserstein(a, b, costs, mass, numItermax=_NO_ITERATION_LIMIT)
    return float(np.vdot(plan, costs))


def entropic(unlabeled, positives, prior) -> float:
    """Not exact: its cost is above the optimum by an amount that the smoothing decides."""
    a, b, costs = _problem(unlabeled, positives, prior)
    smoothing, mass = _ENTROPIC_SHARE * costs.mean(), min(prior, b.sum())
    plan = ot.partial.entropic_partial_wasserstein(a, b, costs, smoothing, mass, stopThr=1e-9)
    return float(np.vdot(plan, costs))


def min_cost_flow(unlabeled, positives, prior) -> float:
    """OR-Tools, on costs rounded to seven digits. Each row supplies m units."""
    costs = np.pad(_problem(unlabeled, positives, prior)[2], ((0, 0), (0, 1))).ravel()
    n, m, moved = len(unlabeled), len(positives), round(prior * len(unlabeled))
    solver = SimpleMinCostFlow()
    arcs = solver.add_arcs_with_capacity_and_unit_cost(
        np.repeat(np.arange(n, dtype=np.int32), m + 1),
        np.tile(np.arange(n, n + m + 1, dtype=np.int32), n),
        np.full(len(costs), m),
        np.rint(costs * (_COST_STEPS / costs.max())).astype(np.int64),
    )
    supplies = np.repeat([m, -moved, -(n - moved) * m], [n, m, 1])
    solver.set_nodes_supplies(np.arange(n + m + 1, dtype=np.int32), supplies)
    if (status := solver.solve()) != solver.OPTIMAL:
        raise RuntimeError(f"OR-Tools ended with {status}")
    return float(solver.flows(arcs) @ costs) / (n * m)


def _problem(unlabeled, positives, prior) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    n, m = len(unlabeled), len(positives)
    costs = ot.dist(unlabeled.astype(np.float64), positives.astype(np.float64), "euclidean")
    return np.full(n, 1 / n), np.full(m, prior / m), costs


EXACT_PEERS = {
    "ot.emd": emd,
    "ot.partial.partial_wasserstein": partial_wasserstein,
    "OR-Tools min-cost flow": min_cost_flow,
}
PEERS = {**EXACT_PEERS, "POT entropic partial": entropic}


def clouds(settings) -> Iterator[dict]:
    """Weighted 3-D Gaussian clouds, squared distances, all the mass. The peer is `ot.emd2`."""
    for n, m in [(10, 200)] if settings.toy else [(3_000, 3_000), (200, 10_000)]:
        yield {
            "n": n,
            "m": m,
            **harness.isolated(_race_clouds, n, m, cores=1, seconds=settings.cap),
        }


def square(settings) -> Iterator[dict]:
    """A noisy 3-D helix against a cube, squared distances. CPU seconds, with each peer's costs."""
    n, seconds = 200 if settings.toy else 8_000, {}
    run = partial(harness.isolated, cores=1, seconds=settings.cap)
    races = [
        ("equal weights", "ot.emd2", 30),
        ("random weights", "ot.emd2", 10),
        ("half the mass", "ot.partial", 10),
        ("equal weights", "pylmcf", None),
    ]
    for case, peer, target in races:
        row = {"n": n, "case": case, "peer": peer}
        try:
            row |= run(_race_helix, n, case, peer)
        except harness.GaveOut as error:
            row["peer's seconds"] = str(error)
        if target and "times faster" in row:
            met = row["times faster"] >= target and row["cost difference"] <= 1e-6
            row["target"] = f"{target} times faster: {harness.verdict(met)}"
            seconds[case] = row["peer's seconds"]
        yield row
    ours, gap = run(_time_helix, 4 * n)
    ratio = ours / seconds.get("equal weights", np.nan)
    met = harness.verdict(ratio <= 0.25 and gap <= 1e-6)
    target = f"{ratio:.2g} of ot.emd2's for {n:,}; at most 0.25: {met}"
    yield {"n": 4 * n, "case": "equal weights", "seconds": ours, "target": target}


def _race_helix(n: int, case: str, peer: str) -> dict:
    from scalable_pot import PointCloud, partial_wasserstein

    x, y = helix_and_cube(n)
    weights = (
        np.random.default_rng(1).random((2, n)) if case == "random weights" else np.ones((2, n))
    )
    (a, b), mass = (
        weights / weights.sum(axis=1, keepdims=True),
        0.5 if case == "half the mass" else None,
    )
    limit = {"numItermax": _NO_ITERATION_LIMIT}
    peers = {
        "ot.emd2": lambda: ot.emd2(a, b, ot.dist(x, y), **limit),
        "ot.partial": lambda: ot.partial.partial_wasserstein2(a, b, ot.dist(x, y), mass, **limit),
        "pylmcf": lambda: _lemon_assignment(ot.dist(x, y)),
    }
    return _race(lambda: partial_wasserstein(a, b, PointCloud(x, y), mass).cost, peers[peer], 1)


def _time_helix(n: int) -> tuple[float, float]:
    from scalable_pot import PointCloud, partial_wasserstein

    solve = partial(partial_wasserstein, None, None, PointCloud(*helix_and_cube(n)))
    return _best_time(lambda: solve().gap)


def _lemon_assignment(costs: np.ndarray) -> float:
    """LEMON's network simplex takes whole numbers, so it applies to equal weights only."""
    import pylmcf

    n, nodes = len(costs), np.arange(len(costs), dtype=np.int32)
    graph = pylmcf.Graph(2 * n, np.repeat(nodes, n), np.tile(n + nodes, n))
    graph.set_node_supply(np.repeat([1, -1], n))
    graph.set_edge_costs(np.rint(costs.ravel() * (_COST_STEPS / costs.max())).astype(np.int64))
    graph.set_edge_capacities(np.ones(n * n, np.int64))
    graph.solve()
    return float(costs.ravel()[graph.result() > 0].sum()) / n


def text(settings) -> Iterator[dict]:
    """Banking77 as TF-IDF, cosine. The peer is the sparse product and `solve_pu_from_costs`."""
    path = None if settings.toy else settings.data / "tables" / "banking77.parquet"
    draws = (10, 1, 1), (40, 1, 1), (60, 6, 1), (60, 6, 2)
    for known, categories, longest in draws[:1] if settings.toy else draws:
        draw = path, known, categories, longest
        race = harness.isolated(_race_text, *draw, cores=1, seconds=settings.cap)
        yield {"positives": known, "categories": categories, **race}


def _race_clouds(n: int, m: int) -> dict:
    import scalable_pot  # here, so that a peer's own process does not carry it

    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(n, 3)), rng.normal(0.5, size=(m, 3))
    a, b = (weights / weights.sum() for weights in (rng.random(n), rng.random(m)))
    return _race(
        lambda: scalable_pot.partial_wasserstein(a, b, scalable_pot.PointCloud(x, y)).cost,
        lambda: ot.emd2(a, b, ot.dist(x, y), numItermax=_NO_ITERATION_LIMIT),
    )


def _race_text(path, known: int, categories: int, longest_phrase: int) -> dict:
    import pandas as pd
    from sklearn.feature_extraction.text import TfidfVectorizer

    import scalable_pot

    rng = np.random.default_rng(0)
    if path is None:
        category = rng.integers(12, size=600)
        texts = [" ".join(f"w{word}" for word in rng.poisson(9 * each, 8)) for each in category]
    else:
        table = pd.read_parquet(path, columns=["text", "category"])
        texts, category = table["text"], pd.factorize(table["category"])[0]
    rows = TfidfVectorizer(ngram_range=(1, longest_phrase)).fit_transform(texts)
    is_positive = np.isin(category, rng.choice(category.max() + 1, categories, replace=False))
    chosen = rng.choice(np.flatnonzero(is_positive), known, replace=False)
    rest = np.setdiff1d(np.arange(len(category)), chosen)
    unlabeled, positives, prior = rows[rest], rows[chosen], float(is_positive[rest].mean())
    race = _race(
        lambda: scalable_pot.solve_pu(unlabeled, positives, prior, metric="cosine").cost,
        lambda: (
            scalable_pot.solve_pu_from_costs(1 - (unlabeled @ positives.T).toarray(), prior).cost
        ),
    )
    return {"columns": rows.shape[1], **race}


def _race(ours: Callable[[], float], peer: Callable[[], float], peer_runs: int = _REPEATS) -> dict:
    (seconds, cost), (peer_seconds, peer_cost) = _best_time(ours), _best_time(peer, peer_runs)
    return {
        "seconds": seconds,
        "peer's seconds": peer_seconds,
        "times faster": peer_seconds / seconds,
        "cost difference": abs(cost / peer_cost - 1),
    }


def _best_time(solve: Callable[[], float], runs: int = _REPEATS) -> tuple[float, float]:
    """CPU seconds. The first run also serves as a warm-up."""
    times = []
    for _ in range(runs):
        started = time.process_time()
        cost = float(solve())
        times.append(time.process_time() - started)
    return min(times), cost


SECTIONS = {"clouds": clouds, "square": square, "text": text}


def main(argv=None) -> None:
    parser = harness.arguments(__doc__, list(SECTIONS))
    settings = parser.parse_args(argv)
    if "text" in settings.only and not (settings.data or settings.toy):
        parser.error("the section text needs --data")
    report = harness.Report("transport_peers", settings.out)
    for name in settings.only:
        for row in SECTIONS[name](settings):
            report.add(name.capitalize(), row, SECTIONS[name].__doc__)


if __name__ == "__main__":
    main()
