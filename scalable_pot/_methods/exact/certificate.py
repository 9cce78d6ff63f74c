"""How far a plan can be from the optimum."""

from typing import NamedTuple

_ROUND_OFF = 1e-14
_ZERO = 1e-10  # of a typical plan's cost


class Certificate(NamedTuple):
    cost: float
    bound: float
    magnitude: float  # of the terms that were summed, which decides the round-off
    typical: float  # the cost of moving all the mass at a typical (median) cost

    @property
    def excess(self) -> float:
        excess = self.cost - self.bound
        both_zero = max(abs(self.cost), abs(self.bound)) <= _ZERO * self.typical
        return 0.0 if both_zero or abs(excess) <= _ROUND_OFF * self.magnitude else excess

    @property
    def gap(self) -> float:
        return self.excess and self.excess / max(abs(self.cost), abs(self.bound))

    def meets(self, tol: float) -> bool:
        # One far positive can inflate the cost until any plan has a small relative gap.
        return self.gap <= tol and self.excess <= tol * self.typical
