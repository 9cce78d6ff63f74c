"""Sends points down a tree. A split has two pivots, and a point follows the nearer.

A tree is an array with one row per node: its positive pivot, its unlabeled pivot, and its first
child, which is the positive side and has the other next to it. A leaf's child is 0, and its
positive pivot is a positive in or beside it. Nodes are numbered level by level from the root.
"""

from typing import Any, TypeAlias

import numpy as np

from scalable_pot._numerics.jit import bare_kernel, kernel, step, vector_step
from scalable_pot._numerics.simd import dot, padded_zeros
from scalable_pot._types import Array, Floats, Ints

Points: TypeAlias = Any  # padded float32 rows, or a CSR array
Tree: TypeAlias = Ints
_Csr: TypeAlias = tuple[Ints, Ints, Floats]

POSITIVE, UNLABELED, CHILD = range(3)
_TILE = 128  # rows, which stay in the nearest cache
_NUDGE = 2.0**-16  # of a squared distance: ties go to the unlabeled side, whatever their round-off


def descend(points: Points, rows: Ints, nodes: Ints, tree: Tree, pivots: Points) -> Floats:
    """Move `nodes[k]`, where `points[rows[k]]` is, down to a leaf.

    Returns each of these points' squared distance to its leaf's positive pivot.
    """
    distances = np.empty(len(rows))
    if isinstance(points, np.ndarray):
        normals = padded_zeros(len(tree), points.shape[1])
        _descend_dense(points, rows, nodes, tree, pivots, normals, distances)
    else:
        _descend_sparse(_parts(points), rows, nodes, tree, _parts(pivots), distances)
    return distances


@kernel
def _descend_dense(
    points: Array,
    rows: Ints,
    nodes: Ints,
    tree: Tree,
    pivots: Array,
    normals: Array,
    distances: Floats,
) -> None:
    """A tile's rows take each step together, so that no step waits for the one before it."""
    offsets, children = np.empty(len(tree), np.float32), np.empty(len(tree), np.uint32)
    _bisect(tree, pivots, normals, offsets, children)
    place, row, node = np.empty((3, _TILE), np.uint32)  # of the rows that are still on their way
    for first in range(0, len(rows), _TILE):
        count = size = min(_TILE, len(rows) - first)
        for k in range(size):
            place[k], row[k], node[k] = first + k, rows[first + k], nodes[first + k]
        while count:
            for k in range(count):
                at = node[k]
                node[k] = children[at] + np.uint32(dot(points, row[k], normals, at) >= offsets[at])
            left = np.uint64(0)
            for k in range(count):
                own_place, own_row, at = place[k], row[k], node[k]
                nodes[own_place], place[left], row[left], node[left] = at, own_place, own_row, at
                left += np.uint64(children[at] != at)
            count = np.int64(left)  # type: ignore[assignment]
        for k in range(first, first + size):
            distances[k] = _squared_distance(points, rows[k], pivots, tree[nodes[k], POSITIVE])


@vector_step
def _bisect(tree: Tree, pivots: Array, normals: Array, offsets: Array, children: Ints) -> None:
    """Write the plane halfway between each split's pivots. A leaf is its own child."""
    for node in range(len(tree)):
        if not tree[node, CHILD]:
            offsets[node], children[node] = np.inf, node
            continue
        a, b, offset = tree[node, POSITIVE], tree[node, UNLABELED], 0.0
        for k in range(pivots.shape[1]):
            normal = normals[node, k] = pivots[b, k] - pivots[a, k]
            offset += normal * (pivots[a, k] + normal * (0.5 - _NUDGE))
        offsets[node], children[node] = offset, tree[node, CHILD]


@vector_step
def _squared_distance(x: Array, i: int, y: Array, j: int) -> Any:
    total = np.float32(0)
    for k in range(x.shape[1]):
        total += (x[i, k] - y[j, k]) * (x[i, k] - y[j, k])
    return total


def _parts(points: Points) -> _Csr:
    starts, columns = (np.asarray(part, np.int32) for part in (points.indptr, points.indices))
    return starts, columns, points.data


@bare_kernel
def _descend_sparse(
    points: _Csr, rows: Ints, nodes: Ints, tree: Tree, pivots: _Csr, distances: Floats
) -> None:
    for k in range(len(rows)):
        while True:
            node = nodes[k]
            distances[k] = _sparse_distance(points, rows[k], pivots, tree[node, POSITIVE])
            if not tree[node, CHILD]:
                break
            other = _sparse_distance(points, rows[k], pivots, tree[node, UNLABELED])
            nodes[k] = tree[node, CHILD] + np.uint32(distances[k] >= (1 - _NUDGE) * other)


@step
def _sparse_distance(x: _Csr, i: int, y: _Csr, j: int) -> float:
    """Squared, by merging two rows' sorted columns."""
    (x_starts, x_columns, x_values), (y_starts, y_columns, y_values) = x, y
    s, t, total = x_starts[i], y_starts[j], 0.0
    while s < x_starts[i + 1] and t < y_starts[j + 1]:
        from_x, from_y = x_columns[s] <= y_columns[t], y_columns[t] <= x_columns[s]
        total += (x_values[s] * from_x - y_values[t] * from_y) ** 2
        s, t = s + from_x, t + from_y
    for rest in range(s, x_starts[i + 1]):
        total += x_values[rest] ** 2
    for rest in range(t, y_starts[j + 1]):
        total += y_values[rest] ** 2
    return total
