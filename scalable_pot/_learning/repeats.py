"""Rows that occur more than once: by accident in a list of positives, or by a table's nature.

A row that is held out while its copy trains is not held out at all, and pure noise then looks
perfect. So accidental copies are dropped, and near-copies and rows of one id are held out together.
In a table of a few categories, though, every row repeats, and how often it does is the evidence.
"""

from itertools import pairwise
from typing import Any

import numpy as np
from scipy.sparse import coo_array, csr_array, issparse
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from scalable_pot._learning.quality import HeldOut
from scalable_pot._numerics.hashing import distinct_rows
from scalable_pot._types import Array, Floats, Ints

# If this many distinct rows all occur an even number of times, say, the whole list was repeated.
_ENOUGH_DISTINCT = 10
# A table repeats by nature if at most this share of its unlabeled rows have no copy.
_FEW_SINGLE = 0.1
_MANY_COPIES, _LARGE_PART = 10, 0.05  # a row is common with so many, or this share of the rows

_SKETCH_COLUMNS = 6  # few enough for a k-d tree to be quick
# A near-copy lies in a small part of the ball that holds a row's few nearest neighbours.
_UNLABELED_NEIGHBOURS, _LABELLED_NEIGHBOURS = 3, 16
_NEAR_HALVINGS = 8  # so that part has 1 / 256 of the ball's rows by chance
_NEAR_RADIUS = 0.1, 0.35  # the least and the most, as parts of the ball's radius
_NEAR_UNLABELED_RADIUS = 0.01  # smaller, since likeness to a positive is what the models look for


def row_groups(table: Any) -> Ints:
    """A number for each row, which only its copies share."""
    if not issparse(table):
        return distinct_rows(table)[1]
    numbers: dict[bytes, int] = {}
    spans = pairwise(table.indptr)
    keys = (table.indices[a:b].tobytes() + table.data[a:b].tobytes() for a, b in spans)
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys])


def unrepeated(table: Any, n: int) -> Ints:
    """The `n` unlabeled rows, and the known positives below them that were not merely listed again.

    Where unlabeled rows repeat as well, copies stay, but for a factor that all counts share.
    """
    groups = row_groups(table)
    distinct, group, counts = np.unique(groups[n:], return_inverse=True, return_counts=True)
    if counts.max() == 1:
        return np.arange(len(groups))
    wanted = counts // np.gcd.reduce(counts) if len(counts) >= _ENOUGH_DISTINCT else counts
    copies = np.bincount(groups[:n], minlength=len(groups))
    # Where hidden positives are few, even a natural repeat may have no copies among them.
    if np.sum(copies == 1) > _FEW_SINGLE * n:
        wanted = np.where(copies[distinct] > 1, wanted, 1)
    order = np.argsort(group, kind="stable")
    later_copies = np.cumsum(counts)[group[order]] - np.arange(len(group)) - 1
    return np.asarray(np.r_[:n, n + np.sort(order[later_copies < wanted[group[order]]])])


def related_rows(table: Any, n: int, ids: Array | None = None) -> Ints:
    """A number for each row, shared by the rows that must be held out together.

    These are the rows of one id, the near-copies of a labelled row, and the few copies of an
    unlabeled one. The labelled rows stand below the `n` unlabeled ones. An id of None is no id.
    """
    size = table.shape[0]
    links = [_near_copies(_sketch(table), n), _unlabeled_copies(row_groups(table), n)]
    if ids is not None:
        first: dict[Any, int] = {}
        owners = [row if id is None else first.setdefault(id, row) for row, id in enumerate(ids)]
        links.append(np.array([np.arange(size), owners]))
    pairs = np.hstack(links)
    graph = coo_array((np.ones(pairs.shape[1]), tuple(pairs)), shape=(size, size))
    return np.asarray(connected_components(graph, directed=False)[1])


def _unlabeled_copies(groups: Ints, n: int) -> Ints:
    """Pairs of row numbers, in two rows: a copy of an unlabeled row, and the first of its copies.

    A copy that trains as a negative lowers the row's score, so known positives would stand out.
    They do not where most of them have such copies too. Common rows are left to `with_ties`.
    """
    _, first, group = np.unique(groups, return_index=True, return_inverse=True)
    copies = np.bincount(group[:n], minlength=len(first))[group]
    is_natural = np.sum(copies[n:] > 1) > len(copies[n:]) / 2
    rows = np.flatnonzero((copies > 1) & (copies < _common_copies(n)) & ~is_natural)
    return np.array([rows, first[group[rows]]])


def _common_copies(rows: int) -> float:
    return min(max(_LARGE_PART * rows, 2), _MANY_COPIES)


def _sketch(table: Any) -> Floats:
    """A random projection onto a few columns, which roughly keeps the ratios of distances."""
    if issparse(table):
        used, columns = np.unique(table.indices, return_inverse=True)
        table = csr_array((table.data, columns, table.indptr), (table.shape[0], max(len(used), 1)))
        units = np.ones(table.shape[1])
    else:
        table = table - table[0]
        units = np.sqrt(np.einsum("ij,ij->j", table, table))
    directions = np.random.default_rng(0).normal(size=(len(units), _SKETCH_COLUMNS))
    return np.asarray(table @ (directions / np.where(units > 0, units, 1)[:, None]))


def _near_copies(points: Floats, n: int) -> Ints:
    """Pairs of row numbers, in two rows: a labelled row, and one that is all but the same."""
    unlabeled, labelled = points[:n], points[n:]
    copies = np.unique(unlabeled[:, 0].astype(np.float32), return_counts=True)[1]
    if min(n, len(labelled)) < _UNLABELED_NEIGHBOURS or np.sum(copies == 1) <= _FEW_SINGLE * n:
        return np.empty((2, 0), int)
    some = min(_LABELLED_NEIGHBOURS, len(labelled) // 2) + 1  # the first is the row itself
    to_labelled, peers = KDTree(labelled).query(labelled, some)
    to_unlabeled, others = KDTree(unlabeled, balanced_tree=False).query(
        labelled, _UNLABELED_NEIGHBOURS
    )
    usual = np.minimum(to_labelled[:, -1], to_unlabeled[:, -1])[:, None]
    # How far a ball must shrink to lose half of its rows depends on the data's true dimension. It
    # is measured on the farther neighbours, which are not copies.
    outer = to_labelled[to_labelled[:, -1] > 0]
    halving = np.median(outer[:, some // 2] / outer[:, -1]) if len(outer) else 0
    radius = np.clip(halving**_NEAR_HALVINGS, *_NEAR_RADIUS)
    is_near = np.hstack(
        [to_labelled < radius * usual, to_unlabeled < _NEAR_UNLABELED_RADIUS * usual]
    )
    return np.array([n + np.nonzero(is_near)[0], np.hstack([n + peers, others])[is_near]])


def common_rows(groups: Ints) -> Ints:
    """One place for each row that has so many copies that no single one sways a model."""
    _, first, copies = np.unique(groups, return_index=True, return_counts=True)
    return np.asarray(first[copies >= _common_copies(len(groups))])


def with_ties(
    held_out: HeldOut, groups: Ints, common: Ints, scores: Floats, rng: np.random.Generator
) -> HeldOut:
    """Give all copies of the `common` unlabeled rows their `scores`, and rank positives to match.

    Holding a positive out lowers the score of its copies as much as its own, so it must not rank
    below them. It takes a random place among them, after the other rows that outscore it. Giving
    it their score would flatter, since the model that gave that score had seen it.
    """
    n, weights = len(held_out.unlabeled), held_out.weights
    by_group = np.full(len(groups), np.nan)
    by_group[groups[common]] = scores
    shared = by_group[groups]
    unlabeled = np.where(np.isnan(shared[:n]), held_out.unlabeled, shared[:n])

    order = np.argsort(unlabeled, kind="stable")
    ordered, below = unlabeled[order], np.append(0, np.cumsum(weights[order]))
    tied = np.flatnonzero(~np.isnan(shared[n:]))
    own, of_copies = held_out.positives[tied], shared[n:][tied]
    # Rows that the model cannot tell from the copies move with them.
    start, stop = (below[ordered.searchsorted(of_copies, side)] for side in ("left", "right"))
    others_below = below[ordered.searchsorted(own)] - (stop - start) * (of_copies < own)
    places = others_below + (stop - start) * rng.random(len(tied))
    positives = held_out.positives.copy()
    positives[tied] = ordered[below[1:-1].searchsorted(places, "right")]
    return held_out._replace(unlabeled=unlabeled, positives=positives)
