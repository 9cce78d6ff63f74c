"""What the rest of the package gets from a table."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import dask.array as da
import numpy as np
from dask.delayed import Delayed

from scalable_pot._types import Array, Ints

Compute = Callable[[str, Sequence[Delayed]], list[Any]]
"""Runs the tasks of a named stage, on workers or threads, and returns their results in order."""


@dataclass(frozen=True)
class Layout:
    """The feature columns of an earlier table, which a later one has to match."""

    names: tuple[str, ...] | None
    fill: Array | None = None

    def fields(self) -> dict[str, Any]:
        """Arrays and JSON values by name."""
        return {"names": self.names and list(self.names), "fill": self.fill}

    @staticmethod
    def from_fields(fields: Mapping[str, Any]) -> "Layout":
        return Layout(fields["names"] and tuple(fields["names"]), fields["fill"])

    def origins(self, width: int) -> tuple[tuple[str, ...] | None, Ints]:
        """The user's columns, if named, and the one behind each of the `width` features."""
        if self.names is None:
            return None, np.arange(width)
        owners = [re.sub(r"\[\d+\]$", "", name) for name in self.names]
        places = {name: place for place, name in enumerate(dict.fromkeys(owners))}
        return tuple(places), np.array([places[name] for name in owners])

    def describe(self) -> list[str]:
        """A few lines that say how each column was read."""
        return []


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
