"""Where the known positives lie among the sampled rows."""

from typing import Any

import numpy as np
import scipy.sparse
from sklearn.neighbors import NearestNeighbors
from sklearn.utils.extmath import randomized_svd

from scalable_pot._numerics.centre import centre_of
from scalable_pot._results.sample import Sample
from scalable_pot._results.summary import Summary
from scalable_pot._types import Floats, Ints

_NEIGHBOURS = 10
# A known positive is suspect if this share of the rows near it has label 0, or if it lies this many
# times as far from the other positives as is usual.
_SURROUNDED, _FAR = 0.6, 3
# That means something only where a typical one lies among label 1, and few are suspect.
_USUAL_SHARE, _MOST_SUSPECTS = 0.25, 0.1
_MOST_POINTS = 1_000
_SPARSE_AXES = 20


def suspects(summary: Summary, sample: Sample) -> Ints:
    """The known positives that may be mislabelled, counted from 0, most suspect first.

    Prices would not find them: a negative among the known positives is cheap to supply.
    """
    none, known = sample.positive_rows[:0], len(sample.positive_rows)
    if known <= _NEIGHBOURS or len(sample.labels) < 2 * _NEIGHBOURS:
        return none
    if summary.method == "gromov":  # no shared space, so only other positives can tell
        distances = _nearest(sample.positives, sample.positives, _NEIGHBOURS + 1, "euclidean")[0]
        oddness = distances.mean(axis=1)
        is_suspect = oddness > _FAR * np.median(oddness)
    else:
        # Look beyond the rows that a wrong positive has itself drawn to label 1.
        drawn = sample.labels.sum() / summary.positives
        count = min(max(_NEIGHBOURS, round(3 * drawn)), len(sample.labels) // 2)
        oddness = 1 - sample.labels[_nearest_rows(sample, count, summary.metric)].mean(axis=1)
        # A list of a given length leaves most positives out, so label 0 says nothing against one.
        holds_all = summary.prior is not None and summary.count is None
        is_suspect = (oddness >= _SURROUNDED) & holds_all & (np.median(oddness) <= _USUAL_SHARE)
    if is_suspect.mean() > _MOST_SUSPECTS:
        return none
    return sample.positive_rows[np.argsort(-oddness, kind="stable")[: is_suspect.sum()]]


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


def _nearest_rows(sample: Sample, count: int, metric: str | None) -> Ints:
    if metric is None:  # the sample holds each row's cost to each positive
        return np.argsort(sample.values.T[sample.positive_rows], axis=1)[:, :count]
    return _nearest(sample.positives, sample.values, count, metric)[1]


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
    return distances, nearest


def _principal(points: Floats) -> Floats:
    centred = points - centre_of(points)
    left, sizes, _ = randomized_svd(centred / (np.abs(centred).max() or 1), 2, random_state=0)
    plane = np.zeros((len(points), 2))
    plane[:, : len(sizes)] = left * sizes
    return plane / (float(np.abs(plane).max()) or 1)
