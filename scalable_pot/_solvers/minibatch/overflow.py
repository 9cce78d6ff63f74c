"""Where rows go when their best positive is full, as some are at any prices but the optimal."""

import math
from typing import NamedTuple

import numpy as np

from scalable_pot._costs import Costs
from scalable_pot._execute.runner import Runner
from scalable_pot._numerics.coupling import couple
from scalable_pot._solvers.cell_plan import Queue
from scalable_pot._solvers.simplex import solve_partial
from scalable_pot._types import Array, Floats, Ints

_SIDE = 1024  # the most positives on either side of one solve


class _Transfer(NamedTuple):
    """From some positives that have too many rows to some that have room."""

    full: Ints
    excess: Floats
    free: Ints
    room: Floats


def send_on(loads: Array, capacities: Floats, costs: Costs, sample: Array, runner: Runner) -> Queue:
    """Each positive takes the rows that chose it, and passes its excess to positives nearby."""
    kept = np.minimum(loads, capacities)
    served = np.flatnonzero(kept)
    entries: list[tuple[Ints, Ints, Floats]] = [(served, served, kept[served])]
    if transfers := _split(loads - kept, capacities - kept):
        solved = runner.spread(transfers).map(_solve, runner.share(costs), runner.share(sample))
        entries += runner.gather("Balancing", solved)
    chosen, columns, amounts = map(np.concatenate, zip(*entries, strict=True))
    order = np.argsort(chosen, kind="stable")
    return Queue(columns[order], amounts[order])


def _split(excess: Floats, room: Floats) -> list[_Transfer]:
    """Problems of a bounded size that together place all the excess."""
    if not (excess.any() and room.any()):
        return []
    full, free = _interleaved_groups(excess), _interleaved_groups(room)
    offered = np.array([excess[group].sum() for group in full])
    wanted = np.array([room[group].sum() for group in free]) * (excess.sum() / room.sum())
    return [
        _Transfer(
            full[i],
            excess[full[i]] * amount / offered[i],
            free[j],
            room[free[j]] * amount / wanted[j],
        )
        for i, j, amount in zip(*couple(offered, wanted), strict=True)
    ]


def _interleaved_groups(amounts: Floats) -> list[Ints]:
    """Each group spans the whole input, in case that is sorted."""
    members = np.flatnonzero(amounts)
    count = math.ceil(len(members) / _SIDE)
    return [members[first::count] for first in range(count)]


def _solve(transfer: _Transfer, costs: Costs, sample: Array) -> tuple[Ints, Ints, Floats]:
    full, excess, free, room = transfer
    # A positive's nearest row stands in for its excess, which works for stored costs too.
    nearest = costs.take(full).dense(sample).argmin(axis=0)
    mass = min(excess.sum(), room.sum())
    plan = solve_partial(costs.take(free).dense(sample[nearest]), excess, room, mass)
    return full[plan.row], free[plan.column], plan.flow
