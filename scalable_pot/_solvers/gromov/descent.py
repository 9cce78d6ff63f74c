"""Frank-Wolfe with an exact line search, wherever the plans are held."""

from dataclasses import dataclass
from typing import Generic, NamedTuple, Protocol, Self, TypeVar

import numpy as np

from scalable_pot._solvers.gromov.options import Gromov
from scalable_pot._types import Floats


class Summary(Protocol):
    """All that the loss and its gradient need to know of a plan."""

    def loss(self) -> float: ...

    def towards(self, other: Self, step: float) -> Self:
        """Of (1 - step) times this plan plus step times the other."""


Plan = TypeVar("Plan")
State = TypeVar("State", bound=Summary)


class Iterate(NamedTuple, Generic[Plan, State]):
    plan: Plan
    state: State
    prices: Floats  # of the linear problem that the plan solves


class Polytope(Protocol[Plan, State]):
    """The feasible plans."""

    def vertex(self, at: State) -> Iterate[Plan, State]:
        """The plan that costs least under the gradient there."""

    def blend(self, plan: Plan, other: Plan, step: float) -> Plan: ...


@dataclass(frozen=True)
class Descent(Generic[Plan, State]):
    plan: Plan
    state: State
    prices: Floats  # under the gradient at `plan`
    losses: list[float]  # falling, from the first plan's to the last one's
    converged: bool


def descend(
    polytope: Polytope[Plan, State], start: Iterate[Plan, State], options: Gromov
) -> Descent[Plan, State]:
    plan, state = start.plan, start.state
    losses = [state.loss()]
    while True:
        vertex = polytope.vertex(state)
        step = best_step(state, vertex.state)
        reached = state.towards(vertex.state, step)
        loss = reached.loss()
        converged = losses[-1] - loss <= options.tol * losses[-1]
        if converged or len(losses) > options.max_iter:
            return Descent(plan, state, vertex.prices, losses, converged)
        plan = vertex.plan if step == 1 else polytope.blend(plan, vertex.plan, step)
        state = reached
        losses.append(loss)


def best_step(here: State, there: State) -> float:
    """The step in [0, 1] with the lowest loss. Along a segment the loss is a parabola."""
    start, middle, end = here.loss(), here.towards(there, 0.5).loss(), there.loss()
    curvature = 2 * (start + end - 2 * middle)
    if curvature <= 0:
        return float(end < start)
    return float(np.clip(0.5 + (start - end) / (2 * curvature), 0, 1))
