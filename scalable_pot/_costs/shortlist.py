"""Shortlists, and the last step of every scan: from a row's candidates to its list.

Each price g may move within a window w, so its ceiling is h = g + w. Row i can then choose column j
only if C[i, j] - h[j] is at most the row's threshold: the lesser of its cost of staying, which is
usually 0, and of min_k C[i, k] - (g[k] - w[k]), which is the most that its best column can cost.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from scalable_pot._numerics.hashing import mix
from scalable_pot._numerics.jit import bare_kernel, step
from scalable_pot._numerics.simd import lesser
from scalable_pot._types import Floats, Ints


class Shortlist(NamedTuple):
    """Some columns for each row, in compressed sparse row form. A list's best comes first."""

    start: Ints
    column: Ints
    cost: Floats
    unlisted: Floats  # per row: C[i, j] - h[j] is at least this for each column left out

    @staticmethod
    def empty(room: Ints, m: int) -> "Shortlist":
        """With space for any row's candidates too. Pages that stay untouched take no memory."""
        n, most = len(room), len(room) + int(room.sum()) + m
        column = np.empty(most, np.int32)
        return Shortlist(np.zeros(n + 1, np.int64), column, np.empty(most), np.empty(n))

    def trimmed(self) -> "Shortlist":
        size = self.start[-1]
        return self._replace(column=self.column[:size].copy(), cost=self.cost[:size].copy())

    @staticmethod
    def joined(parts: Sequence["Shortlist"]) -> "Shortlist":
        if len(parts) == 1:
            return parts[0]
        start, *rest = zip(*parts, strict=True)
        ends = np.concatenate([np.diff(each) for each in start]).cumsum()
        return Shortlist(np.append(0, ends), *map(np.concatenate, rest))


class ScanRequest(NamedTuple):
    """What a scan is asked, as kernels read it."""

    prices: Floats
    ceilings: Floats  # g + w
    bottoms: Floats  # g - w
    room: Ints  # per row: how many columns it may list besides its best
    stay: Floats  # per row: the cost of not moving
    salt: np.uint64
    draws: Floats  # scratch, one per column


@bare_kernel
def close_list(out: Shortlist, row: int, end: int, unlisted: float, request: ScanRequest) -> None:
    """Cut a row's candidates, which lie in `out` up to `end`, down to its list.

    They include all columns within the threshold, and the lowest at the ceilings. `unlisted` is a
    lower bound on C[i, j] - h[j] for the columns that are not among them.
    """
    first, column, cost = out.start[row], out.column, out.cost
    threshold, lowest, lowest_at = request.stay[row], np.inf, first
    for k in range(first, end):
        threshold = lesser(threshold, cost[k] - request.bottoms[column[k]])
        if cost[k] - request.ceilings[column[k]] < lowest:
            lowest, lowest_at = cost[k] - request.ceilings[column[k]], k

    kept, best, best_at = first, np.inf, first
    for k in range(first, end):
        if cost[k] - request.ceilings[column[k]] <= threshold or k == lowest_at:
            if cost[k] - request.prices[column[k]] < best:
                best, best_at = cost[k] - request.prices[column[k]], kept
            _swap(out, kept, k)
            kept += 1
    _swap(out, first, best_at)
    if kept - first - 1 > request.room[row]:
        _thin(out, row, first + 1, kept, best, request)
        kept = first + 1 + request.room[row]
    for k in range(kept, end):
        unlisted = lesser(unlisted, cost[k] - request.ceilings[column[k]])
    out.start[row + 1], out.unlisted[row] = kept, unlisted


@step
def _thin(
    out: Shortlist, row: int, first: int, end: int, best: float, request: ScanRequest
) -> None:
    """Move as many columns as there is room for to the front, at random but for small regrets.

    Keeping just the cheapest would give all rows of a near-tie the same few columns, and leave the
    other columns with nothing to choose from.
    """
    room, draws, count = request.room[row], request.draws, end - first
    if not room:
        return
    total, salt = 1e-290, mix(request.salt, np.uint64(row))
    for k in range(count):
        draws[k] = out.cost[first + k] - request.prices[out.column[first + k]] - best
        total += draws[k]
    for k in range(count):
        luck = mix(mix(salt, np.uint64(out.column[first + k])), salt) >> np.uint64(11)
        draws[k] = (draws[k] + 1e-4 * total / count) * np.int64(luck)

    # The front is a heap with the highest draw on top, which each lower draw replaces.
    for k in range(room // 2 - 1, -1, -1):
        _sink(out, first, draws, k, room)
    for k in range(room, count):
        if draws[k] < draws[0]:
            draws[0] = draws[k]
            _swap(out, first, first + k)
            _sink(out, first, draws, 0, room)


@step
def _sink(out: Shortlist, first: int, draws: Floats, k: int, size: int) -> None:
    while 2 * k + 1 < size:
        child = 2 * k + 1
        child += child + 1 < size and draws[child + 1] > draws[child]
        if draws[child] <= draws[k]:
            return
        draws[k], draws[child] = draws[child], draws[k]
        _swap(out, first + k, first + child)
        k = child


@step
def _swap(out: Shortlist, a: int, b: int) -> None:
    out.column[a], out.column[b] = out.column[b], out.column[a]
    out.cost[a], out.cost[b] = out.cost[b], out.cost[a]
