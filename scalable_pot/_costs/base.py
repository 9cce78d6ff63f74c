"""What a solver may ask of any kind of cost."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np
import scipy.sparse

from scalable_pot._costs.shortlist import ScanRequest, Shortlist
from scalable_pot._numerics.hashing import distinct_rows
from scalable_pot._types import Array, Floats, Ints

Block = Any  # some input rows as they were read: an array of any real type, or a CSR array

_STRIP_CELLS = 2**17  # what is converted at once, so that it is still in the cache when read
_MOST_ARCS = 2**26  # that one scan sets space aside for


class Best(NamedTuple):
    """Each row's column of least reduced cost. A row with no allowed pair has an infinite cost."""

    column: Ints
    cost: Floats


class Costs(ABC):
    """The costs C[i, j] from any input rows to m columns. Infinity forbids a pair."""

    @abstractmethod
    def __len__(self) -> int:
        """The number of columns."""

    @abstractmethod
    def take(self, columns: Ints) -> Self:
        """The costs to some of the columns only."""

    @abstractmethod
    def dense(self, block: Block) -> Floats:
        """A new matrix of all the costs of a few rows."""

    @abstractmethod
    def pairs(self, block: Block, row: Ints, column: Ints) -> Floats:
        """C[row[k], column[k]] for each k."""

    @abstractmethod
    def _scan(self, block: Block, request: ScanRequest, out: Shortlist) -> None:
        """Write each row's list."""

    def shortlist(
        self,
        block: Block,
        prices: Floats,
        windows: Floats | float,
        room: Ints | int,
        salt: int,
        *,
        fall: Floats | float | None = None,
        stay: Floats | float = 0.0,
    ) -> Shortlist:
        """The columns that each row may choose while every price stays within its window.

        With `fall`, prices may fall by that much, and the windows say only how far they may rise.
        `stay` is each row's cost of not moving. A row that would stay in any case lists the column
        that comes closest. A row keeps its best at `prices`, and of its others a sample of `room`
        that `salt` decides. A forbidden pair is never listed.
        """
        assert len(prices) == len(self)  # kernels check no index
        n, prices = block.shape[0], np.array(prices, np.float64)
        room, stay = np.full(n, room, np.int64).clip(max=len(self)), np.full(n, stay, np.float64)
        bounds = prices, prices + windows, prices - (windows if fall is None else fall)
        height, parts = _MOST_ARCS // (room.max(initial=0) + 1), []
        for some in (slice(first, first + height) for first in range(0, max(n, 1), height)):
            request = ScanRequest(*bounds, room[some], stay[some], np.uint64(salt), prices.copy())
            parts.append(Shortlist.empty(room[some], len(self)))
            self._scan(block if n <= height else block[some], request, parts[-1])
            parts[-1] = parts[-1].trimmed()
        return Shortlist.joined(parts)

    def best(self, block: Block, prices: Floats) -> Best:
        start, column, cost, _ = self.shortlist(block, prices, 0.0, 0, 0)
        is_listed = start[1:] > start[:-1]
        best = Best(np.zeros(len(is_listed), np.int32), np.full(len(is_listed), np.inf))
        best.column[is_listed], best.cost[is_listed] = column, cost
        return best

    def margins(self, block: Block, prices: Floats) -> Floats:
        """max_j (g[j] - C[i, j]) for each row."""
        column, cost = self.best(block, prices)
        return np.asarray(prices[column] - cost)

    def distinct(self) -> tuple[Self, Ints]:
        """The costs with columns that are known to be equal merged, and where each column went."""
        return self, np.arange(len(self))

    @staticmethod
    def distinct_rows(block: Block) -> tuple[Ints, Ints]:
        """The first copy of each distinct row, and for each row its index among those."""
        if not scipy.sparse.issparse(block):
            return distinct_rows(block)
        entries = np.column_stack([block.indices, block.data + 0.0]).astype(np.float64).tobytes()
        ends = (16 * block.indptr.astype(np.int64)).tolist()
        seen: dict[bytes, int] = {}
        group = [seen.setdefault(entries[a:b], len(seen)) for a, b in pairwise(ends)]
        return np.unique(group, return_index=True)[1], np.array(group, np.int32)

    def forbidden(self) -> "Costs | None":
        """Costs of 1 for forbidden pairs and 0 for the others, if any pair can be forbidden."""
        return None


class _WithRowCosts(Costs):
    """C[i, j] + r[i]. A row that pays r to move chooses as if it were paid r to stay."""

    def __init__(self, costs: Costs) -> None:
        self._costs = costs

    def __len__(self) -> int:
        return len(self._costs)

    def take(self, columns: Ints) -> Self:
        return type(self)(self._costs.take(columns))

    def distinct(self) -> tuple[Self, Ints]:
        costs, group = self._costs.distinct()
        return type(self)(costs), group

    def dense(self, block: Block) -> Floats:
        return self._costs.dense(block[:, :-1]) + self._own(block)[:, None]

    def pairs(self, block: Block, row: Ints, column: Ints) -> Floats:
        return np.asarray(self._costs.pairs(block[:, :-1], row, column) + self._own(block)[row])

    def _scan(self, block: Block, request: ScanRequest, out: Shortlist) -> None:
        own = self._own(block)
        self._costs._scan(block[:, :-1], request._replace(stay=request.stay - own), out)
        out.cost[: out.start[-1]] += np.repeat(own, np.diff(out.start))
        # Rounded down, so that it stays a lower bound.
        out.unlisted[:] *= 1 - np.copysign(2**-50, out.unlisted)
        out.unlisted[:] += own - 2**-50 * np.abs(own)

    @staticmethod
    def _own(block: Block) -> Floats:
        last = block[:, -1:]
        return np.asarray(last.toarray() if scipy.sparse.issparse(last) else last, np.float64)[:, 0]


def with_row_costs(costs: Costs) -> Costs:
    """For blocks with one more column, the last, which is added to each of its row's costs."""
    return _WithRowCosts(costs)


def strips(count: int, width: int, multiple: int = 1) -> Iterator[slice]:
    """Rows of this width, a few at a time."""
    height = max(_STRIP_CELLS // (width * multiple), 1) * multiple
    return (slice(first, first + height) for first in range(0, count, height))


def kernel_input(values: Array) -> Array:
    """Float32 or float64, C-ordered and read-only, since each other type is compiled anew."""
    view = np.ascontiguousarray(values, np.float32 if values.dtype == np.float32 else float).view()
    view.flags.writeable = False
    return view
