"""Choosing training data: a covering list beside exact and refined ones, and what it costs."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import pairwise_distances

from benchmarks import draws
from benchmarks.harness import Report, arguments, verdict
from scalable_pot import solve_pu

KNOWN, PICKS, SEEDS, HELD_OUT = 60, 300, 5, 0.25
TOPICS = {"banking77": 10, "usps": 4, "mnist": 4}
TIMED_ROWS = 1_000_000
WAYS = {"exact": {}, "refined": {"refine": True}, "cover": {"cover": True}}


class Choice(NamedTuple):
    """A pool to pick from, examples of the wanted topics, and other rows of them to test on."""

    pool: np.ndarray
    pool_classes: np.ndarray
    known: np.ndarray
    test: np.ndarray
    test_classes: np.ndarray

    def score(self, picks: np.ndarray) -> tuple[float, float]:
        """The percentage of picks on topic, and the accuracy of a model trained on the picks."""
        classes = self.pool_classes[picks]
        model = (
            LogisticRegression(C=100, max_iter=1000) if len(set(classes)) > 1 else DummyClassifier()
        )
        model.fit(self.pool[picks], classes)
        on_topic = np.isin(classes, self.test_classes).mean()
        return 100 * on_topic, 100 * model.score(self.test, self.test_classes)


def choice(features: np.ndarray, classes: np.ndarray, topics: int, seed: int) -> Choice:
    rng = np.random.default_rng(seed)
    wanted = rng.choice(np.unique(classes), topics, replace=False)
    on_topic = rng.permutation(np.flatnonzero(np.isin(classes, wanted)))
    known, test = np.split(on_topic, [KNOWN, KNOWN + int(HELD_OUT * len(on_topic))])[:2]
    pool = rng.permutation(np.setdiff1d(np.arange(len(classes)), np.r_[known, test]))
    return Choice(features[pool], classes[pool], features[known], features[test], classes[test])


@cache
def read(data: Path, name: str) -> tuple[np.ndarray, np.ndarray]:
    """Rows of length 1, and their classes. MNIST is taken at 14 x 14."""
    if name == "banking77":
        frame = pd.read_parquet(data / "tables" / "banking77.parquet")
        features, classes = np.stack(frame["embedding"]), frame["category"].to_numpy(str)
    else:
        arrays = np.load(data / f"{name}.npz")
        features, classes = arrays["X"], arrays["y"]
    if name == "mnist":
        features = features.reshape(-1, 28, 28)[:, ::2, ::2].reshape(len(classes), -1)
    features = features.astype(np.float64) - (features.min() if name == "usps" else 0)
    return features / np.linalg.norm(features, axis=1, keepdims=True), classes


def toy(seed: int) -> Choice:
    rng = np.random.default_rng(seed)
    classes = rng.integers(0, 8, 1_500)
    return choice(
        rng.normal(size=(8, 6))[classes] + rng.normal(0, 0.6, (1_500, 6)), classes, 3, seed
    )


def nearest_in_turn(draw: Choice, count: int) -> np.ndarray:
    """Each known row's nearest row, then each one's second nearest, and so on."""
    in_turn = pairwise_distances(draw.pool, draw.known).argsort(axis=0)[:count].ravel()
    return pd.unique(in_turn)[:count]


def lists(draw: Choice, count: int) -> Iterator[tuple[str, np.ndarray, float | None]]:
    yield "nearest in turn", nearest_in_turn(draw, count), None
    for way, settings in WAYS.items():
        result = solve_pu(draw.pool, draw.known, count=count, **settings)
        yield way, np.flatnonzero(result.labels), result.coverage


def compare(report: Report, sets: dict[str, list[Callable[[], Choice]]], count: int) -> None:
    means = defaultdict(list)
    for name, makers in sets.items():
        figures = defaultdict(list)
        for draw in (make() for make in makers):
            for way, picks, coverage in lists(draw, count):
                figures[way].append([*draw.score(picks), coverage or np.nan])
        for way, each in figures.items():
            means[way].append(mean := np.mean(each, axis=0))
            row = {"set": name, "list": way, "on topic, %": mean[0], "accuracy, %": mean[1]}
            report.add("Picks", row | {"coverage": None if np.isnan(mean[2]) else mean[2]})
    nearest, exact, refined, cover = (np.mean(each, axis=0) for each in means.values())
    halfway, least = (exact[0] + refined[0]) / 2, max(exact[1] - 1.5, nearest[1])
    for figure, measured, target in ("on topic", cover[0], halfway), ("accuracy", cover[1], least):
        row = {"figure, %": figure, "cover": measured, "at least": target}
        report.add("Over all sets", row | {"target": verdict(measured >= target)})


def timing(report: Report, rows: int, count: int) -> None:
    draw, seconds = draws.mixture(rows), {}
    solve_pu(draw.unlabeled[:30_000], draw.positives, count=count, cover=True)  # compiles
    for way in "refined", "cover":
        start = time.perf_counter()
        result = solve_pu(draw.unlabeled, draw.positives, count=count, **WAYS[way])
        seconds[way] = time.perf_counter() - start
        assert result.gap <= 1e-6
    ratio = seconds["cover"] / seconds["refined"]
    row = {"rows": rows, "count": count, **{f"{way}, s": each for way, each in seconds.items()}}
    report.add("Time", row | {"ratio": ratio, "at most 1.5": verdict(ratio <= 1.5)})


def main(argv: list[str] | None = None) -> None:
    parser = arguments(__doc__, ["picks", "time"])
    args = parser.parse_args(argv)
    report = Report("cover", args.out)
    if "picks" in args.only and args.toy:
        compare(report, {"made": [partial(toy, 0)]}, 60)
    elif "picks" in args.only:
        if args.data is None:
            parser.error("the picks need --data")
        sets = {
            name: [partial(choice, *read(args.data, name), topics, seed) for seed in range(SEEDS)]
            for name, topics in TOPICS.items()
        }
        compare(report, sets, PICKS)
    if "time" in args.only:
        for count in [50] if args.toy else [PICKS, 10_000]:
            timing(report, 1_000 if args.toy else TIMED_ROWS, count)


if __name__ == "__main__":
    main()
