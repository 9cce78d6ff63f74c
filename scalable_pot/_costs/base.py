"""What a solver may ask of any kind of cost."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple, Self

import numpy as np

from scalable_pot._types import Floats, Ints

Block = Any  # some input rows as they were read: an array of any real type, or a CSR array


class Shortlist(NamedTuple):
    """Some columns for each row, in compressed sparse row form. A row's best comes first."""

    start: Ints
    column: Ints
    cost: Floats
    floor: Floats  # per row: no column left out has a reduced cost below this


class Best(NamedTuple):
    """Each row's column of least reduced cost C[i, j] - g[j]."""

    column: Ints
    cost: Floats


class Costs(ABC):
    """The costs C[i, j] from any input rows to m columns. It is small, and never changes."""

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
    def shortlist(
        self, block: Block, prices: Floats, window: float, room: Ints, salt: int
    ) -> Shortlist:
        """For each row i, its best column and those within `window` of its best choice.

        Staying, at a reduced cost of 0, counts as a choice. A row with more than `room[i]` other
        such columns keeps a sample of them, which `salt` decides.
        """

    def distinct(self) -> tuple[Self, Ints]:
        """The costs with columns that are known to be equal merged, and where each column went."""
        return self, np.arange(len(self))

    def best(self, block: Block, prices: Floats) -> Best:
        listed = self.shortlist(block, prices, 0.0, np.zeros(block.shape[0], np.int64), 0)
        return Best(listed.column, listed.cost)

    def margins(self, block: Block, prices: Floats) -> Floats:
        """max_j (g[j] - C[i, j]) for each row."""
        column, cost = self.best(block, prices)
        return np.asarray(prices[column] - cost)

    # For callers that have not moved yet.
    is_stored = False

    def embed(self, block: Block) -> Block:
        return block

    @property
    def columns(self) -> Any:
        return self
