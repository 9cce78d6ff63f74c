"""Grows a random tree, a level at a time, on some positives and a sample of the unlabeled rows."""

import numpy as np

from scalable_pot._solvers.tree_sliced.routing import (
    CHILD,
    POSITIVE,
    UNLABELED,
    Points,
    Tree,
    descend,
)
from scalable_pot._types import Array, Floats, Ints

_FEW_POSITIVES = 2
_GOOD_PART = 0.25
_FEW_ROWS = 16  # for each positive; a leaf cut finer would fit the sample and not new rows
_MOST_LEVELS = (
    128  # reached where most points are equally far from all others, as sparse ones can be
)
_NONE = -1


def grow_tree(points: Points, m: int, prior: float, rng: np.random.Generator) -> Tree:
    """The first m points are positives. Pivots are numbered as the points are.

    A node is split between one of its positives and one of its unlabeled rows, both at random. It
    is a leaf if it lacks either, or has few positives among no greater a share of the rows.
    At a low prior it must also be small enough for those positives to take a good part of it.
    """
    size, marks = points.shape[0], _marks(points, rng)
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
        level[splits, CHILD] += sum(
            len(each) for each in levels
        )  # from within these two levels to the tree
        levels.append(level)
        level = children
    return np.vstack([*levels, level])


def _marks(points: Points, rng: np.random.Generator) -> Floats:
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
