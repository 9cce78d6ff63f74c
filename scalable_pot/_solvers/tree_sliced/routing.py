"""Sends points down a tree. Each split has two pivots, and a point follows the nearer.

A tree is an array with one row per node: its positive pivot, its unlabeled pivot, and its first
child, which is the positive side and has the other next to it. A leaf's child is 0, and its
positive pivot is a positive in or beside it. Nodes are numbered level by level from the root.
"""

from typing import Any, TypeAlias

import numpy as np

from scalable_pot._numerics.jit import kernel
from scalable_pot._solvers.tree_sliced.lanes import cityblock_difference, squared_difference
from scalable_pot._types import Array, Floats, Ints

Points: TypeAlias = Any  # padded float32 rows, or a CSR array
Tree: TypeAlias = Ints

POSITIVE, UNLABELED, CHILD = range(3)
_TILE = 128  # rows, which stay in the first cache
_CLEARLY = 1 - 2.0**-16  # ties go to the unlabeled side, whatever their round-off


def descend(
    points: Points, rows: Ints, nodes: Ints, tree: Tree, pivots: Points, is_cityblock: bool
) -> None:
    """Move `nodes[k]`, where `points[rows[k]]` is, down to a leaf."""
    if isinstance(points, np.ndarray):
        _descend_dense(points, rows, nodes, tree, pivots, is_cityblock)
    else:
        _descend_sparse(_parts(points), rows, nodes, tree, _parts(pivots), is_cityblock)


def distances(points: Points, pivots: Points, chosen: Ints, is_cityblock: bool) -> Floats:
    """From each point to its chosen pivot; squared, unless city-block."""
    if isinstance(points, np.ndarray):
        return _dense_distances(points, pivots, chosen, is_cityblock)
    gaps = points - pivots[chosen]
    return np.asarray((abs(gaps) if is_cityblock else gaps.power(2)).sum(axis=1))


@kernel
def _descend_dense(
    points: Array, rows: Ints, nodes: Ints, tree: Tree, pivots: Array, is_cityblock: bool
) -> None:
    """A tile's rows take each step together, so that no step waits for the one before it."""
    active = np.empty(_TILE, np.uint32)
    for first in range(0, len(rows), _TILE):
        count = np.uint32(0)
        for k in range(first, min(first + _TILE, len(rows))):
            active[count] = k
            count += np.uint32(tree[nodes[k], CHILD] != 0)
        while count:
            stepping, count = active[:count], np.uint32(0)
            for k in stepping:
                node = nodes[k]
                a, b = tree[node, POSITIVE], tree[node, UNLABELED]
                if is_cityblock:
                    lead = cityblock_difference(points, rows[k], pivots, a, b, _CLEARLY)
                else:
                    lead = squared_difference(points, rows[k], pivots, a, b, _CLEARLY)
                nodes[k] = tree[node, CHILD] + np.uint32(lead >= 0)
            for k in stepping:
                active[count] = k
                count += np.uint32(tree[nodes[k], CHILD] != 0)


@kernel
def _dense_distances(points: Array, pivots: Array, chosen: Ints, is_cityblock: bool) -> Floats:
    found = np.empty(len(points))
    for i in range(len(points)):
        if is_cityblock:
            found[i] = cityblock_difference(points, i, pivots, chosen[i], chosen[i], 0.0)
        else:
            found[i] = squared_difference(points, i, pivots, chosen[i], chosen[i], 0.0)
    return found


_Csr: TypeAlias = tuple[Ints, Ints, Floats]


def _parts(points: Points) -> _Csr:
    starts, columns = (np.asarray(part, np.int32) for part in (points.indptr, points.indices))
    return starts, columns, points.data


@kernel
def _descend_sparse(
    points: _Csr, rows: Ints, nodes: Ints, tree: Tree, pivots: _Csr, is_cityblock: bool
) -> None:
    for k in range(len(rows)):
        node = nodes[k]
        while tree[node, CHILD]:
            to_a = _sparse_distance(points, rows[k], pivots, tree[node, POSITIVE], is_cityblock)
            to_b = _sparse_distance(points, rows[k], pivots, tree[node, UNLABELED], is_cityblock)
            node = tree[node, CHILD] + np.uint32(to_a >= _CLEARLY * to_b)
        nodes[k] = node


@kernel
def _sparse_distance(x: _Csr, i: int, y: _Csr, j: int, is_cityblock: bool) -> float:
    """By merging two rows' sorted columns."""
    (x_starts, x_columns, x_values), (y_starts, y_columns, y_values) = x, y
    s, t, total = x_starts[i], y_starts[j], 0.0
    while s < x_starts[i + 1] and t < y_starts[j + 1]:
        from_x, from_y = x_columns[s] <= y_columns[t], y_columns[t] <= x_columns[s]
        gap = x_values[s] * from_x - y_values[t] * from_y
        total += abs(gap) if is_cityblock else gap * gap
        s, t = s + from_x, t + from_y
    for rest in x_values[s : x_starts[i + 1]], y_values[t : y_starts[j + 1]]:
        for gap in rest:
            total += abs(gap) if is_cityblock else gap * gap
    return total
