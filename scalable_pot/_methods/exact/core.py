"""Solves the problem over a scan's arcs, with only a bounded core of them on the coordinator.

While the open rows are too many, a sample stands in for them. Column loads are still counted over
all rows, so the sample has only to say how loads *change* with prices, much as a Hessian does in a
Newton step. Better prices allow a smaller window, which settles more rows, until all open rows fit.
"""

from typing import NamedTuple

import numpy as np

from scalable_pot._coordinator.blocks import Blocks
from scalable_pot._methods.exact import opened
from scalable_pot._methods.exact.level import Level, Scan
from scalable_pot._numerics.arcs import Arcs, cheapest, join, pick
from scalable_pot._numerics.restricted import Box, Transport, solve_restricted
from scalable_pot._types import Floats, Ints

CORE_ARCS, CORE_ARCS_PER_COLUMN = 2**21, 150
_SAMPLED_SHARE = 0.35  # of the budget; a sample is only a model, and a small one is quicker
_WIDE_SHARE = 0.03


class Region(NamedTuple):
    """Where the lists are trusted."""

    centre: Floats
    radius: float  # how far each price may move
    reach: float  # arcs with a larger regret at the centre are ignored
    window: float  # the regret up to which lists are complete


class Flows(NamedTuple):
    row: Ints  # distinct rows of one block
    column: Ints
    flow: Floats


class Step(NamedTuple):
    prices: Floats
    slack: float
    regret: float  # the window that nine in ten of the rows that changed column needed
    # The plan. Core rows have flows, the other open rows take their cheapest arc at `settled_at`,
    # and all remaining rows take theirs at `opened_at`.
    flows: list[Flows]
    opened: Blocks[Arcs]
    settled_at: Floats
    opened_at: Floats


class Core:
    """One solve. `prices` and `window` say which rows are still open."""

    def __init__(self, level: Level, scan: Scan, region: Region, jitter: float = 0.0) -> None:
        self.level, self.runner, self.region = level, level.runner, region
        self.prices, self.window = region.centre, region.reach
        self.box = Box(region.centre - region.radius, region.centre + region.radius)
        self.capacity = level.balanced.capacity(scan.tally.mass)
        self.dummy_row = level.balanced.dummy_row(scan.tally.mass)
        self.budget = max(CORE_ARCS, CORE_ARCS_PER_COLUMN * len(self.prices))
        self.jitter, self.wide_rate = jitter, 0.0
        self.overview: Arcs | None = None  # the first core, which spans the whole window

        arcs = scan.listings.map(opened.open_listing, self.prices, self.window)
        self.blocks = Blocks.of(range(len(arcs)))
        self.arcs = self.runner.persist("Opening", arcs)
        self.count = self.runner.fold("Counting", self.arcs.map(lambda arcs: len(arcs.cost)))
        if self.count > self.budget:
            self.wide_rate = _WIDE_SHARE * self.budget / self.count
            if jitter:
                arcs = self.arcs.map(opened.jittered, self.blocks, jitter, level.seed)
                self.arcs = self.runner.persist("Opening", arcs)

    def estimate(self) -> Step:
        """Roughly right prices, and no plan."""
        if self.count > self.budget:
            self._close_in()
            return self._step(self.prices, 0.0, [])
        _, core = self._gather(rate=1.0)
        solved = self._solve(core, self.box, roughly=True)
        return self._step(solved.prices, solved.slack, [])

    def finish(self) -> Step:
        """The optimal plan over the listed arcs."""
        while self.count > self.budget and self.window > 1e-6 * self.jitter:
            self._close_in()
            self._recount()
        while True:
            parts, core = self._gather(rate=1.0)
            # The solver breaks ties by position, so positions are drawn at random.
            order = np.random.default_rng(self.level.seed).permutation(len(core.weight))
            solved = self._solve(pick(core, order)._replace(settled=core.settled), self.box)
            if not self._widen_for(solved):
                flows = _by_part(solved._replace(row=order[solved.row]), parts)
                return self._step(solved.prices, solved.slack, flows)

    def _close_in(self) -> None:
        """Move the prices by sampled solves until a smaller window will do."""
        trust = min(self.window, self.region.window)
        for attempt in range(3):
            _, core = self._gather(_SAMPLED_SHARE * self.budget / self.count, attempt)
            # Sampling noise can leave a column impossible to fill, so the box is a tight one.
            near = Box(
                *(np.clip(self.prices + move, *self.box) for move in (-trust / 2, trust / 2))
            )
            prices = self._solve(core, near, roughly=True).prices
            needed, self.prices = 3 * _regret(core, self.prices, prices), prices
            if needed < 0.75 * trust:
                break
        self.window = float(np.clip(needed, trust / 12, trust / 2))

    def _widen_for(self, solved: Transport) -> bool:
        """Reopen rows if the last window settled some of them wrongly."""
        if self.window >= self.region.reach:
            return False
        if not solved.slack:
            regrets = self.arcs.map(opened.settled_regret, self.prices, self.window, solved.prices)
            if self.runner.fold("Checking", regrets) <= 2 * self.jitter * self.capacity.sum():
                return False
        self.window = min(2.5 * self.window, self.region.reach)
        self._recount()
        return self.count <= 2 * self.budget

    def _recount(self) -> None:
        counts = self.arcs.map(opened.count_arcs, self.prices, self.window)
        self.count = self.runner.fold("Counting", counts)

    def _gather(self, rate: float, attempt: int = 0) -> tuple[list[Ints], Arcs]:
        """The core, with the dummy row last, and which rows of each block it holds."""
        seed = self.level.seed + self.count + attempt
        draw = opened.Draw(self.prices, self.window, rate, self.wide_rate, seed)
        drawn = self.arcs.map(opened.core_part, self.blocks, draw).map(_Haul.of)
        parts, settled = self.runner.fold("Gathering", drawn, _Haul.merge)
        core = join([*parts, self.dummy_row])._replace(settled=settled)
        self.overview = self.overview or core
        return [part.origin for part in parts], core

    def _solve(self, core: Arcs, box: Box, roughly: bool = False) -> Transport:
        doubt = min(self.window, self.region.window)
        accuracy = doubt / 32 if roughly else 0.0
        with self.runner.progress.stage("Solving"):
            return solve_restricted(core, self.capacity, self.prices, box, doubt, accuracy)

    def _step(self, prices: Floats, slack: float, flows: list[Flows]) -> Step:
        assert self.overview is not None
        centre = self.region.centre
        regret = _regret(self.overview, centre, prices)
        return Step(prices, slack, regret, flows, self.arcs, self.prices, centre)


class _Haul(NamedTuple):
    """Parts of a core on their way to the coordinator, with one sum of their settled mass."""

    parts: list[Arcs]
    settled: Floats

    @staticmethod
    def of(part: Arcs) -> "_Haul":
        return _Haul([part._replace(settled=np.zeros(1))], part.settled)

    def merge(self, other: "_Haul") -> "_Haul":
        return _Haul(self.parts + other.parts, self.settled + other.settled)


def _by_part(solved: Transport, origins: list[Ints]) -> list[Flows]:
    order = np.argsort(solved.row, kind="stable")
    ends = np.searchsorted(solved.row[order], np.cumsum(list(map(len, origins))))
    origin = np.concatenate(origins)
    return [
        Flows(origin[solved.row[mine]], solved.column[mine], solved.flow[mine])
        for mine in np.split(order, ends)[:-1]  # the rest is the dummy row's
    ]


def _regret(arcs: Arcs, before: Floats, after: Floats) -> float:
    _, best = cheapest(arcs.start, arcs.column, arcs.cost, before)
    chosen, _ = cheapest(arcs.start, arcs.column, arcs.cost, after)
    regret = arcs.cost[chosen] - before[arcs.column[chosen]] - best
    return float(np.quantile(regret[regret > 0], 0.9)) if regret.any() else 0.0
