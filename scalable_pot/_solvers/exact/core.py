"""Solves the problem over a scan's arcs, with only a bounded core of them on the coordinator.

While the open rows are too many, Newton steps on the workers improve the prices. Better prices
allow a smaller window, which settles more rows, until those that are still open fit in the core.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from scalable_pot._execute.blocks import Blocks
from scalable_pot._solvers.exact import opened
from scalable_pot._solvers.exact.arcs import Arcs, join, pick
from scalable_pot._solvers.exact.level import Level, Scan
from scalable_pot._solvers.exact.newton import Newton
from scalable_pot._solvers.exact.restricted import Box, Transport, solve_restricted
from scalable_pot._types import Floats, Ints

CORE_ARCS, CORE_ARCS_PER_COLUMN = 200_000, 30
_SAMPLE_SHARE = 0.15  # of the core
_MOST_OVERDRAFT = 10  # how much larger the core may get where rows were settled wrongly
_WINDOW_IN_TEMPERATURES = 6.0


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
    regret: float  # see `Core.regret`
    # The plan. Core rows have flows, the other open rows take their cheapest arc at `settled_at`,
    # and all remaining rows take theirs at `opened_at`.
    flows: list[Flows]
    opened: Blocks[Arcs]
    settled_at: Floats
    opened_at: Floats


class Core:
    """One solve. `prices` and `window` say which rows are still open."""

    def __init__(self, level: Level, scan: Scan, region: Region) -> None:
        self.level, self.runner, self.region = level, level.runner, region
        self.prices, self.window = region.centre, region.reach
        self.box = Box(region.centre - region.radius, region.centre + region.radius)
        self.capacity = level.balanced.capacity(scan.tally.mass)
        self.dummy_row = level.balanced.dummy_row(scan.tally.mass)
        self.budget = max(CORE_ARCS, CORE_ARCS_PER_COLUMN * len(self.prices))

        arcs = scan.listings.map(opened.open_listing, self.prices, self.window)
        self.blocks = Blocks.of(range(len(arcs)))
        self.arcs = self.runner.persist("Opening", arcs)
        self.count = self.runner.fold("Counting", self.arcs.map(lambda arcs: len(arcs.cost)))
        self.sample_rate = 1.0
        if self.count > self.budget:
            self.sample_rate = _SAMPLE_SHARE * self.budget / self.count

    def estimate(self) -> Step:
        """Roughly right prices, and no plan."""
        if self.count > self.budget:
            prices, _, slack = next(self._cool())
            return self._step(prices, slack, [])
        _, core = self._gather(self.arcs)
        solved = self._solve(core, accuracy=self.region.window / 32)
        return self._step(solved.prices, solved.slack, [])

    def finish(self, coldest: float) -> Step:
        """The best plan over the listed arcs, to within about `coldest` for each row."""
        if self.count > self.budget:
            self._close_in(coldest)
        while True:
            parts = self.arcs
            if self.window < self.region.reach:
                parts = parts.map(opened.core_part, self._sample(), self.prices, self.window)
            origins, core = self._gather(parts)
            # The solver breaks ties by position, so positions are drawn at random.
            order = np.random.default_rng(self.level.seed).permutation(len(core.weight))
            solved = self._solve(pick(core, order)._replace(settled=core.settled), coldest / 100)
            if not self._widen_for(solved, coldest):
                flows = _by_part(solved._replace(row=order[solved.row]), origins)
                return self._step(solved.prices, solved.slack, flows)

    def regret(self, before: Floats, after: Floats) -> float:
        """The window that nine in ten of the rows that changed column would have needed."""
        changes = self._sample().map(opened.changed_regrets, before, after)
        regrets = self.runner.fold("Checking", changes, np.append)
        return float(np.quantile(regrets, 0.9)) if len(regrets) else 0.0

    def _cool(self) -> Iterator[tuple[Floats, float, float]]:
        spare = float(self.dummy_row.weight[0])
        newton = Newton(self.arcs, self.capacity, spare, self.box, self.runner)
        return newton.cool(self.prices, self.region.window / 16)

    def _close_in(self, coldest: float) -> None:
        for prices, temperature, _ in self._cool():
            self.prices = prices
            self._set_window(_WINDOW_IN_TEMPERATURES * temperature)
            if self.count <= self.budget:
                return
            if temperature <= coldest:
                break
        # Exact ties stay open at any window, so most of them are settled by lot.
        arcs = self.arcs.map(opened.jittered, self.blocks, temperature, self.level.seed)
        self.arcs = self.runner.persist("Opening", arcs)
        while self.count > self.budget and self.window > 1e-6 * temperature:
            self._set_window(self.window / 2)

    def _widen_for(self, solved: Transport, coldest: float) -> bool:
        """Reopen rows if the last window settled some of them wrongly."""
        if self.window >= self.region.reach:
            return False
        if not solved.slack:
            losses = self.arcs.map(opened.window_loss, self.prices, self.window, solved.prices)
            if self.runner.fold("Checking", losses) <= coldest * self.capacity.sum():
                return False
        elif np.isclose(np.abs(self.prices - self.region.centre).max(), self.region.radius, atol=0):
            return False  # the lists are at fault, not the window
        self._set_window(min(3 * self.window, self.region.reach))
        return self.count <= _MOST_OVERDRAFT * self.budget

    def _set_window(self, window: float) -> None:
        counts = self.arcs.map(opened.count_arcs, self.prices, window)
        self.window, self.count = window, self.runner.fold("Counting", counts)

    def _sample(self) -> Blocks[Arcs]:
        return self.arcs.map(opened.sampled, self.blocks, self.sample_rate, self.level.seed)

    def _gather(self, arcs: Blocks[Arcs]) -> tuple[list[Ints], Arcs]:
        """Which rows of each block these are, and all of them together with the dummy row last."""
        parts, settled = self.runner.fold("Gathering", arcs.map(_Haul.of), _Haul.merge)
        core = join([*parts, self.dummy_row])._replace(settled=settled)
        return [part.origin for part in parts], core

    def _solve(self, core: Arcs, accuracy: float) -> Transport:
        doubt = min(self.window, self.region.window)
        with self.runner.progress.stage("Solving"):
            return solve_restricted(core, self.capacity, self.prices, self.box, doubt, accuracy)

    def _step(self, prices: Floats, slack: float, flows: list[Flows]) -> Step:
        centre = self.region.centre
        return Step(
            prices, slack, self.regret(centre, prices), flows, self.arcs, self.prices, centre
        )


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
