"""A centre of points that is exact in a constant column, however large."""

import numpy as np

from scalable_pot._types import Floats


def centre_of(points: Floats, weights: Floats | None = None) -> Floats:
    """The weighted mean, taken twice: a huge column's round-off would dwarf all distances."""
    weights = np.ones(len(points)) if weights is None else weights
    shares = weights / (weights.sum() or 1.0)
    rough = shares @ points
    return np.asarray(rough + shares @ (points - rough))
