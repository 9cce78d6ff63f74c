"""A block's part of the answer: its plan, with equal rows and positives unmerged, and scores."""

from typing import NamedTuple

import numpy as np

from scalable_pot._numerics.coupling import couple
from scalable_pot._numerics.hashing import lottery
from scalable_pot._solvers.exact.core import View
from scalable_pot._solvers.exact.listing import Listing
from scalable_pot._solvers.margins import ordered_scores
from scalable_pot._solvers.problem import Answer, Entries
from scalable_pot._types import Floats, Ints

_COPY_STREAM = 7


class Plan(NamedTuple):
    """Some rows have entries of their own, and all others take their cheapest arc in a view."""

    entries: Entries  # sorted by row, the dummy's too
    view: View
    is_earlier: bool  # than the latest scan, whose arcs it therefore does not use

    def of_block(self, listing: Listing) -> Entries:
        """From distinct rows to distinct positives."""
        arcs = listing.perturbed(self.view.noise, self.view.seed)
        if self.is_earlier:
            is_old = np.arange(len(arcs.cost)) < np.repeat(
                arcs.start[:-1] + listing.earlier, listing.size
            )
            arcs = arcs._replace(cost=np.where(is_old, arcs.cost, np.inf))
        chosen, _ = arcs.cheapest(self.view.prices, 0.0)
        row, column, flow = self.entries
        mine = slice(*np.searchsorted(row, listing.first_row + np.array([0, len(chosen)])))
        row, column, flow = row[mine] - listing.first_row, column[mine], flow[mine]
        chosen[row] = -1
        chosen[: len(listing.weight)][listing.weight == 0] = -1
        whole = np.flatnonzero(chosen >= 0)
        moves = column < len(self.view.prices) - 1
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
        tickets = lottery(np.arange(span.start, span.stop), terms.plan.view.seed, _COPY_STREAM)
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
