"""What the rest of the package gets from a table."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import dask.array as da
from dask.delayed import Delayed

from scalable_pot._data.tables.layout import Layout
from scalable_pot._types import Array

Compute = Callable[[str, Sequence[Delayed]], list[Any]]
"""Runs the tasks of a named stage, on workers or threads, and returns their results in order."""


@dataclass(frozen=True)
class Table:
    """Finite features in input order, and what identifies their rows and columns."""

    features: Array | da.Array
    layout: Layout
    ids: Array | da.Array | None = None  # int64 or str objects; None if rows are simply numbered.
    id_name: str = "row"
    marked: "Table | None" = None  # The rows that were set apart as known positives.
    known: int = 0  # How many rows have the id of a known positive.
