"""The interface that every kind of table offers: parts that can be read independently."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import pyarrow as pa
import pyarrow.compute as pc

PIECE_BYTES = 16_000_000


@dataclass(frozen=True)
class Column:
    name: str
    length: int | None = None  # Of each list, in an embedding column.
    on_request: bool = False  # An index or a folder's key: used only where the user names it.

    @property
    def feature_names(self) -> list[str]:
        if self.length is None:
            return [self.name]
        return [f"{self.name}[{position}]" for position in range(self.length)]


@dataclass(frozen=True)
class Header:
    origin: str  # What messages call the part.
    columns: Sequence[Column]
    named: bool = True
    delimiter: str | None = None  # Of a text file, where it hints at the decimal mark.


@dataclass(frozen=True)
class Batch:
    cells: dict[int, pa.Array]  # By position in the header.
    locate: Callable[[int], str]  # Where a row of this batch is, in the user's terms.


class Part(Protocol):
    """A run of rows that one task reads in bounded memory."""

    @property
    def version(self) -> str:
        """A text that changes whenever the rows may have."""

    def header(self) -> Header | None:
        """The columns, or None if there are no rows."""

    def batches(self, positions: Sequence[int], rows: int) -> Iterator[Batch]:
        """The columns at `positions`, at most `rows` rows at a time."""


def rows_per_piece(width: int) -> int:
    return max(1, PIECE_BYTES // (8 * width))


def locator(origin: str, start: int) -> Callable[[int], str]:
    return lambda row: f"{origin}, row {start + row + 1:,}"


def is_list(kind: pa.DataType) -> bool:
    tests = pa.types.is_list, pa.types.is_large_list, pa.types.is_fixed_size_list
    return any(test(kind) for test in tests)


def list_length(cells: pa.Array) -> int | None:
    """The length of the first list that has entries; None for a column of single values."""
    if not is_list(cells.type):
        return None
    lengths = pc.list_value_length(cells)
    filled = lengths.filter(pc.greater(lengths, 0))
    return int(filled[0].as_py()) if len(filled) else 1


def is_unnamed(name: str) -> bool:
    """Whether a name is blank, or one that pandas makes up for a blank."""
    return not name.strip() or name.startswith(("Unnamed: ", "__index_level_", "__null_dask_"))
