"""A level is a random share of the rows. Scanning one gives each block a listing."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from scalable_pot._coordinator.blocks import Blocks, Shared
from scalable_pot._coordinator.checkpoint import digest
from scalable_pot._coordinator.runner import Runner
from scalable_pot._methods.exact.balanced import Balanced
from scalable_pot._methods.exact.listing import Cohort, Listing, Request, Tally, relist, tally
from scalable_pot._methods.problem import Problem
from scalable_pot._methods.rows import Part
from scalable_pot._numerics.costs import Costs
from scalable_pot._types import Floats

_GROWTH = 6
_MOST_GROUPS = 16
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
        listings = self.cohorts.map(relist, last and last.listings, self.costs, request)
        listings = self.runner.keep("Scanning", f"scan-{name}", listings, Listing)
        total = self.runner.fold("Bounding", listings.map(tally, prices), Tally.merge)
        return Scan(listings, name, prices, total, balanced.bound(prices, total.mass, total.gain))


def rates(n: int, m: int) -> list[float]:
    """The share of the rows at each level, from about a thousand rows at most up to all."""
    found = [1.0]
    while found[0] * n / _GROWTH >= np.clip(m / 2, 16, 500):
        found.insert(0, found[0] / _GROWTH)
    return found


def make_level(
    problem: Problem,
    balanced: Balanced,
    costs: Shared[Costs],
    weights: Blocks[Floats] | None,
    runner: Runner,
    rate: float,
) -> Level:
    rows = problem.rows
    cohorts = rows.subset(rate).map(_weigh, Blocks.of(rows.spans), weights)
    if rate < 1 and rate <= rows.reserve_rate and len(cohorts) > 1:
        # A small sample is spread thinly over the blocks, and a few full tasks are quicker.
        groups = min(int(rate * len(rows)) // 4096 + 1, len(cohorts), _MOST_GROUPS)
        members = np.array_split(np.arange(len(cohorts)), groups)
        cohorts = runner.persist("Sampling", cohorts).grouped(members).map(_join)
    return Level(cohorts, rate * len(rows), balanced, costs, rows.seed, runner)


def _weigh(part: Part, span: range, weights: Floats | None) -> Cohort:
    mine = np.ones(len(part.index)) if weights is None else weights[part.index - span.start]
    return Cohort(part.index, part.values, mine)


def _join(cohorts: Sequence[Cohort]) -> Cohort:
    return Cohort(*map(np.concatenate, zip(*cohorts, strict=True)))
