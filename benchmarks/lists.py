"""Short and long lists by the exact method on one core, against the floor."""

import time
from collections.abc import Callable, Iterator

import numpy as np

from benchmarks import draws, harness
from benchmarks.harness import verdict

TOLERANCE = 1e-6
_OVERHEAD = 0.25  # seconds, which the sweep's unit adds to a floor
_SWEEP_PRODUCT = 1e11  # n m d, so that each floor is about a second
_WARM_ROWS = 40_000


def short(settings) -> Iterator[dict]:
    """The mixture, with 1,000 positives and 32 columns."""
    n, m, d = (3_000, 20, 4) if settings.toy else (3_000_000, 1_000, 32)
    for count in (4, 80) if settings.toy else (400, 8_000):
        row = _isolated(settings, _mixture, n, m, d, count)
        yield row | _target(row, "2.5 floors", row["floors"] <= 2.5)


def neighbours(settings) -> Iterator[dict]:
    """Banking77's embeddings, jittered; cosine. The peer is scikit-learn's brute-force search."""
    shape = (2_000, 20, 10) if settings.toy else (500_000, 1_000, 200)
    path = None if settings.toy else settings.data / "tables" / "banking77.parquet"
    row = _isolated(settings, _embeddings, path, *shape)
    is_met = row["floors"] <= 2.5 and row["seconds"] <= row["peer's seconds"]
    yield row | _target(row, "2.5 floors, and no slower than the peer", is_met)


def sweep(settings) -> Iterator[dict]:
    """Random shapes of the mixture. A unit is a floor plus 0.25 s."""
    rng, units = np.random.default_rng(0), []

    def between(low: float, high: float) -> int:
        return round(np.exp(rng.uniform(np.log(low), np.log(high))))

    for _ in range(2 if settings.toy else 30):
        m, d = between(200, 16_000), between(16, 512)
        n = int(np.clip(_SWEEP_PRODUCT / (m * d), 50_000, min(2_000_000, 2**27 / d)))
        n, m, d = (n // 500, m // 100, d // 8) if settings.toy else (n, m, d)
        row = _isolated(settings, _mixture, n, m, d, between(10, 0.8 * n))
        units.append(row["seconds"] / (row["floor seconds"] + _OVERHEAD))
        yield row | {"units": units[-1]} | _target(row, "4 units", units[-1] <= 4)
    yield {"target": f"median {np.median(units):.2g} units, worst {max(units):.2g}"}


def shifted(settings) -> Iterator[dict]:
    """One column, prior 0.8, with the 400 positives shifted by three standard deviations."""
    for n in (2_000,) if settings.toy else (60_000, 600_000):
        plain, row = (_isolated(settings, _line, n, shift) for shift in (0, 3))
        ratio = row["seconds"] / plain["seconds"]
        yield row | {"times the unshifted": ratio} | _target(row, "2 times", ratio <= 2)


def _isolated(settings, function: Callable, *arguments) -> dict:
    if settings.toy:
        return function(*arguments)
    return harness.isolated(function, *arguments, cores=1, seconds=settings.cap)


def _target(row: dict, name: str, is_met: bool) -> dict:
    return {"target": f"{name}: {verdict(is_met and row['gap'] <= TOLERANCE)}"}


def _timed(unlabeled, positives, count: int, **options) -> dict:
    from scalable_pot import solve_pu

    (n, d), m = unlabeled.shape, len(positives)
    for few in 10, min(n, _WARM_ROWS) // 3:  # loads the kernels of short and of long lists
        solve_pu(unlabeled[:_WARM_ROWS], positives[:200], count=few, **options)
    started = time.perf_counter()
    result = solve_pu(unlabeled, positives, count=count, **options)
    seconds, floor = time.perf_counter() - started, harness.floor_seconds(n, m, d)
    row = {"n": n, "m": m, "d": d, "count": count, "seconds": seconds, "floor seconds": floor}
    return row | {"floors": seconds / floor, "gap": result.gap}


def _mixture(n: int, m: int, d: int, count: int) -> dict:
    draw = draws.mixture(n, m, d)
    return _timed(draw.unlabeled, draw.positives, count)


def _line(n: int, shift: float) -> dict:
    points = np.random.default_rng(0).normal(size=(n + 400, 1))
    return _timed(points[:n], points[n:] + shift, int(0.8 * n))


def _embeddings(path, n: int, m: int, count: int) -> dict:
    import pandas as pd
    from sklearn.neighbors import NearestNeighbors

    rng = np.random.default_rng(0)
    if path is None:
        vectors, category = rng.standard_normal((400, 8), np.float32), np.arange(400) % 77
    else:
        table = pd.read_parquet(path, columns=["embedding", "category"])
        vectors = np.stack(table["embedding"]).astype(np.float32)
        category = pd.factorize(table["category"])[0]
    known = rng.choice(np.flatnonzero(category < 10), m, replace=False)
    unlabeled = np.delete(vectors, known, axis=0)[rng.integers(len(vectors) - m, size=n)]
    unlabeled += rng.standard_normal(unlabeled.shape, np.float32) * (0.3 * vectors.std())
    row = _timed(unlabeled, vectors[known], count, metric="cosine")

    started = time.perf_counter()
    search = NearestNeighbors(n_neighbors=count // m + 8, algorithm="brute", metric="cosine")
    nearest = search.fit(unlabeled).kneighbors(vectors[known], return_distance=False)
    pd.unique(nearest.T.ravel())[:count]  # each positive in turn takes its nearest
    return row | {"peer's seconds": time.perf_counter() - started}


SECTIONS = {section.__name__: section for section in (short, neighbours, sweep, shifted)}


def main(argv=None) -> None:
    parser = harness.arguments(__doc__, list(SECTIONS))
    settings = parser.parse_args(argv)
    if "neighbours" in settings.only and not (settings.data or settings.toy):
        parser.error("the section neighbours needs --data")
    report = harness.Report("lists", settings.out)
    for name in settings.only:
        for row in SECTIONS[name](settings):
            report.add(name.capitalize(), row, SECTIONS[name].__doc__)


if __name__ == "__main__":
    main()
