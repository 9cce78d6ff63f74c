"""What a solve ends with: the certificate, and each block's part of the plan and the scores."""

import math
from typing import NamedTuple

import numpy as np

from scalable_pot._errors import RunError
from scalable_pot._execute.blocks import Blocks
from scalable_pot._numerics.coupling import couple
from scalable_pot._numerics.hashing import lottery
from scalable_pot._solvers.exact.core import Box
from scalable_pot._solvers.exact.listing import Listing
from scalable_pot._solvers.margins import ordered_scores
from scalable_pot._solvers.problem import Answer, Entries
from scalable_pot._types import Floats, Ints

_ROUND_OFF = 1e-14
_SCORE_STEP = 1e-9  # of a typical cost
_ZERO = 1e-10  # of a typical plan's cost
_COPY_STREAM = 7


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


class Plan(NamedTuple):
    """Some rows have entries of their own, and all others take their cheapest arc in a box."""

    entries: Entries  # sorted by row, the dummy's too
    box: Box
    is_earlier: bool  # than the latest scan, whose arcs it therefore does not use

    def of_block(self, listing: Listing) -> Entries:
        """From distinct rows to distinct positives."""
        arcs = listing.perturbed(self.box.noise, self.box.seed)
        if self.is_earlier:
            is_old = np.arange(len(arcs.cost)) < np.repeat(
                arcs.start[:-1] + listing.earlier, listing.size
            )
            arcs = arcs._replace(cost=np.where(is_old, arcs.cost, np.inf))
        chosen, _ = arcs.cheapest(self.box.prices, 0.0)
        row, column, flow = self.entries
        mine = slice(*np.searchsorted(row, listing.first_row + np.array([0, len(chosen)])))
        row, column, flow = row[mine] - listing.first_row, column[mine], flow[mine]
        chosen[row] = -1
        chosen[: len(listing.weight)][listing.weight == 0] = -1
        whole = np.flatnonzero(chosen >= 0)
        moves = column < len(self.box.prices) - 1
        return Entries(
            np.concatenate([whole, row[moves]]),
            np.concatenate([arcs.column[chosen[whole]], column[moves]]),
            np.concatenate([listing.weights(whole), flow[moves]]),
        )


class Terms(NamedTuple):
    plan: Plan
    prices: Floats
    group: Ints  # of each given positive
    column_weights: Floats
    unit: float
    step: float  # of the scores


def block_answer(listing: Listing, span: range, weight: Floats | None, terms: Terms) -> Answer:
    row, column, flow = terms.plan.of_block(listing)
    margins = -listing.arcs().cheapest(terms.prices)[1]
    if len(listing.group):
        tickets = lottery(np.arange(span.start, span.stop), terms.plan.box.seed, _COPY_STREAM)
        room = np.ones(len(span)) if weight is None else weight
        entry, row, flow = _deal(row, flow, listing.group, room, tickets)
        column, margins = column[entry], margins[listing.group]
    if len(terms.group) >= len(terms.prices):
        group, q = terms.group, terms.column_weights
        share = np.divide(q, np.bincount(group, q)[group], out=np.zeros(len(q)), where=q > 0)
        quota = share * np.bincount(column, flow, len(terms.prices)).astype(np.float64)[group]
        entry, column, flow = _deal(column, flow, group, quota, np.arange(len(q)))
        row = row[entry]
    share = np.bincount(row, flow, len(span)).astype(np.float64, copy=False)
    if weight is not None:
        np.divide(share, weight, out=share, where=weight > 0)
    scores = ordered_scores(margins, share, terms.step)
    return Answer(scores, row.astype(np.int32), column.astype(np.int32), flow * terms.unit)


def _deal(
    merged: Ints, flow: Floats, group: Ints, room: Floats, rank: Floats | Ints
) -> tuple[Ints, Ints, Floats]:
    """Share each entry's flow among the members of its group, filling them in order of rank."""
    entries = np.argsort(merged, kind="stable")
    members = np.flatnonzero(np.isin(group, merged))
    members = members[np.lexsort([rank[members], group[members]])]
    entry, member, flow = couple(flow[entries], room[members], merged[entries], group[members])
    return entries[entry], members[member], flow
