"""Prices from small exact solves between random rows and random positives."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from scalable_pot._costs import Costs
from scalable_pot._solvers.minibatch.options import MiniBatch
from scalable_pot._solvers.simplex import solve_partial
from scalable_pot._types import Array, Floats, Ints

_CHEAP_PAIRS = 2**21  # all positives x those of a batch, to which an epoch's time is proportional
_ROWS_PER_POSITIVE = 4
_MOVING_SHARE = 0.3  # the least of a batch's rows, if possible: those that stay set no price
_MOST_CANDIDATES = 16  # for each row of a batch
_DRAFT_CELLS = 2**22
_STREAM = 13


class Shape(NamedTuple):
    """Of a batch."""

    rows: int
    positives: int

    @staticmethod
    def of(options: MiniBatch, m: int) -> "Shape":
        asked = Shape(options.batch_size, options.positives_per_batch)
        if options != MiniBatch(epochs=options.epochs):
            return asked
        # A batch that meets all positives finds the whole problem's prices, and so a close bound.
        positives = max(asked.positives, min(m, _CHEAP_PAIRS // m))
        return Shape(max(asked.rows, _ROWS_PER_POSITIVE * positives), positives)

    def candidates(self, moving_share: float) -> int:
        """How many rows a batch is picked from. More than it holds, where most rows stay."""
        return int(self.rows * np.clip(_MOVING_SHARE / moving_share, 1, _MOST_CANDIDATES))

    def per_epoch(self, m: int) -> int:
        return max(round(m / self.positives), 1)


@dataclass(frozen=True)
class Batches:
    """In each epoch, every positive is in one batch. Mass is counted in shares of all rows."""

    costs: Costs
    sample: Array
    moving_share: float
    capacity: float  # of all positives together
    shape: Shape
    seed: int

    def prices(self, batch: int) -> Floats:
        """The batch's optimal price for each of its positives, and 0 for the others."""
        m = len(self.costs)
        epoch, part = divmod(batch, self.shape.per_epoch(m))
        dealt = np.random.default_rng([self.seed, _STREAM, epoch]).permutation(m)
        columns = np.array_split(dealt, self.shape.per_epoch(m))[part]
        costs, candidates = self.costs.take(columns), self._candidates(batch)
        count = candidates.shape[0]
        size = max(self.shape.rows, math.ceil(self.moving_share * count))
        rows = candidates[_draft(costs, candidates, size)] if count > size else candidates

        prices = np.zeros(m)
        prices[columns] = solve_partial(
            costs.dense(rows),
            np.full(rows.shape[0], 1 / count),
            np.full(len(columns), self.capacity / len(columns)),
            self.moving_share,
        ).prices
        return prices

    def _candidates(self, batch: int) -> Array:
        """The next rows of the sample, which is shuffled again whenever it runs out."""
        size = self.sample.shape[0]
        count = min(self.shape.candidates(self.moving_share), size)
        lap, place = divmod(batch, size // count)
        order = np.random.default_rng([self.seed, _STREAM, lap, 1]).permutation(size)
        return self.sample[order[place * count :][:count]]


def _draft(costs: Costs, rows: Array, count: int) -> Ints:
    """The `count` rows that are taken if each positive in turn takes its share of the cheapest."""
    n, m = rows.shape[0], len(costs)
    shares, taken = np.diff(np.arange(m + 1) * count // m), np.zeros(n, bool)
    for columns in np.array_split(np.arange(m), min(math.ceil(n * m / _DRAFT_CELLS), m)):
        for own, share in zip(costs.take(columns).dense(rows).T, shares[columns], strict=True):
            taken[np.argpartition(np.where(taken, np.inf, own), share)[:share]] = True
    return np.flatnonzero(taken)
