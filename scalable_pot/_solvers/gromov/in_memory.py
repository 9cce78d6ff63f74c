"""The descent on a sample, within one task. Each vertex is a simplex solve from the last one."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from typing import Any, Generic

from scipy.sparse import csr_array

from scalable_pot._solvers.gromov.descent import Descent, Iterate, State, descend
from scalable_pot._solvers.gromov.distances import PlanGradient, squared_distances
from scalable_pot._solvers.gromov.moments import PlanMoments
from scalable_pot._solvers.gromov.options import Gromov
from scalable_pot._solvers.gromov.sample import Sample
from scalable_pot._solvers.simplex import Vertex
from scalable_pot._types import Floats


def descend_on_sample(sample: Sample, start: Vertex, options: Gromov) -> Descent[csr_array, Any]:
    rows, positives = sample.rows, sample.positives
    polytope: _InMemory[Any]
    if rows.shape[1] + positives.shape[1] > len(positives):  # moments would outgrow distances
        summarise = partial(PlanGradient.of, rows, squared_distances(positives))
        polytope = _InMemory(sample, summarise, attrgetter("gradient"), start)
    else:
        polytope = _InMemory(
            sample, partial(PlanMoments.of, rows, positives), sample.gradient, start
        )
    return descend(polytope, polytope.iterate(), options)


@dataclass
class _InMemory(Generic[State]):
    sample: Sample
    summarise: Callable[[csr_array], State]
    gradient: Callable[[State], Floats]
    last: Vertex

    def iterate(self) -> Iterate[csr_array, State]:
        row, column, flow, prices = self.last
        plan = csr_array((flow, (row, column)), shape=self.sample.shape)
        return Iterate(plan, self.summarise(plan), prices)

    def vertex(self, at: State) -> Iterate[csr_array, State]:
        self.last = self.sample.transport(self.gradient(at), self.last)
        return self.iterate()

    def blend(self, plan: csr_array, other: csr_array, step: float) -> csr_array:
        return (1 - step) * plan + step * other
