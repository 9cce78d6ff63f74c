"""Follows the smoothed optimum as the temperature falls. A step is one fold over the blocks."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from scalable_pot._execute.blocks import Blocks
from scalable_pot._execute.runner import Runner
from scalable_pot._solvers.exact.arcs import Arcs
from scalable_pot._solvers.exact.restricted import Box
from scalable_pot._solvers.exact.smooth import Model, Sums, smooth_sums
from scalable_pot._types import Bools, Floats

_COOLING = 4.0
_LEAST_SLACK = 0.01  # rows; smoothing alone leaves less than this in a column that should be empty
_MOST_STEPS = 25  # per temperature


@dataclass(frozen=True)
class Newton:
    arcs: Blocks[Arcs]
    capacity: Floats
    spare: float
    box: Box
    runner: Runner

    def cool(self, prices: Floats, temperature: float) -> Iterator[tuple[Floats, float, float]]:
        """Prices, temperature and slack, at ever lower temperatures."""
        before = None
        while True:
            prices, slack = self._converge(prices, temperature)
            yield prices, temperature, slack
            # Near the optimum, prices are linear in the temperature.
            trend = 0.0 if before is None else (prices - before) / _COOLING
            before, prices = prices, np.clip(prices + trend, *self.box)
            temperature /= _COOLING

    def _converge(self, base: Floats, temperature: float) -> tuple[Floats, float]:
        def model_at(prices: Floats) -> Model:
            sums = self.arcs.map(smooth_sums, base, prices, temperature)
            total = self.runner.fold("Newton steps", sums, Sums.merge)
            return Model(total, self.capacity, self.spare, base, prices, temperature)

        model, limit = model_at(base), 8 * temperature
        for _ in range(_MOST_STEPS):
            pinned = self._pinned(model)
            step = model.step(limit, pinned)
            prices = np.clip(model.prices + step, *self.box)
            if np.abs(step).max() < min(temperature, limit / 2):
                break
            tried = model_at(prices)
            ratio = (tried.value - model.value) / (model.gradient @ step[:-1])
            limit *= 2.0 if ratio > 0.45 else 1.0 if ratio > 0.15 else 0.3
            model = tried if ratio > 0 else model
            prices = model.prices
        slack = float(np.abs(model.gradient[pinned]).sum())
        return prices, slack if slack > _LEAST_SLACK else 0.0

    def _pinned(self, model: Model) -> Bools:
        """The prices that press against a wall of the box."""
        at_low, at_high = (model.prices <= self.box.low)[:-1], (model.prices >= self.box.high)[:-1]
        return np.where(model.gradient < 0, at_low, at_high)
