"""Which lines to project onto."""

import numpy as np

from scalable_pot._types import Floats

_UNIFORM_SHARE = 0.25
_NEAR_ROWS, _NEAR_POSITIVES = 10, 5
_ANCHORS_AT_ONCE = 32


def choose_directions(
    sample: Floats, positives: Floats, count: int, rng: np.random.Generator
) -> Floats:
    """Unit vectors. Most point from the positives near a random row to the rows near it.

    In many dimensions a uniform direction is nearly blind to how the two sets differ, whereas
    these follow the way that mass would move. Means of neighbours cancel each point's own noise.
    """
    centre = np.median(sample, axis=0)
    sample, positives = sample - centre, positives - centre
    anchors = rng.choice(sample, int(count * (1 - _UNIFORM_SHARE)))
    moves = _mean_near(anchors, sample, _NEAR_ROWS) - _mean_near(
        anchors, positives, _NEAR_POSITIVES
    )
    directions = rng.standard_normal((count, sample.shape[1]))
    usable = np.flatnonzero(moves.any(axis=1))
    directions[usable] = moves[usable]
    directions /= np.abs(directions).max(axis=1, keepdims=True)  # so that no square underflows
    return np.asarray(directions / np.linalg.norm(directions, axis=1, keepdims=True))


def _mean_near(anchors: Floats, points: Floats, count: int) -> Floats:
    """The mean of the `count` points nearest each anchor."""
    count, half_norms = min(count, len(points)), np.einsum("ij,ij->i", points, points) / 2
    means = np.empty_like(anchors)
    for first in range(0, len(anchors), _ANCHORS_AT_ONCE):
        some = slice(first, first + _ANCHORS_AT_ONCE)
        nearest = np.argpartition(half_norms - anchors[some] @ points.T, count - 1)[:, :count]
        means[some] = points[nearest].mean(axis=1)
    return means
