"""What a worker does with one group of rows: every batch of every epoch."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.sparse

from scalable_pot._costs.costs import Costs
from scalable_pot._execute.shuffle import Group
from scalable_pot._solvers.margins import rounded
from scalable_pot._solvers.minibatch.options import MiniBatch
from scalable_pot._solvers.minibatch.screen import Screen
from scalable_pot._solvers.minibatch.tape import Tape
from scalable_pot._types import Array, Floats, Ints

_BATCH_STREAM = 13
_SHARE_STEP = 2.0**-10
MARGIN_STEP = 1e-9  # of a typical cost


class Outcome(NamedTuple):
    """A group's scores and plan, sorted by row, and its terms of the sums over all groups."""

    scores: Floats
    row: Ints
    column: Ints
    flow: Floats
    cost: float
    prices: Floats  # each weighted by its share of the mean


@dataclass(frozen=True)
class Batches:
    """The problem as the workers see it."""

    costs: Costs
    rows: int
    row_weight: float
    column_weights: Floats  # all equal, or some stretch of the tape could be too light
    mass: float
    typical_cost: float
    options: MiniBatch
    seed: int

    def solve(self, values: Array, group: Group) -> Outcome:
        size, m, epochs = len(values), len(self.costs), self.options.epochs
        margins, prices, cost, entries = np.zeros(size), np.zeros(m), 0.0, []
        screen = Screen(MARGIN_STEP * self.typical_cost)
        for rows, columns, shares in self._deal(size, group.first):
            costs = self._costs(values[rows], columns)
            capacity, mass = (
                self.column_weights[columns] * shares,
                self.mass * len(rows) / self.rows,
            )
            plan, own_margins = screen.solve(costs, self.row_weight, capacity, mass)
            entries.append((rows[plan.row], columns[plan.column], plan.flow / epochs))
            cost += float(costs[plan.row, plan.column] @ plan.flow) / epochs
            margins[rows] += own_margins / epochs
            np.add.at(prices, columns, plan.prices * shares / epochs)

        row, column, flow = map(np.concatenate, zip(*entries, strict=True))
        mean = scipy.sparse.csr_array((flow, (row, column)), (size, m)).tocoo()
        scores = _grade(mean.sum(axis=1) / self.row_weight, margins / self.typical_cost)
        return Outcome(scores, mean.row, mean.col, mean.data, cost, prices)

    def _deal(self, size: int, first: int) -> Iterator[tuple[Ints, Ints, Floats]]:
        """Each batch's rows and positives, and its share of those positives' weights."""
        tape = Tape.of(self.rows, len(self.costs), self.options, self.seed)
        rng = np.random.default_rng([self.seed, _BATCH_STREAM, first])
        mixed = rng.permutation(size)  # a group arrives block by block
        for epoch in range(self.options.epochs):
            seated, place = np.empty_like(mixed), first
            seated[tape.seat(first, size, rng)] = mixed
            for rows in np.array_split(seated, max(round(size / self.options.batch_size), 1)):
                yield rng.permutation(rows), *tape.under(place, len(rows), epoch)
                place += len(rows)

    def _costs(self, values: Array, columns: Ints) -> Floats:
        if self.costs.is_stored:
            return np.take(values, columns, axis=1).astype(np.float64)
        return self.costs.take(columns).dense(self.costs.embed(values))


def _grade(shares: Floats, margins: Floats) -> Floats:
    """Scores that order rows by the share that moved, and then by margin."""
    margins = rounded(margins, MARGIN_STEP)
    squashed: Floats = margins / (1 + np.abs(margins))
    return rounded(shares, _SHARE_STEP) + _SHARE_STEP / 4 * squashed
