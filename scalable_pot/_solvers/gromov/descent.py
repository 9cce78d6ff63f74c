"""Frank-Wolfe descent on the Gromov loss, and the starts that compete on a sample.

Each step solves the linear transport problem whose costs are the gradient, which gives a vertex of
the feasible plans, and moves towards that vertex as far as the loss falls.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from typing import Any, Generic, NamedTuple, Protocol, Self, TypeVar

import numpy as np
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist

from scalable_pot._errors import InputError
from scalable_pot._numerics.centre import centre_of
from scalable_pot._solvers.gromov.loss import PlanGradient, PlanMoments, squared_distances
from scalable_pot._solvers.simplex import Vertex, solve_partial
from scalable_pot._types import Floats

_ANCHORS = 32  # random rows, of whose neighbourhoods a start takes the one most like the positives
_QUANTILES = np.linspace(0.02, 0.98, 25)


class PlanState(Protocol):
    """All that the loss and its gradient need to know of a plan."""

    def loss(self) -> float: ...

    def towards(self, other: Self, step: float) -> Self:
        """The state of (1 - step) times this plan plus step times the other."""


PlanT = TypeVar("PlanT")
StateT = TypeVar("StateT", bound=PlanState)


class Iterate(NamedTuple, Generic[PlanT, StateT]):
    plan: PlanT
    state: StateT
    prices: Floats  # of the linear problem that the plan solves


class Polytope(Protocol[PlanT, StateT]):
    """The feasible plans, which may be held in one process or in blocks on the workers."""

    def vertex(self, at: StateT) -> Iterate[PlanT, StateT]:
        """The plan that costs least under the gradient there."""

    def blend(self, plan: PlanT, other: PlanT, step: float) -> PlanT: ...


@dataclass(frozen=True)
class Descent(Generic[PlanT, StateT]):
    plan: PlanT
    state: StateT
    prices: Floats  # under the gradient at `plan`
    losses: list[float]  # falling, from the first plan's to the last one's
    converged: bool


def descend(
    polytope: Polytope[PlanT, StateT], start: Iterate[PlanT, StateT], tol: float, max_iter: int
) -> Descent[PlanT, StateT]:
    plan, state = start.plan, start.state
    losses = [state.loss()]
    while True:
        vertex = polytope.vertex(state)
        step = best_step(state, vertex.state)
        reached = state.towards(vertex.state, step)
        loss = reached.loss()
        converged = losses[-1] - loss <= tol * losses[-1]
        if converged or len(losses) > max_iter:
            return Descent(plan, state, vertex.prices, losses, converged)
        plan = vertex.plan if step == 1 else polytope.blend(plan, vertex.plan, step)
        state = reached
        losses.append(loss)


def best_step(here: StateT, there: StateT) -> float:
    """The step in [0, 1] with the lowest loss. Along a segment the loss is a parabola."""
    start, middle, end = here.loss(), here.towards(there, 0.5).loss(), there.loss()
    curvature = 2 * (start + end - 2 * middle)
    if curvature <= 0:
        return float(end < start)
    return float(np.clip(0.5 + (start - end) / (2 * curvature), 0, 1))


@dataclass(frozen=True)
class Subproblem:
    """A part of the problem that is small enough for one task."""

    rows: Floats
    positives: Floats
    row_total: float
    column_total: float
    mass: float

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows), len(self.positives)

    def transport(self, costs: Floats, start: Vertex | None = None) -> Vertex:
        n, m = self.shape
        p, q = np.full(n, self.row_total / n), np.full(m, self.column_total / m)
        vertex = solve_partial(costs, p, q, self.mass, start)
        if vertex.flow.sum() < 0.99 * self.mass:  # the simplex drops flows below its round-off
            raise InputError(f"a prior of {self.mass:g} is lost in the gromov method's round-off")
        return vertex

    def gradient(self, at: PlanMoments) -> Floats:
        return at.gradient().dense(self.rows, self.positives)


def first_plan(sample: Subproblem, start: int, seed: int) -> Vertex:
    """Where descent number `start` begins, however many others follow it.

    0 is the product plan, which spreads the mass over all pairs, and 1 the Wasserstein plan if the
    two sides have equally many columns. The others spread it over the rows around one row. Spread
    plans are dense, so the vertex that their gradient picks stands in for them.
    """
    rows, positives = sample.rows, sample.positives
    if start == 0:
        return sample.transport(
            sample.gradient(PlanMoments.of_product(rows, positives, sample.mass))
        )
    if start == 1 and rows.shape[1] == positives.shape[1]:
        return sample.transport(cdist(rows, positives))
    # Every second start looks for a neighbourhood shaped like the positives, which finds a small
    # cluster. The others take any, which keeps the starts varied.
    is_likely = start % 2 == 0
    anchors = np.random.default_rng([seed, start]).choice(rows, _ANCHORS if is_likely else 1)
    size = math.ceil(len(rows) * sample.mass / sample.row_total)
    target = _radii(positives)
    near = min(
        (rows[np.argsort(distances, kind="stable")[:size]] for distances in cdist(anchors, rows)),
        key=lambda points: float(np.square(_radii(points) - target).sum()),
    )
    moments = PlanMoments.of_product(near, positives, sample.mass)
    return sample.transport(sample.gradient(moments.aligned() if is_likely else moments))


def _radii(points: Floats) -> Floats:
    """Quantiles of the squared distance from the centre: a shape's outline in any space."""
    squares = np.square(points - centre_of(points)).sum(axis=1)
    return np.asarray(np.quantile(squares, _QUANTILES))


def descend_on_sample(
    sample: Subproblem, start: Vertex, tol: float, max_iter: int
) -> Descent[csr_array, Any]:
    rows, positives = sample.rows, sample.positives
    polytope: _SamplePlans[Any]
    if rows.shape[1] + positives.shape[1] > len(positives):  # moments would outgrow distances
        summarise = partial(PlanGradient.of, rows, squared_distances(positives))
        polytope = _SamplePlans(sample, summarise, attrgetter("gradient"), start)
    else:
        polytope = _SamplePlans(
            sample, partial(PlanMoments.of, rows, positives), sample.gradient, start
        )
    return descend(polytope, polytope.iterate(), tol, max_iter)


@dataclass
class _SamplePlans(Generic[StateT]):
    """The plans of a sample. Each vertex is a simplex solve that starts from the last one."""

    sample: Subproblem
    summarise: Callable[[csr_array], StateT]
    gradient: Callable[[StateT], Floats]
    last: Vertex

    def iterate(self) -> Iterate[csr_array, StateT]:
        row, column, flow, prices = self.last
        plan = csr_array((flow, (row, column)), shape=self.sample.shape)
        return Iterate(plan, self.summarise(plan), prices)

    def vertex(self, at: StateT) -> Iterate[csr_array, StateT]:
        self.last = self.sample.transport(self.gradient(at), self.last)
        return self.iterate()

    def blend(self, plan: csr_array, other: csr_array, step: float) -> csr_array:
        return (1 - step) * plan + step * other
