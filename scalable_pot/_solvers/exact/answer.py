"""Undoes the merging of equal rows and equal positives, and scores each row."""

from typing import NamedTuple

import numpy as np

from scalable_pot._numerics.coupling import couple
from scalable_pot._numerics.hashing import lottery
from scalable_pot._solvers.exact.listing import Listing
from scalable_pot._solvers.exact.plan import Plan
from scalable_pot._solvers.margins import ordered_scores
from scalable_pot._solvers.problem import Answer
from scalable_pot._types import Floats, Ints

_COPY_STREAM = 7


class Terms(NamedTuple):
    prices: Floats
    group: Ints  # of each given positive
    column_weights: Floats
    unit: float
    step: float  # of the scores
    seed: int


def block_answer(
    plan: Plan, listing: Listing, span: range, weight: Floats | None, terms: Terms
) -> Answer:
    row, column, flow, _ = plan
    margins = listing.margins(terms.prices)
    weight = np.ones(len(span)) if weight is None else weight
    if len(listing.group):
        tickets = lottery(np.arange(span.start, span.stop), terms.seed, _COPY_STREAM)
        entry, row, flow = _deal(row, flow, listing.group, weight, tickets)
        column, margins = column[entry], margins[listing.group]
    if len(terms.group) >= len(terms.prices):
        group, q = terms.group, terms.column_weights
        share = np.divide(q, np.bincount(group, q)[group], out=np.zeros(len(q)), where=q > 0)
        quota = share * np.bincount(column, flow, len(terms.prices)).astype(np.float64)[group]
        entry, column, flow = _deal(column, flow, group, quota, np.arange(len(q)))
        row = row[entry]
    moved = np.bincount(row, flow, len(span))
    share = np.divide(moved, weight, out=np.zeros(len(span)), where=weight > 0)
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
