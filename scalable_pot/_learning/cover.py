"""A list that covers the known positives, and how well any list does.

A learned score takes the easiest kind of positive first, whereas a transport gives each known
positive its share of rows. To have both, the transport runs on C[i, j] + r[i], where a row's own
cost r grows with the logarithm of its rank by the learned score.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from scalable_pot._costs import Costs, point_costs
from scalable_pot._data.rows import Part, Rows
from scalable_pot._data.scaling import Scaling
from scalable_pot._errors import InputError
from scalable_pot._execute.blocks import Blocks
from scalable_pot._execute.runner import Runner
from scalable_pot._learning.quality import HeldOut
from scalable_pot._numerics.hashing import lottery, row_hashes
from scalable_pot._solvers.margins import MarginScorer
from scalable_pot._solvers.problem import Features
from scalable_pot._types import Array, Floats, Ints

MAX_COVER_ROWS = 1_000_000  # the coordinator tells the copies of that many rows apart

_SCORE_WEIGHT = 2.5  # of a row's rank by score, against its rank by distance from a positive
_SURE_SHARE = 0.1  # of the known positives: rows that outrank so many are all about as likely
_KNOTS = 256
_PROBED_POSITIVES, _PROBED_RANKS = 128, 8
_COPY_COST = 1e3  # times the usual costs, so that any other row goes first
_LEAST_WATCHED = 2**17  # distinct rows, whose copies are known before the first solve
_COPY_STREAM = 41
_MEASURED_POSITIVES = 1_000
_MISSED_BY_CHANCE = 0.05  # of the known positives, by a list that is drawn as they were


class RowCosts(NamedTuple):
    """A row's own cost, as a function of its learned score that is linear between knots."""

    scores: Floats  # ascending
    costs: Floats
    of_a_copy: float

    @staticmethod
    def fit(held_out: HeldOut, rows: Rows, features: Features, count: int) -> "RowCosts":
        order = np.argsort(-held_out.unlabeled)
        scores, ranks = held_out.unlabeled[order], np.cumsum(held_out.weights[order])
        sure = ranks[:1].sum() + held_out.weights @ (
            held_out.unlabeled > np.quantile(held_out.positives, 1 - _SURE_SHARE)
        )
        knots = np.unique(np.geomspace(1, len(scores), _KNOTS).round().astype(int) - 1)[::-1]
        slope, largest = _cost_of_distance(rows, features, count)
        costs = _SCORE_WEIGHT * slope * np.log1p(ranks[knots] / sure)
        distinct, first = np.unique(scores[knots], return_index=True)
        return RowCosts(distinct, costs[first], _COPY_COST * (largest + costs.max()))

    def __call__(self, scores: Floats) -> Floats:
        return np.interp(scores, self.scores, self.costs)


def _cost_of_distance(rows: Rows, features: Features, count: int) -> tuple[float, float]:
    """What a positive pays for each e-fold of its neighbours' rank, and the largest cost seen.

    Cost grows as a power of that rank. The power is measured in a sample of the rows, and carried
    over to the rank in all rows at which a positive's share of the list ends.
    """
    m, sample = features.positives.shape[0], features.scaling(rows.nearby.values)
    sample = sample[Costs.distinct_rows(sample)[0]]
    probed = features.positives[:: math.ceil(m / _PROBED_POSITIVES)]
    costs = np.sort(point_costs(probed, features.metric, Scaling()).dense(sample), axis=0)
    wanted = max(count / m, 1) * rows.nearby_rate
    far = min(_PROBED_RANKS * max(math.ceil(wanted), 2), len(costs))
    near = max(far // _PROBED_RANKS, 1)
    low, high, largest = costs[near - 1].mean(), costs[far - 1].mean(), float(costs.max()) or 1.0
    if not 0 < low < high:  # too few distinct rows to tell
        return largest / _SCORE_WEIGHT, largest
    power = math.log(high / low) / math.log(far / near)
    return float(power * low * (wanted / near) ** power), largest


class Cover(NamedTuple):
    """Lifts the learned scores of the rows that a covering transport takes above all others."""

    row_costs: RowCosts
    margins: MarginScorer
    least_margin: float
    share_taken: float  # of the run's rows with that margin, since it passed over their copies
    bound: float  # no learned score of the run's rows is further from 0

    @property
    def bonus(self) -> float:
        return 2 * self.bound + 1

    @property
    def cut(self) -> float:
        return self.bound + 0.5

    def __call__(self, rows: Floats, scores: Floats, span: range, seed: int) -> Floats:
        """From scaled new rows, their learned scores and their numbers."""
        is_taken = self.margins(_with_column(rows, self.row_costs(scores))) >= self.least_margin
        is_taken &= _tickets(span, seed) < self.share_taken
        return lifted(scores.clip(-self.bound, self.bound), is_taken, self.bonus)


def lifted(scores: Floats, labels: Array, bonus: float) -> Floats:
    return np.asarray(scores + bonus * labels)


class Originals(NamedTuple):
    """Some distinct rows, by hash. One copy of each stands for all: that with this ticket."""

    hashes: Array  # ascending
    scores: Floats
    tickets: Floats
    copies: Ints

    @staticmethod
    def among_best(rows: Rows, scores: Blocks[Floats], count: int, runner: Runner) -> "Originals":
        """Those that have copies, among several times `count` of the best distinct rows."""
        limit = max(_LEAST_WATCHED, 4 * count)
        own = rows.values.map(_originals, scores, Blocks.of(rows.spans), rows.seed, limit)
        best = runner.fold("Finding copies", own, lambda one, other: one.merge(other, limit))
        if len(best.hashes) < count:
            raise InputError(
                f"a cover takes one copy of each row, and only {len(best.hashes):,} rows are "
                f"distinct, not {count:,}; give a smaller count"
            )
        return best.take(np.flatnonzero(best.copies > 1))

    def merge(self, other: "Originals", limit: int | None = None) -> "Originals":
        both = (np.concatenate(pair) for pair in zip(self, other, strict=True))
        return Originals(*both).distinct(limit)

    def distinct(self, limit: int | None) -> "Originals":
        """The best copy of each row, and of those the `limit` best."""
        ranked = self.take(np.lexsort([self.tickets, self.scores])[::-1])
        _, first, group = np.unique(ranked.hashes, return_index=True, return_inverse=True)
        best = ranked.take(first)._replace(copies=np.bincount(group, ranked.copies).astype(int))
        return best.take(np.flatnonzero(first <= np.sort(first)[:limit].max(initial=0)))

    def take(self, places: Ints) -> "Originals":
        return Originals(*(field[places] for field in self))  # type: ignore[arg-type]

    def rows_with(self, hashes: Array) -> int:
        """How many rows have one of these distinct hashes."""
        return len(hashes) + int(np.sum(self.copies[np.isin(self.hashes, hashes)] - 1))

    def are_further_copies(self, values: Array, span: range, seed: int) -> Array:
        if not len(self.hashes):
            return np.zeros(len(span), bool)
        hashes = row_hashes(values)
        at = self.hashes.searchsorted(hashes).clip(max=len(self.hashes) - 1)
        return np.asarray((self.hashes[at] == hashes) & (self.tickets[at] != _tickets(span, seed)))


def _originals(values: Array, scores: Floats, span: range, seed: int, limit: int) -> Originals:
    ones = np.ones(len(span), int)
    return Originals(row_hashes(values), scores, _tickets(span, seed), ones).distinct(limit)


def _tickets(span: range, seed: int) -> Floats:
    return lottery(np.arange(span.start, span.stop), seed, _COPY_STREAM)


def listed_hashes(rows: Rows, labels: Blocks[Array], runner: Runner) -> Array:
    hashes = labels.map(_hashes, rows.values.deferred())
    return np.concatenate(runner.gather("Finding copies", hashes))


def _hashes(labels: Array, read: Callable[[], Array]) -> Array:
    return row_hashes(read()[np.flatnonzero(labels)]) if labels.any() else np.empty(0, np.uint64)


def own_costs(
    rows: Rows, scores: Blocks[Floats], row_costs: RowCosts, originals: Originals, runner: Runner
) -> Blocks[Floats]:
    spans, shared = Blocks.of(rows.spans), runner.share(originals)
    costs = rows.values.map(_own_costs, scores, spans, row_costs, shared, rows.seed)
    return runner.saved(costs, "row-costs", _OwnCosts).map(_OwnCosts.unwrap)


class _OwnCosts(NamedTuple):
    costs: Floats

    def unwrap(self) -> Floats:
        return self.costs


def _own_costs(
    values: Array, scores: Floats, span: range, costs: RowCosts, originals: Originals, seed: int
) -> _OwnCosts:
    is_copy = originals.are_further_copies(values, span, seed)
    return _OwnCosts(np.where(is_copy, costs.of_a_copy, costs(scores)))


def with_own_costs(rows: Rows, costs: Blocks[Floats], scaling: Scaling, runner: Runner) -> Rows:
    """The rows scaled, with their own costs as a last column."""
    reserve = rows.reserve.map(_part_with_costs, costs, Blocks.of(rows.spans), scaling).held()
    priced = replace(
        rows,
        values=rows.values.map(scaling.__call__).map(_with_column, costs),
        width=rows.width + 1,
        cells=rows.cells + 1,
        reserve=reserve,
        nearby_rate=0.0,
    )
    nearby = priced.gathered(rows.nearby_rate, runner)
    return replace(priced, nearby=nearby, nearby_rate=rows.nearby_rate)


def _part_with_costs(part: Part, costs: Floats, span: range, scaling: Scaling) -> Part:
    return Part(part.index, _with_column(scaling(part.values), costs[part.index - span.start]))


def _with_column(rows: Any, column: Floats) -> Any:
    if scipy.sparse.issparse(rows):
        return scipy.sparse.hstack([rows, scipy.sparse.csr_array(column[:, None])], format="csr")
    return np.column_stack([rows, column])


def coverage(picks: Any, positives: Any, metric: str) -> float | None:
    """The share of the known positives that have a pick as near as their neighbouring known ones.

    A positive's neighbours are so many that, were the picks drawn as the known positives were, one
    would lie among them 19 times in 20. So a short list is not blamed for being short.
    """
    positives = positives[Costs.distinct_rows(positives)[0]]
    positives = positives[:: math.ceil(positives.shape[0] / _MEASURED_POSITIVES)]
    m, count = positives.shape[0], picks.shape[0]
    if m < 2 or count == 0:
        return None
    neighbours = min(math.ceil(-math.log(_MISSED_BY_CHANCE) / math.log1p(count / m)), m - 1)
    costs = point_costs(positives, metric, Scaling())
    radii = np.sort(costs.dense(positives), axis=0)[neighbours]
    return float(np.mean(costs.dense(picks).min(axis=0) <= radii))
