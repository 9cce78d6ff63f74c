"""Where the descents begin. Start k is the same however many follow it."""

import math

import numpy as np
from scipy.spatial.distance import cdist

from scalable_pot._numerics.centre import centre_of
from scalable_pot._solvers.gromov.moments import PlanMoments
from scalable_pot._solvers.gromov.sample import Sample
from scalable_pot._solvers.simplex import Vertex
from scalable_pot._types import Floats

_CANDIDATES = 32
_LEVELS = np.linspace(0.02, 0.98, 25)


def first_plan(sample: Sample, start: int, seed: int) -> Vertex:
    """A sparse plan. One that would be dense gives way to the vertex that its gradient picks."""
    rows, positives = sample.rows, sample.positives
    if start == 0:
        return sample.transport(
            sample.gradient(PlanMoments.of_product(rows, positives, sample.mass))
        )
    if start == 1 and rows.shape[1] == positives.shape[1]:
        return sample.transport(cdist(rows, positives))
    # Likely neighbourhoods find a small cluster, and arbitrary ones keep the starts varied.
    is_likely = start % 2 == 0
    anchors = np.random.default_rng([seed, start]).choice(rows, _CANDIDATES if is_likely else 1)
    size = math.ceil(len(rows) * sample.mass / sample.row_total)
    target = _radii(positives)
    near = min(
        (rows[np.argsort(distances, kind="stable")[:size]] for distances in cdist(anchors, rows)),
        key=lambda points: float(np.square(_radii(points) - target).sum()),
    )
    moments = PlanMoments.of_product(near, positives, sample.mass)
    return sample.transport(sample.gradient(moments.aligned() if is_likely else moments))


def _radii(points: Floats) -> Floats:
    """Quantiles of the squared distance from the centre: a shape's outline in any space."""
    squares = np.square(points - centre_of(points)).sum(axis=1)
    return np.asarray(np.quantile(squares, _LEVELS))
