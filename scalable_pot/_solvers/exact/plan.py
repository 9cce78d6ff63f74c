"""From a step's flows to a plan: per block, feasible, and in terms of the given rows."""

from typing import NamedTuple

import numpy as np

from scalable_pot._costs.costs import Costs
from scalable_pot._execute.blocks import Blocks
from scalable_pot._numerics.coupling import couple
from scalable_pot._solvers.exact.arcs import Arcs, cheapest
from scalable_pot._solvers.exact.core import Flows, Step
from scalable_pot._solvers.exact.level import Level, Scan
from scalable_pot._solvers.exact.listing import Cohort, Listing, representatives
from scalable_pot._solvers.exact.shortlists import listed_costs
from scalable_pot._types import Floats, Ints


class Plan(NamedTuple):
    """The entries that move mass from one block's distinct rows to the distinct positives."""

    row: Ints
    column: Ints
    flow: Floats
    cost: Floats


def bill(plan: Plan) -> Floats:
    """The cost, and the same sum over absolute costs, which says how large its round-off is."""
    return np.array([(plan.flow * plan.cost).sum(), (plan.flow * np.abs(plan.cost)).sum()])


def plan_of(step: Step, scan: Scan) -> Blocks[Plan]:
    """Feasible if the step used no slack."""
    return scan.listings.map(
        _block_plan, step.opened, Blocks.of(step.flows), step.opened_at, step.settled_at
    )


def _block_plan(
    listing: Listing, opened: Arcs, core: Flows, centre: Floats, settled_at: Floats
) -> Plan:
    dummy = len(centre) - 1
    arc, reduced = cheapest(listing.start, listing.column, listing.cost, centre)
    choice = np.where(reduced <= 0, listing.column[arc], dummy)
    arc, _ = cheapest(opened.start, opened.column, opened.cost, settled_at)
    choice[opened.origin] = opened.column[arc]
    choice[core.row] = dummy
    whole, moves = np.flatnonzero((choice != dummy) & (listing.weight > 0)), core.column != dummy
    row = np.concatenate([whole, core.row[moves]])
    column = np.concatenate([choice[whole], core.column[moves]]).astype(np.int32)
    flow = np.concatenate([listing.weight[whole], core.flow[moves]])
    return Plan(row, column, flow, listed_costs(listing.shortlist, row, column))


def repaired(plans: Blocks[Plan], step: Step, scan: Scan, level: Level) -> Blocks[Plan]:
    """Make a plan that used slack feasible: empty what is too full, and fill what is short."""
    runner, mass, m = level.runner, scan.tally.mass, len(step.prices) - 1
    capacity = level.balanced.capacity(mass)[:m]
    load = runner.fold("Repairing", plans.map(lambda p: np.bincount(p.column, p.flow, m)))
    kept = np.minimum(load, capacity)
    kept *= min(level.balanced.moved * mass / max(kept.sum(), 1e-300), 1.0)
    plans = plans.map(_trimmed, np.divide(kept, load, out=np.ones(m), where=load > 0))

    idle = plans.map(_free, scan.listings).map(lambda rows: rows.sum())
    free = np.array(runner.gather("Repairing", idle))
    missing = np.array([level.balanced.moved * mass - kept.sum()])
    by_price = np.argsort(step.prices[:m])
    _, column, amount = couple(missing, (capacity - kept)[by_price])
    block, demand, share = couple(free * (amount.sum() / max(free.sum(), 1e-300)), amount)
    quotas = [(by_price[column[demand[block == b]]], share[block == b]) for b in range(len(plans))]
    return plans.map(
        _filled, scan.listings, level.cohorts, Blocks.of(quotas), level.costs, step.prices
    )


def _trimmed(plan: Plan, kept_share: Floats) -> Plan:
    quota = np.bincount(plan.column, plan.flow, len(kept_share)) * kept_share
    order = np.lexsort([plan.cost, plan.column])
    entry, _, flow = couple(plan.flow[order], quota, plan.column[order], np.arange(len(quota)))
    return Plan(plan.row[order[entry]], plan.column[order[entry]], flow, plan.cost[order[entry]])


def _free(plan: Plan, listing: Listing) -> Floats:
    return np.maximum(listing.weight - np.bincount(plan.row, plan.flow, len(listing.weight)), 0)


def _filled(
    plan: Plan,
    listing: Listing,
    cohort: Cohort,
    quota: tuple[Ints, Floats],
    costs: Costs,
    prices: Floats,
) -> Plan:
    keenest = np.argsort(-listing.margins(prices), kind="stable")
    source, sink, flow = couple(_free(plan, listing)[keenest], quota[1])
    row, column = keenest[source], quota[0][sink].astype(np.int32)
    cost = costs.pairs(costs.embed(cohort.values), representatives(listing)[row], column)
    return Plan._make(map(np.concatenate, zip(plan, Plan(row, column, flow, cost), strict=True)))
