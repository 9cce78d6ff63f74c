"""A level is the problem on some of the rows, or on all, with the passes that go over them.

Each pass is remembered under a name that its inputs decide, so a rerun retraces the solve from
small records and reads only the listings that are still of use.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from scalable_pot._costs import Costs
from scalable_pot._data.blocking import split
from scalable_pot._data.rows import Part, Rows, join_parts
from scalable_pot._execute.blocks import Blocks, Shared
from scalable_pot._execute.checkpoint import digest
from scalable_pot._execute.runner import Runner
from scalable_pot._execute.threads import in_this_process
from scalable_pot._solvers.exact.core import Box, Core, CoreSampling, RowSums, draw_core, row_sums
from scalable_pot._solvers.exact.listing import (
    Listing,
    Scan,
    WeightedRows,
    first_listing,
    next_listing,
)
from scalable_pot._solvers.problem import Problem
from scalable_pot._types import Floats, Ints

_ENOUGH_LEFT = 1 / 4  # of a window
_GROWTH = 6
_RANDOM_PER_COLUMN, _RANDOM_PER_ROOT = 12, 256  # arcs; a sample is off by the root of its rows
_GROUP_ROWS = 2**14


class SolverLimits(NamedTuple):
    """Sizes that decide a solve's path and its speed, but never its optimum."""

    core_arcs: int = 60_000  # the budget of a level's first core
    core_arcs_per_column: int = 30  # or this, if it comes to more
    room: int = 12  # the arcs that a scan may add to a row
    local_pairs: int = 2**25  # a scan of this many is quicker than a few trips to the workers
    coarse_cells: int = 48  # the fewest on either side of a coarse problem


@dataclass(frozen=True)
class Balanced:
    """The partial problem as a balanced one, with equal positives merged.

    A dummy column takes the mass that the rows keep, and a dummy row fills what the columns do not
    receive. No arc joins the two. Mass is counted in average rows, so equal weights add exactly.
    """

    costs: Costs  # to the distinct positives
    group: Ints  # the distinct positive that each given one equals
    unit: float  # the mass of an average row
    # These three are per unit of row mass, so that they serve a sample of any size.
    columns: Floats
    moved: float
    spare: float  # the dummy row

    @staticmethod
    def of(problem: Problem) -> "Balanced":
        (costs, group), total = problem.costs.distinct(), problem.row_total
        columns = np.bincount(group, problem.column_weights) / total
        moved = min(problem.mass / total, 1.0, columns.sum())
        spare = columns.sum() - moved
        spare = spare if spare > 1e-13 * moved else 0.0
        return Balanced(costs, group, total / len(problem.rows), columns, moved, spare)

    def capacity(self, mass: float) -> Floats:
        """Of each column and of the dummy, for rows of this total mass."""
        return np.append(self.columns * mass, (1 - self.moved) * mass)

    @property
    def moves_all(self) -> bool:
        """If so, adding a constant to prices that are high enough changes nothing."""
        return self.moved > 1 - 1e-13

    def distance(self, prices: Floats, others: Floats) -> Floats:
        change = prices - others
        change[:-1] -= np.median(change[:-1]) if self.moves_all else 0.0
        return np.abs(change)

    def bound(self, prices: Floats, mass: float, gain: float) -> float:
        """The dual's value, where `gain` is the rows' weighted sum of max(margin, 0)."""
        return float(mass * (self.columns @ prices[:-1] - self.spare * prices[:-1].max()) - gain)


class Guess(NamedTuple):
    """Prices to start a level from. Each array has a last entry, of 0, for the dummy."""

    prices: Floats
    windows: Floats  # about how far each price may be off, relative to those of nearby columns
    radius: Floats  # and how far it may be off together with them
    noise: float = 0.0  # on the costs for which these prices were found

    @staticmethod
    def of(prices: Floats, windows: Floats, radius: Floats, noise: float = 0.0) -> "Guess":
        """From arrays without the dummy's entry."""
        return Guess(np.append(prices, 0), np.append(windows, 0), np.append(radius, 0), noise)


class Listings(NamedTuple):
    blocks: Blocks[Listing]
    scan: Scan  # the latest
    windows: Floats  # about how far each price may move before arcs are missing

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
    limits: SolverLimits

    @property
    def has_many_columns(self) -> bool:
        """So many that they, and not the rows, decide how long the coordinator takes."""
        return self.limits.core_arcs_per_column * len(self.balanced.columns) > self.limits.core_arcs

    def local(self, rows: WeightedRows, balanced: Balanced) -> "Level":
        """A level whose rows are on the coordinator."""
        here, size = in_this_process(self.runner), len(rows.part.index)
        costs = here.share(balanced.costs)
        return Level(
            Blocks.of([rows]), size or 1, True, balanced, costs, self.seed, here, self.limits
        )

    def scan(
        self, box: Box, windows: Floats, old: Listings | None = None
    ) -> tuple[Listings, RowSums]:
        """List the arcs near the box's prices, and add up the rows' choices in the same pass."""
        rise = fall = windows
        if old is not None:
            rise = _reused(old.scan.ceiling - box.prices, windows)
            fall = _reused(box.prices - old.scan.bottom, windows)
        listings = self.listed(box.prices, rise, fall, old)
        return self.summed(listings._replace(windows=windows), box)

    def listed(
        self, prices: Floats, windows: Floats, fall: Floats, old: Listings | None = None
    ) -> Listings:
        """The next pass that reads these does the scan."""
        name = digest(self.rows, prices, windows, fall, old.name if old else "")
        column_size = self.rows * self.balanced.columns.mean()
        far = (_RANDOM_PER_COLUMN * len(prices) + _RANDOM_PER_ROOT * self.rows**0.5) / self.rows
        scan = Scan(prices, windows, fall, far, column_size, self.limits.room, self.seed, name)
        if old is None:
            blocks = self.blocks.map(first_listing, self.costs, scan)
        else:
            rises = (scan.ceiling - old.scan.ceiling)[:-1]
            blocks = old.blocks.map(next_listing, self.blocks.deferred(), self.costs, scan, rises)
        return Listings(self.runner.saved(blocks, f"scan-{name}", Listing), scan, windows)

    def summed(self, listings: Listings, box: Box) -> tuple[Listings, RowSums]:
        """New listings, kept in memory if they turn out to fit, and their sums."""
        sums = self.sums(listings, box)
        return listings._replace(blocks=self.runner.cached(listings.blocks, sums.size)), sums

    def sums(self, listings: Listings, box: Box) -> RowSums:
        is_scan = np.array_equal(box.prices, listings.scan.prices)
        rise = None if is_scan else float((box.prices - listings.scan.ceiling)[:-1].max())
        parts = listings.blocks.map(row_sums, box, rise)
        stage, name = "Scanning" if is_scan else "Checking", digest(listings.name, *box)
        return self.runner.remember(
            f"sums-{name}", lambda: self.runner.fold(stage, parts, RowSums.merge), RowSums
        )

    def core(self, listings: Listings, box: Box, sampling: CoreSampling | None) -> Core:
        parts = listings.blocks.map(draw_core, box, sampling and self.runner.share(sampling))
        return Core.joined(
            self.runner.fold("Gathering", parts.map(lambda core: [core]), Core.merge)
        )


@dataclass(frozen=True)
class ProblemLevels:
    """The levels of one problem."""

    rows: Rows
    weights: Blocks[Floats] | None
    balanced: Balanced
    costs: Shared[Costs]
    runner: Runner
    limits: SolverLimits

    @staticmethod
    def of(problem: Problem, limits: SolverLimits, runner: Runner) -> "ProblemLevels":
        rows, balanced, weights = problem.rows, Balanced.of(problem), None
        if isinstance(problem.row_weights, np.ndarray):
            weights = split(problem.row_weights / balanced.unit, rows.spans, runner)
        return ProblemLevels(rows, weights, balanced, runner.share(balanced.costs), runner, limits)

    def sample_rates(self) -> Iterator[float]:
        """Each sample's share of the rows, from a few thousand rows at most upwards."""
        # The largest is made a little smaller if it can then come from the workers' memory.
        largest = float(np.clip(self.rows.reserve_rate, 1 / (2 * _GROWTH), 1 / _GROWTH))
        fewest = np.clip(len(self.balanced.columns) / 2, 16, 500)
        steps = math.floor(math.log(largest * len(self.rows) / fewest, _GROWTH))
        return (largest / _GROWTH**step for step in range(steps, -1, -1))

    def sample(self, rate: float) -> Level:
        """A sample is spread thinly over the blocks, and a few full ones are quicker."""
        level, width = self.level(rate), max(len(self.balanced.columns), 8 * self.rows.cells)
        if level.rows * width <= self.limits.local_pairs:
            return level.local(self.gathered(rate), self.balanced)
        size = int(min(_GROUP_ROWS / (rate * len(self.rows.spans[0])), len(level.blocks) / 2))
        if size > 1 and rate <= self.rows.reserve_rate:
            return replace(level, blocks=level.blocks.grouped(size).map(_join))
        return level

    def gathered(self, rate: float) -> WeightedRows:
        if self.weights is None:
            return WeightedRows(self.rows.gathered(rate, self.runner), None)
        return _join(self.runner.gather("Sampling", self.level(rate).blocks))

    def level(self, rate: float = 1.0) -> Level:
        rows = self.rows
        blocks = rows.subset(rate).map(_weigh, Blocks.of(rows.spans), self.weights)
        size = rate * len(rows)
        return Level(
            blocks, size, rate < 1, self.balanced, self.costs, rows.seed, self.runner, self.limits
        )


def _weigh(part: Part, span: range, weights: Floats | None) -> WeightedRows:
    return WeightedRows(part, None if weights is None else weights[part.index - span.start])


def _join(blocks: Sequence[WeightedRows]) -> WeightedRows:
    weights = [weight for _, weight in blocks if weight is not None]
    part = join_parts([part for part, _ in blocks])
    return WeightedRows(part, np.concatenate(weights) if weights else None)


def _reused(left: Floats, windows: Floats) -> Floats:
    """Keep within what is `left` of an old window if that is enough, since it needs no rescan."""
    return np.where(left >= _ENOUGH_LEFT * windows, np.minimum(left, windows), windows)
