"""A level is a random share of the rows. Scanning one gives each block a listing."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from scalable_pot._costs.costs import Costs
from scalable_pot._data.rows import Part, Rows
from scalable_pot._execute.blocks import Blocks, Shared
from scalable_pot._execute.checkpoint import digest
from scalable_pot._execute.runner import Runner
from scalable_pot._execute.threads import in_this_process
from scalable_pot._solvers.exact.balanced import Balanced
from scalable_pot._solvers.exact.listing import Cohort, Listing, Request, Tally, relist, tally
from scalable_pot._types import Floats

_GROWTH = 6
_MOST_GROUPS = 16
_LOCAL_PAIRS = 2**25  # a scan of this many takes about as long as a few trips to the workers
_LISTED_ARCS = 2**22  # per level, unless that leaves a row too few


class Scan(NamedTuple):
    listings: Blocks[Listing]
    name: str
    prices: Floats
    tally: Tally
    bound: float


@dataclass(frozen=True)
class Level:
    cohorts: Blocks[Cohort]
    rows: float  # expected
    balanced: Balanced
    costs: Shared[Costs]
    seed: int
    runner: Runner

    def scan(
        self, prices: Floats, window: float, last: Scan | None = None, reach: float = 0
    ) -> Scan:
        """List each row's columns within `window` of its best choice.

        After an earlier scan, only rows that the change in prices may have affected are redone.
        """
        balanced = self.balanced
        room = _LISTED_ARCS / self.rows
        column_size = self.rows * balanced.columns.mean()
        name = digest(self.rows, prices, window, last.name if last else "")
        rise = float((prices - last.prices)[:-1].max()) if last else 0.0
        request = Request(prices, window, reach, rise, room, column_size, self.seed, name)
        listings = self.cohorts.deferred().map(relist, last and last.listings, self.costs, request)
        listings, tallies = self.runner.keep_and_summarise(
            "Scanning", f"scan-{name}", listings, Listing, partial(tally, prices=prices)
        )
        total = self.runner.fold("Bounding", tallies, Tally.merge)
        return Scan(listings, name, prices, total, balanced.bound(prices, total.mass, total.gain))


@dataclass(frozen=True)
class Ladder:
    """The levels of one problem."""

    rows: Rows
    weights: Blocks[Floats] | None
    balanced: Balanced
    costs: Shared[Costs]
    runner: Runner

    def sample_rates(self) -> Iterator[float]:
        """Each sample's share of the rows, from a few thousand rows at most upwards."""
        # The largest is made a little smaller if it can then come from the workers' memory.
        largest = float(np.clip(self.rows.reserve_rate, 1 / (2 * _GROWTH), 1 / _GROWTH))
        fewest = np.clip(len(self.balanced.columns) / 2, 16, 500)
        steps = math.floor(math.log(largest * len(self.rows) / fewest, _GROWTH))
        return (largest / _GROWTH**step for step in range(steps, -1, -1))

    def sample(self, rate: float) -> Level:
        """A sample is spread thinly over the blocks, and a few full tasks are quicker."""
        level, runner = self.level(rate), self.runner
        cohorts, pairs = level.cohorts, level.rows * len(self.balanced.columns)
        if level.rows <= len(self.rows.spans[0]) and pairs <= _LOCAL_PAIRS:
            joined = Blocks.of([_join(runner.gather("Sampling", cohorts))])
            here = in_this_process(runner)
            costs = here.share(self.balanced.costs)
            return replace(level, cohorts=joined, costs=costs, runner=here)
        if rate <= self.rows.reserve_rate:
            groups = min(int(level.rows) // 4096 + 2, len(cohorts), _MOST_GROUPS)
            members = np.array_split(np.arange(len(cohorts)), groups)
            cohorts = runner.persist("Sampling", cohorts).grouped(members).map(_join)
        return replace(level, cohorts=cohorts)

    def level(self, rate: float = 1.0) -> Level:
        rows = self.rows
        cohorts = rows.subset(rate).map(_weigh, Blocks.of(rows.spans), self.weights)
        return Level(cohorts, rate * len(rows), self.balanced, self.costs, rows.seed, self.runner)


def _weigh(part: Part, span: range, weights: Floats | None) -> Cohort:
    mine = np.ones(len(part.index)) if weights is None else weights[part.index - span.start]
    return Cohort(part.index, part.values, mine)


def _join(cohorts: Sequence[Cohort]) -> Cohort:
    return Cohort(*map(np.concatenate, zip(*cohorts, strict=True)))
