"""What readers hand on, and what all kinds of column share: parts, batches, cells and gaps."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from scalable_pot._types import Bools

PIECE_BYTES = 16_000_000
EMPTY_WORDS = frozenset(
    {"", ".", "..", "?", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none", "\\n"}
    | {"0000-00-00", "0000/00/00", "00/00/0000", "00.00.0000", "00-00-0000", "0000-00-00t00:00:00"}
    | {f"0000-00-00 00:00{rest}" for rest in ("", ":00", ":00.0", ":00.000", ":00.000000")}
)
_USUAL_GAPS = ["", " ", ".", "?", "NA", "NULL", "null", "\\N"]

# With the words that spreadsheets save in the commonest other languages.
_YES = "1 +1 yes y true t on .true. ja oui si sí sì sim wahr vrai verdadero vero verdadeiro waar"
_NO = "0 -0 no n false f off .false. nein nee non não falsch faux falso onwaar"
ANSWERS = dict.fromkeys(_YES.split(), True) | dict.fromkeys(_NO.split(), False)
_MARKS = ANSWERS | {"-1": False, "\u22121": False}

Kind = Literal["number", "category", "date", "time", "duration"]


@dataclass(frozen=True)
class Format:
    """How the cells of one column are read. Results store this, so the defaults must stay."""

    kind: Kind = "number"
    date_order: str | None = None
    levels: tuple[str, ...] = ()  # Those that a later table's cells are matched with.
    is_literal: bool = False  # Whether "NA" is a level, as in a table that has real nulls.
    unit: str = ""  # Written with the numbers, as "%" or "kg"; for clocks, what "12:30" means.
    century: int | None = 2000  # Of the years "40" to "68". None if it is not known.


@dataclass(frozen=True)
class Column:
    name: str
    length: int | None = None  # Of each vector, in a column of vectors.
    on_request: bool = False  # An index or a folder's key: used only where the user names it.
    is_categorical: bool = False  # By the table's own word.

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
    delimiter: str | None = None  # Of a CSV or TSV file. All other tables state their types.
    assumed_encoding: str | None = None  # Of a text file that is not Unicode.


@dataclass(frozen=True)
class Batch:
    cells: dict[int, pa.Array]  # By position in the header.
    locate: Callable[[int], str]  # Where a row of this batch is, in the user's terms.
    # For each row that is left out but has a number, such as ",,": the rows of `cells` before it.
    skipped: Sequence[int] = ()

    @property
    def rows(self) -> int:
        return max(map(len, self.cells.values()), default=0)


class TablePart(Protocol):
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


def is_unnamed(name: str) -> bool:
    """Whether a name is blank, or one that pandas makes up for a blank."""
    return not name.strip() or name.startswith(("Unnamed: ", "__index_level_", "__null_dask_"))


def is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def plain(cells: pa.Array) -> pa.Array:
    """The values inside any encoding or extension type, and any kind of text as plain strings."""
    kind, extension = cells.type, getattr(cells.type, "extension_name", None)
    if pa.types.is_dictionary(kind):
        return plain(cells.dictionary).take(cells.indices)
    if pa.types.is_run_end_encoded(kind):
        return plain(pc.run_end_decode(cells))
    if extension == "arrow.uuid":
        return pa.array([key and str(key) for key in cells.to_pylist()], pa.string())
    if extension == "arrow.bool8":
        return cells.storage.cast(pa.bool_())
    if extension == "arrow.variable_shape_tensor":
        return pc.struct_field(cells.storage, "data")
    if extension:
        return plain(cells.storage)
    if "binary" in str(kind) and not kind.num_fields:
        with suppress(pa.ArrowInvalid):  # Packed numbers stay bytes, and are refused as such.
            text = cells.cast(pa.string())
            return cells if any_match(text, r"[\x00-\x08]") else text
    return cells.cast(pa.string()) if is_text(kind) else cells


def as_text(cells: pa.Array) -> pa.Array:
    """Any single values as text, with "" for null and no exponent for a whole float."""
    cells = plain(cells)
    try:
        text = cells.cast(pa.string())
    except pa.ArrowException:
        problem = f"{cells.type} values are neither text nor numbers; convert the column"
        raise BadCellError(0, problem) from None
    if cells.type in (pa.float32(), pa.float64()):
        whole = pc.and_(pc.equal(pc.floor(cells), cells), pc.less(pc.abs(cells), 2.0**63))
        text = pc.if_else(whole, cells.cast(pa.int64(), safe=False).cast(pa.string()), text)
    elif pa.types.is_decimal(cells.type):
        text = pc.replace_substring_regex(text, r"^0E.*", "0")
    return text.fill_null("")


def tidied(cells: pa.Array) -> pa.Array:
    """Text in lower case, without padding, and null for every spelling of a gap."""
    text = pc.utf8_lower(pc.utf8_trim_whitespace(cells))
    return pc.if_else(pc.is_in(text, pa.array(EMPTY_WORDS)), None, text)


def without_usual_gaps(cells: pa.Array) -> pa.Array:
    """Null for the common spellings of a gap, which keeps a tidy column on Arrow's fast path."""
    return pc.if_else(pc.is_in(cells, pa.array(_USUAL_GAPS)), None, cells)


def matching(text: pa.Array, pattern: str) -> pa.Array:
    return text.filter(pc.match_substring_regex(text, pattern))


def any_match(text: pa.Array, pattern: str) -> bool:
    return bool(pc.match_substring_regex(text, pattern).true_count)


def as_bools(flags: pa.Array) -> Bools:
    """With False for null."""
    return np.asarray(flags.fill_null(False))


def yes_or_no(cells: pa.Array) -> tuple[pa.Array, pa.Array]:
    """True for each yes, false for each no or -1, else null; and which cells are strays.

    A stray is neither an answer nor a gap.
    """
    codes = as_text(cells).dictionary_encode()
    words = tidied(codes.dictionary)
    words = pc.replace_substring_regex(words, r"^(.?[01])([.,]0*)?(e[-+]?0+)?$", r"\1")  # 1.00
    answers = pa.array(map(_MARKS.get, words.to_pylist()), pa.bool_())
    strays = pc.and_(answers.is_null(), words.is_valid())
    return answers.take(codes.indices), strays.take(codes.indices)


def read_marks(cells: pa.Array) -> Bools:
    """Which cells of a label column mark a known positive."""
    marks, strays = yes_or_no(cells)
    if (row := pc.index(strays, True).as_py()) >= 0:
        raise BadCellError(
            row,
            f"{as_text(cells)[row].as_py()[:40]!r} is not a label; 1, true or yes marks a known "
            "positive, and 0, -1, false, no or an empty cell an unlabeled row",
        )
    return as_bools(marks)
