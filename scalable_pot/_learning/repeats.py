"""Rows that occur more than once: by accident in a list of positives, or by a table's nature."""

from itertools import pairwise
from typing import Any

import numpy as np
from scipy.sparse import issparse

from scalable_pot._learning.quality import HeldOut
from scalable_pot._numerics.hashing import distinct_rows
from scalable_pot._types import Floats, Ints

_ENOUGH_DISTINCT = 10  # so many counts are all even by chance once in a thousand times
_FEW_SINGLE = 0.1  # of the unlabeled rows have no copy, at most, where all repeats are natural
_MANY_COPIES, _LARGE_PART = 10, 0.05  # a row is common with so many, or this share of the rows


def row_groups(table: Any) -> Ints:
    """A number for each row, which only its copies share."""
    if not issparse(table):
        return distinct_rows(table)[1]
    numbers: dict[bytes, int] = {}
    spans = pairwise(table.indptr)
    keys = (table.indices[a:b].tobytes() + table.data[a:b].tobytes() for a, b in spans)
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys])


def without_repeats(table: Any, n: int) -> Any:
    """Drop the known positives, below the `n` unlabeled rows, that were merely listed again.

    Such a row would be held out while its copy trains, and pure noise would look perfect. Where
    unlabeled rows repeat as well, as among a few categories, the count is evidence and stays, but
    for a factor that all counts have in common.
    """
    groups = row_groups(table)
    distinct, group, counts = np.unique(groups[n:], return_inverse=True, return_counts=True)
    if counts.max() == 1:
        return table
    wanted = counts // np.gcd.reduce(counts) if len(counts) >= _ENOUGH_DISTINCT else counts
    copies = np.bincount(groups[:n], minlength=len(groups))
    # Where hidden positives are few, even a natural repeat may have no copies among them.
    if np.sum(copies == 1) > _FEW_SINGLE * n:
        wanted = np.where(copies[distinct] > 1, wanted, 1)
    order = np.argsort(group, kind="stable")
    later_copies = np.cumsum(counts)[group[order]] - np.arange(len(group)) - 1
    return table[np.r_[:n, n + np.sort(order[later_copies < wanted[group[order]]])]]


def common_rows(groups: Ints) -> Ints:
    """One place for each row that has so many copies that no single one sways a model."""
    _, first, copies = np.unique(groups, return_index=True, return_counts=True)
    return np.asarray(first[copies >= np.clip(_LARGE_PART * len(groups), 2, _MANY_COPIES)])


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
    return HeldOut(unlabeled, weights, positives)
