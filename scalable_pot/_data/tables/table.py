"""What the rest of the package gets from a table."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import dask.array as da
from dask.delayed import Delayed

from scalable_pot._types import Array

Compute = Callable[[str, Sequence[Delayed]], list[Any]]
"""Runs the tasks of a named stage, on workers or threads, and returns their results in order."""


@dataclass(frozen=True)
class Layout:
    """The feature columns of an earlier table, which a later one has to match."""

    names: tuple[str, ...] | None
    fill: Array | None = None


@dataclass(frozen=True)
class Table:
    """Finite features in input order, and what identifies their rows and columns."""

    features: Array | da.Array
    names: tuple[str, ...] | None  # None without a header.
    ids: Array | da.Array | None  # int64 or str objects; None when rows are simply numbered.
    id_name: str
    fill: Array | None  # The means that stand in for empty cells.

    @property
    def layout(self) -> Layout:
        return Layout(self.names, self.fill)
