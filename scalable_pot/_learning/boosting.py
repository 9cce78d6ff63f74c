"""Boosted oblivious trees.

All nodes at one depth of an oblivious tree ask the same question, as in CatBoost. That steadies it
against the hidden positives' wrong targets, and a row finds its leaf by a few comparisons with no
branch, which vectorise. Each tree picks its questions from a pool. Most of these are random, as in
extra trees, which suits smooth boundaries. The others are earlier picks with their thresholds
moved a little, which closes in on sharp ones.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from scalable_pot._learning.embedding import Points
from scalable_pot._learning.training import Fit, Training, own_fold
from scalable_pot._numerics.jit import kernel
from scalable_pot._types import Array, Floats, Ints

FOLDS = 5
_STEP_TREES, _MOST_STEPS, _PATIENCE = 10, 30, 2
_RATE = 0.7  # divided by the depth
_PENALTY = 10.0  # on the squares of the leaves' values
_BACKGROUND_RATIO = 4  # to the positives, in weight and in each tree's sample
_FEWEST_BACKGROUND = 1_000
_MOST_CHANCE = 0.8  # of a row to be in a tree's sample
_QUESTIONS, _MOST_MOVED = 96, 48  # in a tree's pool
_FARTHEST_MOVE = 2_048  # of a threshold, in steps of rank
_MOST_TRIES = 64  # to find a column in which two rows differ
_NEVER = np.iinfo(np.int16).max  # a threshold that no rank exceeds
_TILE_ROWS = 512


class Boosted(NamedTuple):
    """A question is whether a row's rank in a column exceeds a threshold."""

    columns: Ints  # by tree and level
    thresholds: Array
    gains: Floats  # by how much each question lowered the loss
    values: Floats  # by tree and leaf

    def __call__(self, points: Points) -> Floats:
        ranks = np.ascontiguousarray(points.ranks.T)
        return _sum_leaves(ranks, self.columns, self.thresholds, self.values)

    def between(self, first: int, stop: int) -> "Boosted":
        return Boosted._make(field[first:stop] for field in self)

    def gain_by_column(self, width: int) -> Floats:
        return np.asarray(np.bincount(self.columns.ravel(), self.gains.ravel(), width), np.float64)


def fit_boosted(training: Training, depth: int, rng: np.random.Generator) -> Fit:
    """Boost all folds in step, until their held-out loss stops falling. The model is their mean."""
    known, by_row = training.known, np.ascontiguousarray(training.points.ranks)
    weights, folds = training.balanced_weights(_BACKGROUND_RATIO), training.folds(FOLDS)
    start = np.log(known.sum() / weights[~known].sum())
    logits = np.full((FOLDS, len(known)), start)
    boosters = [
        _boost(training, by_row, weights * (folds != fold), logits[fold], depth, rng)
        for fold in range(FOLDS)
    ]
    best_loss, best_step, best_logits, best_trees = np.inf, 0, logits[0], []
    for step in range(1, _MOST_STEPS + 1):
        trees = [next(booster) for booster in boosters]
        held_out = own_fold(logits.T, folds)
        if (loss := training.log_loss(held_out, weights)) < best_loss:
            best_loss, best_step, best_logits, best_trees = loss, step, held_out, trees
        elif step >= best_step + _PATIENCE:
            break
    model = Boosted(*map(np.vstack, zip(*best_trees, strict=True)))
    return Fit(model._replace(values=model.values / FOLDS), best_logits - start)


def _boost(
    training: Training,
    by_row: Array,
    weights: Floats,
    logits: Floats,
    depth: int,
    rng: np.random.Generator,
) -> Iterator[Boosted]:
    """Add a few trees to `logits` at each step, and yield all trees so far."""
    known, most = training.known, _MOST_STEPS * _STEP_TREES
    wanted = max(_BACKGROUND_RATIO * known.sum(), _FEWEST_BACKGROUND)
    columns, thresholds = np.zeros((most, depth), np.int32), np.zeros((most, depth), np.int16)
    trees = Boosted(columns, thresholds, np.zeros((most, depth)), np.zeros((most, 2**depth)))
    # With few positives for many columns, going back to earlier picks only fits their noise.
    moved = round(_MOST_MOVED * training.trust**2)
    for first in range(0, most, _STEP_TREES):
        # Most background rows are plainly negative, and a few of those can stand for the rest.
        interest = weights * np.sqrt(expit(logits)) * ~known
        chances = np.where(known, weights, wanted * interest / interest.sum())
        chances = chances.clip(max=_MOST_CHANCE)
        factors = np.divide(weights, chances, np.zeros(len(known)), where=chances > 0)
        for index in range(first, first + _STEP_TREES):
            rows = _drawn_rows(chances, rng.random())
            p, w, is_positive = expit(logits[rows]), factors[rows], known[rows]
            background = len(rows) - int(np.count_nonzero(is_positive))
            pool = _pool(by_row, rows, background, trees, index, moved, rng)
            answers = _answers(by_row, rows, *pool)
            places, gains, values = _grow(answers, w * (is_positive - p), w * p * (1 - p), depth)
            columns[index], thresholds[index] = pool[0][places], pool[1][places]
            trees.gains[index], trees.values[index] = gains, _RATE / depth * values
            logits += trees.between(index, index + 1)(training.points)
        yield trees.between(0, first + _STEP_TREES)


@kernel
def _drawn_rows(chances: Floats, offset: float) -> Ints:
    """Systematic sampling: draw where the running sum of the chances passes a whole number."""
    rows, count = np.empty(len(chances), np.int64), 0
    for row in range(len(chances)):
        offset += chances[row]
        rows[count] = row
        count = int(offset)
    return rows[:count]


@kernel
def _pool(
    by_row: Array,
    rows: Ints,
    background: int,
    trees: Boosted,
    grown: int,
    moved: int,
    rng: np.random.Generator,
) -> tuple[Ints, Array]:
    """Columns and thresholds. The first `background` of the rows are not positives."""
    columns, thresholds = np.zeros(_QUESTIONS, np.int32), np.full(_QUESTIONS, _NEVER, np.int16)
    merits = np.cumsum(trees.gains.ravel()[: grown * trees.gains.shape[1]])
    moved = moved if grown else 0
    for q in range(moved):  # earlier questions, drawn by their gains, take steps of all sizes
        earlier = np.searchsorted(merits, rng.random() * merits[-1])
        move = _FARTHEST_MOVE ** rng.random() * (1 if rng.random() < 0.5 else -1)
        columns[q] = trees.columns.ravel()[earlier]
        thresholds[q] = min(max(trees.thresholds.ravel()[earlier] + move, -_NEVER), _NEVER)
    for q in range(
        moved, _QUESTIONS
    ):  # a new one parts a random background row from a random positive
        for _ in range(_MOST_TRIES * (0 < background < len(rows))):
            column = int(rng.random() * by_row.shape[1])
            a = by_row[rows[int(rng.random() * background)], column]
            b = by_row[rows[background + int(rng.random() * (len(rows) - background))], column]
            if a != b:
                columns[q], thresholds[q] = column, min(a, b) + int(rng.random() * abs(a - b))
                break
    return columns, thresholds


@kernel
def _answers(by_row: Array, rows: Ints, columns: Ints, thresholds: Array) -> Array:
    answers, asked = np.empty((len(rows), len(columns)), np.uint8), np.empty_like(thresholds)
    for i in range(len(rows)):
        ranks, own = by_row[rows[i]], answers[i]
        for q in range(len(columns)):
            asked[q] = ranks[np.uint32(columns[q])]
        for q in range(len(columns)):
            own[q] = asked[q] > thresholds[q]
    return answers


@kernel
def _grow(answers: Array, g: Floats, h: Floats, depth: int) -> tuple[Ints, Floats, Floats]:
    """Pick the best question for each level in turn. Return them, their gains and leaves' values.

    A leaf's value is the Newton step G / (H + penalty), for the sums G of `g` and H of `h` in it,
    and lowers the loss in proportion to G^2 / (H + penalty).
    """
    places, gains = np.zeros(depth, np.int64), np.zeros(depth)
    leaves, count = np.zeros(len(g), np.int64), answers.shape[1]
    all_g, all_h = np.array([g.sum()]), np.array([h.sum()])
    merit = all_g[0] ** 2 / (all_h[0] + _PENALTY)
    for level in range(depth):
        size = 1 << level
        yes_g, yes_h = np.zeros((size, count), np.float32), np.zeros((size, count), np.float32)
        for i in range(len(g)):
            own, sum_g, sum_h = answers[i], yes_g[leaves[i]], yes_h[leaves[i]]
            gi, hi = np.float32(g[i]), np.float32(h[i])
            for q in range(count):
                sum_g[q] += gi * np.float32(own[q])
                sum_h[q] += hi * np.float32(own[q])
        merits = np.zeros(count)
        for leaf in range(size):
            for q in range(count):
                merits[q] += yes_g[leaf, q] ** 2 / (yes_h[leaf, q] + _PENALTY)
                no_g, no_h = all_g[leaf] - yes_g[leaf, q], all_h[leaf] - yes_h[leaf, q]
                merits[q] += no_g**2 / (no_h + _PENALTY)
        best = places[level] = np.argmax(merits)
        gains[level], merit = max(merits[best] - merit, 0.0), merits[best]
        all_g, all_h = np.zeros(2 * size), np.zeros(2 * size)
        for i in range(len(g)):
            leaves[i] += size * answers[i, best]
            all_g[leaves[i]] += g[i]
            all_h[leaves[i]] += h[i]
    return places, gains, all_g / (all_h + _PENALTY)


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
