"""The interface that every kind of table offers: parts that can be read independently."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import pyarrow as pa

PIECE_BYTES = 16_000_000


@dataclass(frozen=True)
class Column:
    name: str
    length: int | None = None  # Of each vector, in a column of vectors.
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
    assumed_encoding: str | None = None  # Of a text file that is not Unicode.


@dataclass(frozen=True)
class Batch:
    cells: dict[int, pa.Array]  # By position in the header.
    locate: Callable[[int], str]  # Where a row of this batch is, in the user's terms.


class Part(Protocol):
    """A run of rows that one task reads in bounded memory."""

    def header(self) -> Header | None:
        """The columns, or None if there are no rows."""

    def batches(self, positions: Sequence[int], rows: int) -> Iterator[Batch]:
        """The columns at `positions`, at most `rows` rows at a time."""


class BadCellError(Exception):
    """A cell that cannot be used. Whoever knows its row and column turns this into a message."""

    def __init__(self, index: int, problem: str) -> None:
        super().__init__(index, problem)
        self.index, self.problem = index, problem


def rows_per_piece(width: int) -> int:
    return max(1, PIECE_BYTES // (8 * width))


def locator(origin: str, start: int) -> Callable[[int], str]:
    return lambda row: f"{origin}, row {start + row + 1:,}"


def is_unnamed(name: str) -> bool:
    """Whether a name is blank, or one that pandas makes up for a blank."""
    return not name.strip() or name.startswith(("Unnamed: ", "__index_level_", "__null_dask_"))


def is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def plain(cells: pa.Array) -> pa.Array:
    """The values in place of a dictionary's codes, and any kind of text as plain strings."""
    if pa.types.is_dictionary(cells.type):
        return plain(cells.dictionary).take(cells.indices)
    return cells.cast(pa.string()) if is_text(cells.type) else cells
