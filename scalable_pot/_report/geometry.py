"""Where the known positives lie among the sampled rows."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import scipy.sparse
from sklearn.neighbors import NearestNeighbors
from sklearn.utils.extmath import randomized_svd

from scalable_pot._numerics.centre import centre_of
from scalable_pot._types import Floats, Ints

if TYPE_CHECKING:
    from scalable_pot._results.sample import Sample
    from scalable_pot._results.summary import Summary

_NEIGHBOURS = 10
_LISTED = 10
_MOST_POINTS = 1_000
_SPARSE_AXES = 20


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
    if summary.method == "gromov":  # no shared space, so only other positives can tell
        count = min(_NEIGHBOURS, len(sample.positive_rows) - 1)
        distances = _nearest(sample.positives, sample.positives, count + 1, "euclidean")[0][:, 1:]
        shares = None
    else:
        # Look beyond the rows that a wrong positive has itself drawn to label 1.
        drawn = sample.labels.sum() / summary.positives
        count = min(max(_NEIGHBOURS, round(3 * drawn)), len(sample.labels) // 2)
        distances, nearest = _nearest_rows(sample, max(count, 1), summary.metric)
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
    some = slice(None, None, len(sample.positive_rows) // _MOST_POINTS + 1)
    if summary.method == "gromov":  # side by side, since their spaces differ
        rows, positives = _principal(sample.values), _principal(sample.positives[some])
        return rows, positives + np.array([rows[:, 0].max() - positives[:, 0].min() + 0.5, 0])
    if summary.metric is None:  # a positive has no features, so its cheapest row stands in
        rows = _principal(sample.values)
        return rows, rows[sample.values.argmin(axis=0)[some]]
    both = _principal(_dense_stack(sample.values, sample.positives[some]))
    return both[: len(sample.labels)], both[len(sample.labels) :]


def _dense_stack(rows: Any, positives: Any) -> Floats:
    if not scipy.sparse.issparse(rows):
        return np.vstack([rows, positives])
    left, sizes, _ = randomized_svd(_sparse_stack(rows, positives), _SPARSE_AXES, random_state=0)
    return np.asarray(left * sizes)


def _sparse_stack(one: Any, other: Any) -> scipy.sparse.csr_array:
    """Without the columns that neither uses, of which hashed text has millions."""
    both = scipy.sparse.vstack([one, other], "csr")
    used, columns = np.unique(both.indices, return_inverse=True)
    shape = both.shape[0], max(len(used), 1)
    return scipy.sparse.csr_array(
        (both.data, columns.astype(both.indptr.dtype), both.indptr), shape
    )


def _nearest_rows(sample: Sample, count: int, metric: str | None) -> tuple[Floats, Ints]:
    if metric is not None:
        return _nearest(sample.positives, sample.values, count, metric)
    costs = sample.values.T
    nearest = np.argsort(costs, axis=1)[:, :count]
    return np.take_along_axis(costs, nearest, axis=1), nearest


def _nearest(points: Any, among: Any, count: int, metric: str) -> tuple[Floats, Ints]:
    if scipy.sparse.issparse(points):
        both = _sparse_stack(points, among)
        points, among = both[: points.shape[0]], both[points.shape[0] :]
    elif metric != "cosine":  # an offset costs precision
        centre = np.median(among, axis=0)
        points, among = points - centre, among - centre
    search = NearestNeighbors(
        n_neighbors=count, metric=metric.removeprefix("sq"), algorithm="brute"
    )
    distances, nearest = search.fit(among).kneighbors(points)
    return distances**2 if metric == "sqeuclidean" else distances, nearest


def _principal(points: Floats) -> Floats:
    centred = points - centre_of(points)
    left, sizes, _ = randomized_svd(centred / (np.abs(centred).max() or 1), 2, random_state=0)
    plane = np.zeros((len(points), 2))
    plane[:, : len(sizes)] = left * sizes
    return plane / (float(np.abs(plane).max()) or 1)
