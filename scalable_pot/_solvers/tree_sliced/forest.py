"""Random trees that part the positives from the rows, and how they are grown."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from scalable_pot._costs import embedding
from scalable_pot._data.matrices import dense
from scalable_pot._data.scaling import Scaling
from scalable_pot._numerics.simd import padded_zeros
from scalable_pot._solvers.tree_sliced.routing import (
    CHILD,
    POSITIVE,
    UNLABELED,
    Points,
    Tree,
    descend,
)
from scalable_pot._types import Array, Floats, Ints

_LARGEST = 1e15  # of a coordinate, so that sums of squares stay finite in float32
_STRIP_CELLS = 2**16  # converted at once, within the cache
_CENTRE_POINTS = 512  # of each input, from which the centre and the unit are taken

# When a node is small enough to be a leaf: see `_grow_tree`.
_FEW_POSITIVES = 2
_GOOD_PART = 0.25
_FEW_ROWS = 16  # for each positive; a leaf cut finer would fit the sample and not new rows
_MOST_LEVELS = 128  # reached where all points are about equally far apart, as sparse ones can be
_NONE = -1


class Coordinates(NamedTuple):
    """Dense rows are compared in float32, which needs them centred and of a size near 1."""

    metric: str
    centre: Floats  # empty where points are sparse
    unit: float

    @staticmethod
    def around(positives: Any, sample: Any, metric: str) -> "Coordinates":
        if scipy.sparse.issparse(sample):
            return Coordinates(metric, np.zeros(0), 1.0)
        some = [rows[:: len(rows) // _CENTRE_POINTS + 1] for rows in (positives, sample)]
        points = embedding(metric, Scaling())(np.vstack(some))
        centre = np.median(points, axis=0)
        return Coordinates(metric, centre, _typical(np.abs(points - centre).max(axis=1)))

    def points(self, rows: Any) -> Points:
        """Scaled rows, dense or sparse, in these coordinates."""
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
    """Where some rows end up."""

    leaves: Ints  # trees x rows: nodes' numbers within their trees
    distance: Array  # per row: squared, to its leaf's positive, as a mean over the trees


class Forest(NamedTuple):
    coordinates: Coordinates
    pivots: Points  # the points at which nodes split
    nodes: Tree  # of all trees, one after another
    roots: Ints  # where each tree starts

    def by_tree(self, per_node: Array) -> list[Array]:
        return np.split(per_node, self.roots[1:])

    def route(self, rows: Any) -> Routed:
        """Send scaled rows down every tree. A row's answer does not depend on the others."""
        return self.route_points(self.coordinates.points(rows))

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

    coordinates: Coordinates
    points: Points
    m: int
    prior: float

    @staticmethod
    def of(sample: Any, positives: Any, metric: str, prior: float) -> "TrainingSet":
        coordinates = Coordinates.around(positives, sample, metric)
        if scipy.sparse.issparse(sample):
            rows = scipy.sparse.vstack([scipy.sparse.csr_array(positives), sample], format="csr")
        else:
            rows = np.vstack([positives, sample])
        return TrainingSet(coordinates, coordinates.points(rows), positives.shape[0], prior)

    def grow(self, rng: np.random.Generator) -> Tree:
        return _grow_tree(self.points, self.m, self.prior, rng)

    def forest(self, trees: Sequence[Tree]) -> Forest:
        """The forest keeps only the points that are pivots, in the order of their first use."""
        nodes, both = np.vstack(trees), [POSITIVE, UNLABELED]
        used, first, index = np.unique(nodes[:, both], return_index=True, return_inverse=True)
        order = np.argsort(first)
        nodes[:, both] = np.argsort(order)[index].reshape(-1, 2)
        roots = np.cumsum([0, *map(len, trees[:-1])])
        return Forest(self.coordinates, self.points[used[order]], nodes, roots)


def _grow_tree(points: Points, m: int, prior: float, rng: np.random.Generator) -> Tree:
    """Grow a tree, a level at a time. The first m points are positives, and the rest unlabeled.

    A node is split between one of its positives and one of its unlabeled rows, both at random. It
    is a leaf if it lacks either kind, or if it has few positives and no more rows for each than the
    whole sample has. At a low prior a positive takes few rows, so splitting then goes on until the
    positives of a leaf can take a good part of it.
    """
    size, marks = points.shape[0], _copy_marks(points, rng)
    same_share = (size - m) / m
    rows_per_positive = min(same_share, max(same_share * prior / _GOOD_PART, _FEW_ROWS))
    levels: list[Array] = []
    level = np.zeros((1, 3), np.uint32)
    members, nodes = np.arange(size, dtype=np.uint32), np.zeros(size, np.uint32)  # within the level
    for _ in range(_MOST_LEVELS):
        count, first_row = len(level), np.searchsorted(members, m)
        positives, rows = np.split(members, [first_row])
        of_positives, of_rows = np.split(nodes.astype(np.intp), [first_row])

        positive = _draw(positives, of_positives, count, rng)
        differs = marks[rows] != marks[positive][of_rows]  # no split parts a point from its copy
        unlabeled = _draw(rows[differs], of_rows[differs], count, rng)
        level[positive != _NONE, POSITIVE] = positive[positive != _NONE]

        known, sampled = (np.bincount(own, minlength=count) for own in (of_positives, of_rows))
        is_mixed = (known > _FEW_POSITIVES) | (sampled > known * rows_per_positive)
        splits = is_mixed & (positive != _NONE) & (unlabeled != _NONE)
        if not splits.any():
            break
        children = np.zeros((2 * splits.sum(), 3), np.uint32)
        children[:, POSITIVE] = np.repeat(positive[splits], 2)
        level[splits, UNLABELED] = unlabeled[splits]
        level[splits, CHILD] = count + np.arange(0, len(children), 2)

        members, nodes = members[splits[nodes]], nodes[splits[nodes]]
        descend(points, members, nodes, np.vstack([level, children]), points)
        nodes -= count
        level[splits, CHILD] += sum(map(len, levels))  # now counted from the root
        levels.append(level)
        level = children
    return np.vstack([*levels, level])


def _copy_marks(points: Points, rng: np.random.Generator) -> Floats:
    """A number for each point, which only its copies share."""
    weights = rng.spawn(1)[0].random(points.shape[1])  # the width must not shift later draws
    if isinstance(points, np.ndarray):  # BLAS could round two copies differently
        return np.asarray(np.einsum("ij,j->i", points, weights))
    return np.asarray(points @ weights)


def _draw(members: Ints, nodes: Ints, count: int, rng: np.random.Generator) -> Ints:
    """A random member of each node, or `_NONE`."""
    winners = np.full(count, _NONE)
    np.maximum.at(winners, nodes, rng.integers(2**31, size=len(members)) << 32 | members)
    return np.where(winners == _NONE, _NONE, winners & 2**32 - 1)
