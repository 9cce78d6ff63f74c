"""How the positives are shared among the batches.

The positives lie in a random order on a cyclic tape, one unit each. In each epoch the rows cover a
whole number of laps of it, and a batch gets the stretch under its rows. So each positive's
capacities sum to its weight and every batch is feasible, whatever the sizes.

The tape moves on by one stretch per epoch while a row keeps about the same place within a lap, so
that it meets new positives each time. That is worth about one epoch in four.
"""

from typing import NamedTuple

import numpy as np

from scalable_pot._solvers.minibatch.options import MiniBatch
from scalable_pot._types import Floats, Ints

_TAPE_STREAM = 12


class Tape(NamedTuple):
    order: Ints  # of the positives
    rows: int
    laps: int
    stretch: int  # about how many positives a batch gets

    @staticmethod
    def of(n: int, m: int, options: MiniBatch, seed: int) -> "Tape":
        stretch = min(options.positives_per_batch, m)
        laps = max(round(n / options.batch_size * stretch / m), 1)
        return Tape(np.random.default_rng([seed, _TAPE_STREAM]).permutation(m), n, laps, stretch)

    def seat(self, first: int, count: int, rng: np.random.Generator) -> Ints:
        """Places for `count` rows from `first` on, in the order of where in a lap they lie."""
        laps = (first + np.arange(count)) * (self.laps / self.rows)
        # Jitter gives a row new company. The fewer laps there are to draw on, the more it takes.
        jitter = 2 * self.stretch / len(self.order) / (count * self.laps / self.rows)
        return np.argsort(laps % 1 + jitter * rng.random(count))

    def under(self, first: int, count: int, epoch: int) -> tuple[Ints, Floats]:
        """The positives of `count` places from `first` on, and the share of each one's weight."""
        m = len(self.order)
        if self.stretch == m:
            return self.order, np.full(m, count / self.rows)
        # In whole numbers, with a positive `rows` long, so that no round-off builds up.
        passed, start = divmod(first * self.laps * m, self.rows)
        stop = start + count * self.laps * m
        marks = np.clip(np.arange(0, stop + self.rows, self.rows), start, stop)
        columns = self.order[(passed + epoch * self.stretch + np.arange(len(marks) - 1)) % m]
        return columns, np.diff(marks) / (self.rows * self.laps)
