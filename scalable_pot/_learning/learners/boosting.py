"""Boosted oblivious trees.

All nodes at one depth of an oblivious tree ask the same question, as in CatBoost. That steadies it
against the hidden positives' wrong targets, and a row finds its leaf by a few comparisons with no
branch, which vectorise. Each question is the best of a few random ones, as in extra trees.
"""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from scalable_pot._learning.embedding import Points
from scalable_pot._learning.learners.training import Fit, Training, own_fold
from scalable_pot._numerics.jit import kernel
from scalable_pot._types import Array, Bools, Floats, Ints

FOLDS = 5
_STEP_TREES, _MOST_STEPS, _PATIENCE = 10, 30, 2
_RATE = 0.7  # divided by the depth
_PENALTY = 10.0  # on the squares of the leaves' values
_UNLABELED_RATIO = 4  # to the positives, in weight and in each tree's sample
_FEWEST_UNLABELED = 1_000
_MOST_CHANCE = 0.8  # of a row to be in a tree's sample
_QUESTIONS = 32  # tried for each level
_TILE_ROWS = 512


class Boosted(NamedTuple):
    columns: Ints  # by tree and level
    thresholds: Array
    gains: Floats  # by how much each question lowered the loss
    values: Floats  # by tree and leaf

    def __call__(self, points: Points) -> Floats:
        return self.of_columns(np.ascontiguousarray(points.ranks.T))

    def of_columns(self, ranks: Array) -> Floats:
        return _sum_leaves(ranks, self.columns, self.thresholds, self.values)

    def gain_by_column(self, width: int) -> Floats:
        return np.asarray(np.bincount(self.columns.ravel(), self.gains.ravel(), width), np.float64)


def fit_boosted(training: Training, depth: int, rng: np.random.Generator) -> Fit:
    """Boost all folds in step, until their held-out loss stops falling. The model is their mean."""
    ranks, known = np.ascontiguousarray(training.points.ranks.T), training.known
    weights, folds = training.balanced_weights(_UNLABELED_RATIO), training.folds(FOLDS)
    logits = np.full((FOLDS, len(known)), np.log(known.sum() / weights[~known].sum()))
    start = logits[0, 0]
    boosters = [
        _boost(ranks, known, weights * (folds != fold), logits[fold], depth, rng)
        for fold in range(FOLDS)
    ]
    trees: list[Boosted] = []
    best_loss, best_step, best_logits = np.inf, 0, logits[0]
    for step in range(1, _MOST_STEPS + 1):
        trees += [tree for booster in boosters for tree in islice(booster, _STEP_TREES)]
        held_out = own_fold(logits.T, folds)
        if (loss := training.log_loss(held_out, weights)) < best_loss:
            best_loss, best_step, best_logits = loss, step, held_out
        elif step >= best_step + _PATIENCE:
            break
    model = Boosted(*map(np.vstack, zip(*trees[: best_step * _STEP_TREES * FOLDS], strict=True)))
    return Fit(model._replace(values=model.values / FOLDS), best_logits - start)


def _boost(
    ranks: Array,
    known: Bools,
    weights: Floats,
    logits: Floats,
    depth: int,
    rng: np.random.Generator,
) -> Iterator[Boosted]:
    """Yield one tree after another, adding each to `logits`."""
    wanted = max(_UNLABELED_RATIO * known.sum(), _FEWEST_UNLABELED)
    while True:
        # Most unlabeled rows are plainly negative, and a few of those can stand for the rest.
        interest = weights * np.sqrt(expit(logits)) * ~known
        chances = np.where(known, weights, wanted * interest / interest.sum()).clip(
            max=_MOST_CHANCE
        )
        for _ in range(_STEP_TREES):
            rows = np.flatnonzero(rng.random(len(known)) < chances)
            p, w = expit(logits[rows]), weights[rows] / chances[rows]
            slopes, curvatures = w * (known[rows] - p), w * p * (1 - p)
            unlabeled = int(np.count_nonzero(~known[rows]))
            grown: tuple[Array, ...] = _grow(ranks, rows, unlabeled, slopes, curvatures, depth, rng)
            tree = Boosted(*(field[None] for field in grown))
            logits += tree.of_columns(ranks)
            yield tree


@kernel
def _grow(
    ranks: Array,
    rows: Ints,
    unlabeled: int,
    g: Floats,
    h: Floats,
    depth: int,
    rng: np.random.Generator,
) -> tuple[Ints, Array, Floats, Floats]:
    """A Newton step: leaf value G / (H + penalty), for the sums G of `g` and H of `h` in it."""
    columns, thresholds = np.zeros(depth, np.int32), np.zeros(depth, np.int16)
    gains, leaves = np.zeros(depth), np.zeros(len(rows), np.uint8)
    sums, best_sums = np.zeros((1 << depth, 2)), np.zeros((1 << depth, 2))
    merit = g.sum() ** 2 / (h.sum() + _PENALTY)
    for level in range(depth):
        best, bit = -1.0, np.uint8(1 << level)
        for _ in range(_QUESTIONS):
            column, threshold = _question(ranks, rows, unlabeled, rng)
            values = ranks[column]
            sums[:] = 0
            for i in range(len(rows)):
                leaf = np.uint8(leaves[i] + bit * (values[np.uint32(rows[i])] > threshold))
                sums[leaf, 0] += g[i]
                sums[leaf, 1] += h[i]
            found = 0.0
            for j in range(2 << level):
                found += sums[j, 0] ** 2 / (sums[j, 1] + _PENALTY)
            if found > best:
                best, columns[level], thresholds[level] = found, column, threshold
                sums, best_sums = best_sums, sums
        gains[level], merit = max(best - merit, 0.0), best
        for i in range(len(rows)):
            leaves[i] += bit * (ranks[columns[level], rows[i]] > thresholds[level])
    return (
        columns,
        thresholds,
        gains,
        _RATE / depth * best_sums[:, 0] / (best_sums[:, 1] + _PENALTY),
    )


@kernel
def _question(
    ranks: Array, rows: Ints, unlabeled: int, rng: np.random.Generator
) -> tuple[int, int]:
    """A column and a threshold that part a random unlabeled row from a random positive."""
    for _ in range(64 * (0 < unlabeled < len(rows))):
        column = int(rng.random() * len(ranks))
        a = ranks[column, rows[int(rng.random() * unlabeled)]]
        b = ranks[column, rows[unlabeled + int(rng.random() * (len(rows) - unlabeled))]]
        if a != b:
            return column, min(a, b) + int(rng.random() * abs(a - b))
    return 0, np.iinfo(np.int16).max


@kernel
def _sum_leaves(ranks: Array, columns: Ints, thresholds: Array, values: Floats) -> Floats:
    n = ranks.shape[1]
    sums, leaves = np.zeros(n), np.empty(_TILE_ROWS, np.uint8)
    for start in range(0, n, _TILE_ROWS):
        tile = sums[start : start + _TILE_ROWS]
        for tree in range(len(values)):
            leaves[:] = 0
            for level in range(columns.shape[1]):
                column = ranks[columns[tree, level], start : start + _TILE_ROWS]
                threshold, bit = thresholds[tree, level], np.uint8(1 << level)
                for i in range(len(column)):
                    leaves[i] |= bit if column[i] > threshold else np.uint8(0)
            own = values[tree]
            for i in range(len(tile)):
                tile[i] += own[leaves[i]]
    return sums
