"""A trust region on the prices of one level."""

import numpy as np

from scalable_pot._solvers.exact.core import Region, Step
from scalable_pot._solvers.exact.level import Level
from scalable_pot._solvers.exact.start import Guess

# Neighbouring prices tend to move together, so they can go further than one row's window.
_RADIUS_IN_WINDOWS = 3.0


class Search:
    """The latest scan, and a region around the best prices that any scan has confirmed."""

    def __init__(self, level: Level, guess: Guess) -> None:
        prices, window = guess
        self.level = level
        self.scan = level.scan(prices, window)
        self.region = Region(prices, _RADIUS_IN_WINDOWS * window, window, window)
        self.best_bound = self.scan.bound
        self.scanned = self.scan.tally.scanned  # rows, over all scans
        self._least_window = 1e-9 * window
        self._setbacks, self._slack, self._growth = 0, 0.0, 3.0

    def advance(self, step: Step) -> None:
        """Scan at the step's prices, and move there if the true dual rose.

        If it fell, the scan has listed the arcs that misled the step, and the next one is wiser.
        """
        centre, radius, reach, window = self.region
        if step.slack:
            window = max(window, 2 * step.regret)
        else:
            window = max(window / 4, min(window, step.regret / 2), self._least_window)
        far = window + float(np.ptp(step.prices - centre))
        self.scan = self.level.scan(step.prices, window, self.scan, reach + far)
        self.scanned += self.scan.tally.scanned
        if self.scan.bound >= self.best_bound:
            self.best_bound, self._setbacks = self.scan.bound, 0
            # Slack that a longer step did not lessen may have a very long way to go.
            self._growth = self._growth**2 if step.slack > 0.9 * self._slack > 0 else 3.0
            self._growth, self._slack = min(self._growth, 1e4), step.slack
            shorter = max(radius / 4, _RADIUS_IN_WINDOWS * window)
            radius = self._growth * radius if step.slack else shorter
            self.region = Region(step.prices, radius, max(2 * window, radius / 2), window)
            return
        if not step.slack:
            radius *= 0.7
        elif self._setbacks:  # more arcs did not help, so it is the walls that are in the way
            radius *= 2
        self._setbacks += 1
        self.region = Region(centre, radius, max(reach, far), window)
