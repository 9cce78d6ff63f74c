"""Which columns a score comes from: for the whole list, and for single rows.

Both move values between a row and a typical row, and watch the score. They ask nothing else of the
model, so they are true of whatever it blends. A column is one of the user's, which may be several
features: `origins` gives the column of each feature.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from scipy.sparse import csr_array, issparse

from scalable_pot._data.matrices import cells_per_row, dense, sparse, stack
from scalable_pot._learning.sampling import affordable_rows
from scalable_pot._numerics.hashing import lottery
from scalable_pot._types import Array, Floats, Ints

Score: TypeAlias = Callable[[Any], Floats]

_PAIRS = 4_096
_SIGNIFICANT = 2  # standard errors, below which an effect is taken for noise
_MOST_STEPS = 32  # on a path from a typical row to the explained one
_FEWEST_PATHS, _MOST_PATHS = 8, 32
_PATH_CELLS = 2**15  # that are scored for one explained row, if the fewest paths allow it
_MINOR = 0.05  # of a row's largest effect, below which a column is no reason


def importances(
    score: Score,
    rows: Any,
    scores: Floats,
    weights: Floats,
    share: float,
    origins: Ints,
    seed: int,
) -> Floats:
    """Each column's share of the lead in score that the best `share` of the weighted rows has.

    Pair one of the best rows with a random row, and swap a random half of the columns between the
    two. A column's effect is by how much the row that has the best row's value in it then outscores
    the other, on average: its Banzhaf value. One batch of pairs serves all columns, however many.
    The shares sum to 1, or are all 0.
    """
    rng, size = np.random.default_rng(seed), affordable_rows(2 * cells_per_row(rows), _PAIRS)
    order = np.argsort(-scores, kind="stable")
    below = np.cumsum(weights[order]) / weights.sum()
    # A list of most of the rows is explained by its better half.
    top = min(share, 0.5)
    best, random = (
        rows[order[below[:-1].searchsorted(rng.random(size) * end)]] for end in (top, 1)
    )

    count = int(origins.max()) + 1
    change = csr_array(best - random)
    pair = np.repeat(np.arange(size), np.diff(change.indptr))
    cells, cell = np.unique(pair * count + origins[change.indices], return_inverse=True)
    swapped = rng.random(len(cells)) < 0.5
    change.data *= swapped[cell]
    lead = score(random + change) - score(best - change)

    differing, place = np.unique(cells % count, return_inverse=True)
    leads = np.where(swapped, 1, -1) * lead[cells // count]
    effects, errors = np.bincount(place, leads), np.sqrt(np.bincount(place, leads**2))
    clear = effects > _SIGNIFICANT * errors
    shares = np.zeros(count)
    shares[differing[clear]] = effects[clear] / effects[clear].sum()
    return shares


class RowReasons(NamedTuple):
    """For each row, the columns that most raised its score, the strongest first."""

    columns: Ints  # -1 where a row has no further reason
    effects: Floats  # by how much each raised the score; 0 where there is none
    sides: Ints  # 1 where the row's value is high, -1 where it is low, 0 for any other or several


def typical_rows(rows: Any, scores: Floats, weights: Floats, count: int = _MOST_PATHS) -> Any:
    """Rows that are evenly spread by score, which stand for all better than random ones do."""
    order = np.argsort(scores, kind="stable")
    below = np.cumsum(weights[order]) / weights.sum()
    return rows[order[below[:-1].searchsorted((np.arange(count) + 0.5) / count)]]


def explain(score: Score, rows: Any, typical: Any, origins: Ints, count: int = 3) -> RowReasons:
    """Up to `count` reasons why each of the scaled `rows` outscores the `typical` rows.

    A path leads from a typical row to the explained one by taking over its columns one at a time,
    in random order. A column's effect is the mean rise in score at its step: its Shapley value. All
    rows take the same typical rows and orders, so a row's reasons do not depend on the others.
    """
    form = sparse if issparse(rows) else dense
    rows, typical = form(rows), form(typical)
    steps = min(int(origins.max()) + 1, _MOST_STEPS)
    paths = int(np.clip(_PATH_CELLS // (steps * rows.shape[1]), _FEWEST_PATHS, _MOST_PATHS))
    starts = typical_rows(typical, score(typical), np.ones(typical.shape[0]), paths)

    shape = rows.shape[0], count
    reasons = RowReasons(np.full(shape, -1), np.zeros(shape), np.zeros(shape, np.int8))
    for index in range(rows.shape[0]):
        columns, effects = _shapley_values(score, rows[[index]], starts, origins)
        best = np.argsort(-effects, kind="stable")[:count]
        best = best[effects[best] > _MINOR * np.abs(effects).max(initial=0)]
        reasons.columns[index, : len(best)] = columns[best]
        reasons.effects[index, : len(best)] = effects[best]
    _mark_sides(reasons, rows, typical, origins)
    return reasons


def _mark_sides(reasons: RowReasons, rows: Any, typical: Any, origins: Ints) -> None:
    _, first, features = np.unique(origins, return_index=True, return_counts=True)
    row, place = np.nonzero((reasons.columns >= 0) & (features[reasons.columns] == 1))
    if len(row):
        feature = first[reasons.columns[row, place]]
        low, high = np.quantile(dense(typical[:, feature]), [1 / 3, 2 / 3], axis=0)
        values = dense(rows[row, feature])
        reasons.sides[row, place] = (values > high).astype(int) - (values < low)


def _shapley_values(score: Score, row: Any, starts: Any, origins: Ints) -> tuple[Ints, Floats]:
    """The columns in which the row differs from some start, and their effects.

    Where they are too many for a step each, paths that take several at once find the likely
    reasons. Those then get a step each, and all others share one, which is not reported.
    """
    paths = _Paths.between(starts, row, origins)
    count = len(paths.columns)
    if count <= _MOST_STEPS:
        return paths.columns, paths.rises(score, paths.mirrored_orders(paths.columns))
    rough = paths.rises(score, paths.orders(paths.columns) * _MOST_STEPS // count)
    likely = np.argsort(-rough, kind="stable")[: _MOST_STEPS // 2]
    player = np.full(count, len(likely))
    player[likely] = np.arange(len(likely))
    steps = paths.mirrored_orders(np.arange(len(likely) + 1))[:, player]
    return paths.columns[likely], paths.rises(score, steps)[likely]


class _Paths(NamedTuple):
    """From each of some typical rows to one row, in the features that any of them uses."""

    starts: Array
    end: Array
    features: Ints | None  # of sparse rows, which the arrays above hold
    width: int
    columns: Ints  # in which the end differs from some start
    places: Ints  # of each feature's column among those; any, for a feature that never differs

    @staticmethod
    def between(starts: Any, row: Any, origins: Ints) -> "_Paths":
        both, features = stack([starts, row]), None
        if issparse(both):
            features, indices = np.unique(both.indices, return_inverse=True)
            both = csr_array((both.data, indices, both.indptr), (both.shape[0], len(features)))
            both, origins = both.toarray(), origins[features]
        columns = np.unique(origins[(both != both[-1]).any(axis=0)])
        places = columns[:-1].searchsorted(origins)
        return _Paths(both[:-1], both[-1], features, row.shape[1], columns, places)

    def orders(self, names: Ints) -> Ints:
        """For each path, a random rank for each name."""
        paths = len(self.starts)
        tickets = lottery((names * paths + np.arange(paths)[:, None]).ravel(), seed=0)
        return np.asarray(tickets.reshape(paths, -1).argsort(axis=1).argsort(axis=1))

    def mirrored_orders(self, names: Ints) -> Ints:
        """Every second order reverses the one before, which shares joint effects more evenly."""
        orders = self.orders(names)
        orders[1::2] = len(names) - 1 - orders[:-1:2]
        return orders

    def rises(self, score: Score, steps: Ints) -> Floats:
        """Each column's mean rise in score, given the step at which each path takes it over."""
        if not len(self.columns):
            return np.zeros(0)
        taken = np.arange(steps.max() + 2)[:, None]
        stops = [
            self._rows(np.where(own[self.places] < taken, self.end, start))
            for start, own in zip(self.starts, steps, strict=True)
        ]
        rises = np.diff(score(stack(stops)).reshape(len(steps), -1))
        moved = np.zeros(steps.shape, bool)
        path, feature = np.nonzero(self.starts != self.end)
        moved[path, self.places[feature]] = True
        return np.asarray((np.take_along_axis(rises, steps, axis=1) * moved).mean(axis=0))

    def _rows(self, values: Array) -> Any:
        if self.features is None:
            return values
        rows = csr_array(values)
        return csr_array(
            (rows.data, self.features[rows.indices], rows.indptr), (len(values), self.width)
        )
