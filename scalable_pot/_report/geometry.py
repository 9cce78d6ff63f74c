"""Where the known positives lie among the sampled rows."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from sklearn.neighbors import NearestNeighbors
from sklearn.utils.extmath import randomized_svd

from scalable_pot._report.words import Summary
from scalable_pot._types import Floats, Ints

if TYPE_CHECKING:
    from scalable_pot._api.sample import Sample

_NEIGHBOURS = 10
_LISTED = 10
_MOST_POINTS = 1_000


class Misfit(NamedTuple):
    row: int  # among the known positives
    negative_share: float | None  # of its neighbours; None where those are other positives
    distance: float  # to its neighbours, on average


class Misfits(NamedTuple):
    worst: list[Misfit]
    neighbours: int
    typical_distance: float


def misfits(summary: Summary, sample: Sample) -> Misfits:
    """The positives with most rows of label 0 around them, then the farthest from any row.

    Prices would not find the first kind: a negative among the known positives is cheap to supply.
    """
    if summary["method"] == "gromov":  # no shared space, so only other positives can tell
        count = min(_NEIGHBOURS, len(sample.positives) - 1)
        distances = _nearest(sample.positives, sample.positives, count + 1, "euclidean")[0][:, 1:]
        shares = None
    else:
        # Look beyond the rows that a wrong positive has itself drawn to label 1.
        drawn = sample.labels.sum() / summary["positives"]
        count = min(max(_NEIGHBOURS, round(3 * drawn)), len(sample.labels) // 2)
        distances, nearest = _nearest_rows(sample, max(count, 1), summary["metric"])
        shares = 1 - sample.labels[nearest].mean(axis=1)
    if distances.size == 0:
        return Misfits([], 0, 0.0)
    distance = distances.mean(axis=1)
    order = np.lexsort((distance,) if shares is None else (distance, shares))[::-1]
    worst = [
        Misfit(sample.positive_rows[i], None if shares is None else shares[i], distance[i])
        for i in order[:_LISTED]
    ]
    return Misfits(worst, distances.shape[1], float(np.median(distance)))


def projection(summary: Summary, sample: Sample) -> tuple[Floats, Floats]:
    """The sampled rows and some known positives, on the first two principal axes."""
    some = slice(None, None, len(sample.positives) // _MOST_POINTS + 1)
    if summary["method"] == "gromov":  # side by side, since their spaces differ
        rows, positives = _principal(sample.values), _principal(sample.positives[some])
        return rows, positives + np.array([rows[:, 0].max() - positives[:, 0].min() + 0.5, 0])
    if summary["metric"] is None:  # a positive has no features, so its cheapest row stands in
        rows = _principal(sample.values)
        return rows, rows[sample.values.argmin(axis=0)[some]]
    both = _principal(np.vstack([sample.values, sample.positives[some]]))
    return both[: len(sample.values)], both[len(sample.values) :]


def _nearest_rows(sample: Sample, count: int, metric: str | None) -> tuple[Floats, Ints]:
    if metric is not None:
        return _nearest(sample.positives, sample.values, count, metric)
    costs = sample.values.T
    nearest = np.argsort(costs, axis=1)[:, :count]
    return np.take_along_axis(costs, nearest, axis=1), nearest


def _nearest(points: Floats, among: Floats, count: int, metric: str) -> tuple[Floats, Ints]:
    centre = 0 if metric == "cosine" else np.median(among, axis=0)  # an offset costs precision
    search = NearestNeighbors(n_neighbors=count, metric=metric, algorithm="brute")
    distances, nearest = search.fit(among - centre).kneighbors(points - centre)
    return distances, nearest


def _principal(points: Floats) -> Floats:
    centred = points - points.mean(axis=0)
    left, sizes, _ = randomized_svd(centred / (np.abs(centred).max() or 1), 2, random_state=0)
    plane = np.zeros((len(points), 2))
    plane[:, : len(sizes)] = left * sizes
    return plane / (float(np.abs(plane).max()) or 1)
