"""How far a plan can be from the optimum."""

import math
from typing import NamedTuple

from scalable_pot._errors import RunError
from scalable_pot._execute.blocks import Blocks
from scalable_pot._solvers.problem import Answer
from scalable_pot._types import Floats

_ROUND_OFF = 1e-14
_SCORE_STEP = 1e-9  # of a typical cost
_ZERO = 1e-10  # of a typical plan's cost


class Certificate(NamedTuple):
    """Every field is a cost of moving all the mass."""

    cost: float
    bound: float
    absolute_cost: float
    absolute_prices: float
    sampled: float  # at the typical cost of a sample

    @property
    def typical(self) -> float:
        """Far positives inflate the plan's own cost, and forbidden pairs inflate the sample's."""
        return min(self.sampled, self.absolute_cost or math.inf)

    @property
    def round_off(self) -> float:
        return _ROUND_OFF * (self.absolute_cost + self.absolute_prices)

    @property
    def excess(self) -> float:
        both_zero = max(abs(self.cost), abs(self.bound)) <= _ZERO * self.typical
        excess = self.cost - self.bound
        if -excess > max(1e3 * self.round_off, 1e-6 * self.typical):
            raise RunError(
                f"the lower bound {self.bound} is above the plan's cost {self.cost}, so neither "
                "can be trusted; did the input change during the run?"
            )
        return 0.0 if both_zero or excess <= self.round_off else excess

    @property
    def gap(self) -> float:
        return self.excess and self.excess / max(abs(self.cost), abs(self.bound))

    def meets(self, tol: float) -> bool:
        # One far positive can inflate the cost until any plan has a small relative gap.
        return self.gap <= tol and self.excess <= tol * self.typical


class Optimum(NamedTuple):
    """A plan with its proof."""

    answers: Blocks[Answer]
    longest_plan: int  # entries, in any block
    prices: Floats
    certificate: Certificate
    history: list[dict[str, float]]


def score_step(typical: float) -> float:
    """What scores are rounded to: a power of two, so that rounding twice changes nothing."""
    return math.ldexp(1.0, math.frexp(_SCORE_STEP * typical)[1])
