"""How the positives are shared among the batches of one epoch.

The positives lie in a random order on a cyclic tape, one unit each. The rows, in their shuffled
order, cover a whole number of laps of it, and a batch gets the stretch under its rows. So each
positive's capacities sum to its weight and every batch is feasible, whatever the sizes.
"""

from typing import NamedTuple

import numpy as np

from scalable_pot._methods.minibatch.options import MiniBatch
from scalable_pot._types import Floats, Ints

_TAPE_STREAM = 12


class Tape(NamedTuple):
    order: Ints  # of the positives
    rows: int
    laps: int | None  # None where every batch meets every positive

    @staticmethod
    def of(n: int, m: int, options: MiniBatch, seed: int, epoch: int) -> "Tape":
        if options.positives_per_batch >= m:
            return Tape(np.arange(m), n, None)
        laps = max(round(n / options.batch_size * options.positives_per_batch / m), 1)
        return Tape(np.random.default_rng([seed, _TAPE_STREAM, epoch]).permutation(m), n, laps)

    def under(self, first: int, count: int) -> tuple[Ints, Floats]:
        """The positives of `count` rows from `first` on, and the share of each one's weight."""
        m = len(self.order)
        if self.laps is None:
            return self.order, np.full(m, count / self.rows)
        # In whole numbers, with a positive `rows` long, so that no round-off builds up.
        passed, start = divmod(first * self.laps * m, self.rows)
        stop = start + count * self.laps * m
        marks = np.clip(np.arange(0, stop + self.rows, self.rows), start, stop)
        columns = self.order[(passed + np.arange(len(marks) - 1)) % m]
        return columns, np.diff(marks) / (self.rows * self.laps)
