"""A tree that halves two point sets together, so that cells of one rank lie near each other."""

from typing import NamedTuple

import numpy as np

from scalable_pot._numerics.centre import centre_of
from scalable_pot._numerics.jit import kernel
from scalable_pot._types import Floats, Ints

_POWER_STEPS = 4
_AXIS_POINTS = 512


class Cells(NamedTuple):
    """Node k sends a point to node 2k + 1, or to 2k + 2 if it projects above the threshold."""

    axes: Floats
    thresholds: Floats

    @property
    def size(self) -> int:
        return len(self.axes) + 1

    def find(self, points: Floats) -> Ints:
        return _descend(points, self.axes, self.thresholds)


def halve_together(
    points: Floats, others: Floats, depth: int, rng: np.random.Generator
) -> tuple[Cells, Ints]:
    """Cells of about equal shares of `points`, and an order of `others` that follows the cells."""
    nodes = 2**depth - 1
    axes, thresholds = np.zeros((nodes, points.shape[1])), np.zeros(nodes)
    members = [(np.arange(len(points)), np.arange(len(others)))]
    for node in range(nodes):
        own, theirs = members[node]
        if len(own) == 0 or len(theirs) < 2:  # nothing to decide, so all go one way
            members += [(own, theirs), (own[:0], theirs[:0])]
            continue
        axes[node] = _long_axis(others[rng.permutation(theirs)[:_AXIS_POINTS]], rng)
        projected = points[own] @ axes[node]
        thresholds[node] = np.median(projected)
        below = projected <= thresholds[node]
        theirs = theirs[np.argsort(others[theirs] @ axes[node], kind="stable")]
        split = round(below.mean() * len(theirs))
        members += [(own[below], theirs[:split]), (own[~below], theirs[split:])]
    return Cells(axes, thresholds), np.concatenate([theirs for _, theirs in members[nodes:]])


def _long_axis(points: Floats, rng: np.random.Generator) -> Floats:
    """Roughly the first principal axis, by power iteration."""
    centred = points - centre_of(points)
    centred /= np.abs(centred).max() or 1.0
    axis: Floats = rng.standard_normal(points.shape[1:])
    for _ in range(_POWER_STEPS):
        axis = (centred @ axis) @ centred
        axis /= np.linalg.norm(axis) or 1.0
    return axis


@kernel
def _descend(points: Floats, axes: Floats, thresholds: Floats) -> Ints:
    cells = np.empty(len(points), np.int16)
    for i in range(len(points)):
        node = 0
        while node < len(axes):
            projected = 0.0
            for k in range(points.shape[1]):
                projected += points[i, k] * axes[node, k]
            node = 2 * node + 1 + (projected > thresholds[node])
        cells[i] = node - len(axes)
    return cells
