"""A level is a random share of the rows, or all of them, with the passes that go over it.

Each pass is remembered under a name that its inputs decide, so a rerun retraces the solve from
small records and reads only the listings that are still of use.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from scalable_pot._costs import Costs
from scalable_pot._data.rows import Part, Rows, join_parts
from scalable_pot._execute.blocks import Blocks, Shared
from scalable_pot._execute.checkpoint import digest
from scalable_pot._execute.runner import Runner
from scalable_pot._execute.threads import in_this_process
from scalable_pot._solvers.exact.balanced import Balanced
from scalable_pot._solvers.exact.core import Census, Core, Draw, View, draw_core, take_census
from scalable_pot._solvers.exact.listing import (
    Listing,
    Scan,
    WeightedRows,
    first_listing,
    next_listing,
)
from scalable_pot._types import Floats

_GROWTH = 6
_LOCAL_PAIRS = 2**25  # a scan of this many takes about as long as a few trips to the workers
_RANDOM_PER_COLUMN, _RANDOM_PER_ROOT = 12, 256  # arcs; a sample is off by the root of its rows
_GROUP_ROWS = 2**14


class Listings(NamedTuple):
    blocks: Blocks[Listing]
    scan: Scan  # the latest

    @property
    def name(self) -> str:
        return f"scan-{self.scan.name}"


@dataclass(frozen=True)
class Level:
    blocks: Blocks[WeightedRows]
    rows: float  # expected
    is_sample: bool
    balanced: Balanced
    costs: Shared[Costs]
    seed: int
    runner: Runner

    def scan(
        self, view: View, windows: Floats, old: Listings | None = None
    ) -> tuple[Listings, Census]:
        """List the arcs near the view's prices, and take their census in the same pass."""
        prices = view.prices
        name = digest(self.rows, prices, windows, old.name if old else "")
        rise = float((prices + windows - old.scan.ceiling)[:-1].max()) if old else 0.0
        column_size = self.rows * self.balanced.columns.mean()
        far = (_RANDOM_PER_COLUMN * len(prices) + _RANDOM_PER_ROOT * self.rows**0.5) / self.rows
        scan = Scan(prices, windows, rise, far, column_size, self.seed, name)
        if old is None:
            blocks = self.blocks.map(first_listing, self.costs, scan)
        else:
            blocks = old.blocks.map(next_listing, self.blocks.deferred(), self.costs, scan)
        blocks = self.runner.saved(blocks, f"scan-{name}", Listing)
        census = self.census(Listings(blocks, scan), view)
        return Listings(self.runner.cached(blocks, census.size), scan), census

    def census(self, listings: Listings, view: View) -> Census:
        is_scan = np.array_equal(view.prices, listings.scan.prices)
        rise = None if is_scan else float((view.prices - listings.scan.ceiling)[:-1].max())
        parts = listings.blocks.map(take_census, view, rise)
        stage, name = "Scanning" if is_scan else "Checking", digest(listings.name, *view)
        return self.runner.remember(
            f"census-{name}", lambda: self.runner.fold(stage, parts, Census.merge), Census
        )

    def core(self, listings: Listings, view: View, draw: Draw | None) -> Core:
        parts = listings.blocks.map(draw_core, view, draw and self.runner.share(draw))
        return self.runner.fold("Gathering", parts, Core.merge)


@dataclass(frozen=True)
class Levels:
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
        """A sample is spread thinly over the blocks, and a few full ones are quicker."""
        level, runner = self.level(rate), self.runner
        if level.rows * max(len(self.balanced.columns), 8 * self.rows.cells) <= _LOCAL_PAIRS:
            if self.weights is None:
                joined = Blocks.of([WeightedRows(self.rows.gathered(rate, runner), None)])
            else:
                joined = Blocks.of([_join(runner.gather("Sampling", level.blocks))])
            here = in_this_process(runner)
            return replace(level, blocks=joined, costs=here.share(self.balanced.costs), runner=here)
        size = int(min(_GROUP_ROWS / (rate * len(self.rows.spans[0])), len(level.blocks) / 2))
        if size > 1 and rate <= self.rows.reserve_rate:
            return replace(level, blocks=level.blocks.grouped(size).map(_join))
        return level

    def level(self, rate: float = 1.0) -> Level:
        rows = self.rows
        blocks = rows.subset(rate).map(_weigh, Blocks.of(rows.spans), self.weights)
        size = rate * len(rows)
        return Level(blocks, size, rate < 1, self.balanced, self.costs, rows.seed, self.runner)


def _weigh(part: Part, span: range, weights: Floats | None) -> WeightedRows:
    return WeightedRows(part, None if weights is None else weights[part.index - span.start])


def _join(blocks: Sequence[WeightedRows]) -> WeightedRows:
    weights = [weight for _, weight in blocks if weight is not None]
    part = join_parts([part for part, _ in blocks])
    return WeightedRows(part, np.concatenate(weights) if weights else None)
