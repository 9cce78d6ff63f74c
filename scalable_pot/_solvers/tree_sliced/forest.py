"""Random trees with their pivots, and the coordinates in which they compare points."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from scalable_pot._costs import embedding
from scalable_pot._data.matrices import dense
from scalable_pot._data.scaling import Scaling
from scalable_pot._solvers.tree_sliced.growing import grow_tree
from scalable_pot._solvers.tree_sliced.lanes import padded_zeros
from scalable_pot._solvers.tree_sliced.routing import POSITIVE, UNLABELED, Points, Tree, descend
from scalable_pot._types import Array, Floats, Ints

_LARGEST = 1e15  # of a coordinate, so that sums of squares stay finite in float32
_STRIP_CELLS = 2**16  # converted at once, within the cache
_FRAME_POINTS = 512


class Frame(NamedTuple):
    """Dense rows are compared in float32, which needs them centred and of a size near 1."""

    metric: str
    centre: Floats  # empty where points are sparse
    unit: float

    @staticmethod
    def around(positives: Any, sample: Any, metric: str) -> "Frame":
        if scipy.sparse.issparse(sample):
            return Frame(metric, np.zeros(0), 1.0)
        some = [rows[:: len(rows) // _FRAME_POINTS + 1] for rows in (positives, sample)]
        points = embedding(metric, Scaling())(np.vstack(some))
        centre = np.median(points, axis=0)
        return Frame(metric, centre, _typical(np.abs(points - centre).max(axis=1)))

    def points(self, rows: Any) -> Points:
        """From scaled rows, dense or sparse."""
        if not len(self.centre):
            return _sparse_points(rows, self.metric)
        points, embed = padded_zeros(*rows.shape), embedding(self.metric, Scaling())
        step = max(_STRIP_CELLS // len(self.centre), 1)
        for strip in (slice(first, first + step) for first in range(0, len(points), step)):
            moved = embed(dense(rows[strip])) - self.centre
            moved *= 1 / self.unit
            points[strip, : len(self.centre)] = np.clip(moved, -_LARGEST, _LARGEST, out=moved)
        return points


def _sparse_points(rows: Any, metric: str) -> Points:
    points = scipy.sparse.csr_array(rows, dtype=np.float64, copy=True)
    points.sum_duplicates()
    points.eliminate_zeros()
    if metric == "cosine":
        row = np.repeat(np.arange(points.shape[0]), np.diff(points.indptr))
        points.data /= np.bincount(row, np.abs(points.data))[row]  # so that no square underflows
        points.data /= np.sqrt(np.bincount(row, points.data**2))[row]
    return points


def _typical(sizes: Floats) -> float:
    """A power of two near the median of those that are not 0."""
    sizes = sizes[sizes > 0]
    return float(2.0 ** np.clip(np.frexp(np.median(sizes))[1], -500, 500)) if len(sizes) else 1.0


class Routed(NamedTuple):
    leaves: Ints  # trees x rows: nodes' numbers within their trees
    distance: (
        Array  # per row: the mean over the trees of the squared distance to the leaf's positive
    )


class Forest(NamedTuple):
    frame: Frame
    pivots: Points
    nodes: Tree  # of all trees, one after another
    roots: Ints  # where each tree starts

    def by_tree(self, per_node: Array) -> list[Array]:
        return np.split(per_node, self.roots[1:])

    def route(self, rows: Any) -> Routed:
        """From scaled rows. A row's answer does not depend on the others."""
        return self.route_points(self.frame.points(rows))

    def route_points(self, points: Points) -> Routed:
        trees = self.by_tree(self.nodes)
        everyone = np.arange(points.shape[0], dtype=np.uint32)
        leaves = np.empty((len(trees), len(everyone)), np.min_scalar_type(max(map(len, trees))))
        distance = np.zeros(len(everyone))
        for tree, found in zip(trees, leaves, strict=True):
            nodes = np.zeros_like(everyone)
            distance += descend(points, everyone, nodes, tree, self.pivots)
            found[:] = nodes
        return Routed(leaves, distance / len(trees))

    def occupancy(self, leaves: Ints) -> Ints:
        """How many rows end in each node."""
        sizes = np.diff(self.roots, append=len(self.nodes))
        return np.concatenate(
            [np.bincount(own, minlength=size) for own, size in zip(leaves, sizes, strict=True)]
        )


class TrainingSet(NamedTuple):
    """What trees are grown on: m positives, and then a sample of the unlabeled rows."""

    frame: Frame
    points: Points
    m: int
    prior: float

    @staticmethod
    def of(sample: Any, positives: Any, metric: str, prior: float) -> "TrainingSet":
        frame = Frame.around(positives, sample, metric)
        if scipy.sparse.issparse(sample):
            rows = scipy.sparse.vstack([scipy.sparse.csr_array(positives), sample], format="csr")
        else:
            rows = np.vstack([positives, sample])
        return TrainingSet(frame, frame.points(rows), positives.shape[0], prior)

    def grow(self, rng: np.random.Generator) -> Tree:
        return grow_tree(self.points, self.m, self.prior, rng)

    def forest(self, trees: Sequence[Tree]) -> Forest:
        """It keeps only the points that are pivots, in the order that the trees first use them."""
        nodes, both = np.vstack(trees), [POSITIVE, UNLABELED]
        used, first, index = np.unique(nodes[:, both], return_index=True, return_inverse=True)
        order = np.argsort(first)
        nodes[:, both] = np.argsort(order)[index].reshape(-1, 2)
        roots = np.cumsum([0, *map(len, trees[:-1])])
        return Forest(self.frame, self.points[used[order]], nodes, roots)
