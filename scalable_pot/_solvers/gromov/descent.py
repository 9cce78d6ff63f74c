"""Frank-Wolfe with an exact line search, wherever the plans are held."""

from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

from scalable_pot._solvers.gromov.moments import PlanMoments, best_step
from scalable_pot._solvers.gromov.options import Gromov
from scalable_pot._types import Floats

Plan = TypeVar("Plan")


class Polytope(Protocol[Plan]):
    """The feasible plans."""

    def vertex(self, at: PlanMoments) -> tuple[Plan, Floats]:
        """The plan that costs least under the gradient there, and its prices."""

    def moments(self, plan: Plan) -> PlanMoments: ...

    def blend(self, plan: Plan, other: Plan, step: float) -> Plan: ...


@dataclass(frozen=True)
class Descent(Generic[Plan]):
    plan: Plan
    moments: PlanMoments
    prices: Floats  # under the gradient at `plan`
    losses: list[float]  # falling, from the first plan's to the last one's
    converged: bool


def descend(polytope: Polytope[Plan], plan: Plan, options: Gromov) -> Descent[Plan]:
    moments = polytope.moments(plan)
    losses = [moments.loss()]
    while True:
        vertex, prices = polytope.vertex(moments)
        target = polytope.moments(vertex)
        step = best_step(moments, target)
        reached = moments.towards(target, step)
        loss = reached.loss()
        converged = losses[-1] - loss <= options.tol * losses[-1]
        if converged or len(losses) > options.max_iter:
            return Descent(plan, moments, prices, losses, converged)
        plan = vertex if step == 1 else polytope.blend(plan, vertex, step)
        moments = reached
        losses.append(loss)
