"""Numbers: typed, or written as text with either decimal mark."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from scalable_pot._data.tables.part import BadCellError, tidied
from scalable_pot._types import Array

_USUAL_GAPS = ["", " ", "?", "NA", "NULL", "null", "\\N"]
_OTHER = {".": ",", ",": "."}
_PLAIN = r"^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity)$"
_ONE_GROUP = r"^\s*[-+\x{2212}]?[1-9]\d{0,2}[%s]\d{3}\s*$"  # 1,234: a fraction, or thousands?
_GROUPS = r"^[-+]?[1-9]\d{0,2}([%s]\d{3})+([%s]\d*)?$"
_FRACTION = r"^[^a-zA-Z%s]*[%s]\d+([eE][-+]?\d+)?\s*$"
_SPACERS = r" '\x{a0}\x{202f}\x{2009}\x{2019}"


@dataclass
class Numerals:
    """Reads one file's numerals. The first cells with a decimal mark settle it for the rest."""

    decimal: str | None
    usual: str  # The mark that goes with the file's delimiter, and so needs no proof.
    grouped: bool  # Whether the other mark is known to separate thousands.

    def parse(self, cells: pa.Array) -> Array:
        """The cells as float64, with NaN for the empty ones."""
        if self.decimal is None:
            self.decimal = self._detect_mark(cells)
        if self.decimal != "," or not _contains(cells, "."):
            with suppress(pa.ArrowInvalid):
                return _to_floats(self._with_points(cells))
            with suppress(pa.ArrowInvalid):
                return _to_floats(self._with_points(without_usual_gaps(cells)))
        return self._parse_untidy(cells)

    def _with_points(self, cells: pa.Array) -> pa.Array:
        return pc.replace_substring(cells, ",", ".") if self.decimal == "," else cells

    def _detect_mark(self, cells: pa.Array) -> str | None:
        present = [mark for mark in (self.usual, _OTHER[self.usual]) if _contains(cells, mark)]
        if present in ([], [self.usual]):
            return self.usual if present else None
        doubtful = pc.match_substring_regex(cells, _ONE_GROUP % ".,")
        clear = cells.filter(pc.invert(doubtful))
        for mark in present:
            if _any_match(clear, _FRACTION % (mark, mark)):
                return mark
        for mark in present:
            if _any_match(clear, _GROUPS % (mark, _OTHER[mark])):
                return _OTHER[mark]
        self._refuse_doubt(cells, _OTHER[self.usual])
        return self.usual

    def _parse_untidy(self, cells: pa.Array) -> Array:
        text = pc.replace_substring(tidied(cells), "\u2212", "-")
        for word, digit in ("true", "1"), ("false", "0"):
            text = pc.if_else(pc.equal(text, word), digit, text)
        text = self._without_groups(text)
        valid = pc.match_substring_regex(self._with_points(text), _PLAIN)
        if self.decimal == ",":
            valid = pc.and_not(valid, pc.match_substring(text, "."))
        if (index := pc.index(valid, False).as_py()) >= 0:
            raise BadCellError(index, self._explain(cells[index].as_py()))
        return _to_floats(self._with_points(text))

    def _without_groups(self, text: pa.Array) -> pa.Array:
        decimal = self.decimal or "."
        other = _OTHER[decimal]
        grouped = pc.match_substring_regex(text, _GROUPS % (other + _SPACERS, decimal))
        if not pc.any(grouped).as_py():
            return text
        if not self.grouped:
            clear = text.filter(pc.invert(pc.match_substring_regex(text, _ONE_GROUP % other)))
            self.grouped = _any_match(clear, _GROUPS % (other, decimal), containing=other)
        if not self.grouped:
            self._refuse_doubt(text, other)
        return pc.if_else(
            grouped, pc.replace_substring_regex(text, f"[{other}{_SPACERS}]", ""), text
        )

    def _refuse_doubt(self, cells: pa.Array, mark: str) -> None:
        index = pc.index(pc.match_substring_regex(cells, _ONE_GROUP % mark), True).as_py()
        if index >= 0:
            raise BadCellError(
                index,
                f"{cells[index].as_py()!r} could be a fraction or a number in the thousands; "
                "name the file's decimal mark with Columns(decimal=...)",
            )

    def _explain(self, cell: str) -> str:
        if self.decimal and _any_match(pa.array([cell]), r"^[-+ ]*\d*[.,]\d+ *$"):
            return (
                f"{cell!r} does not use the decimal mark {self.decimal!r}; "
                "use one mark throughout, and name it with Columns(decimal=...) if need be"
            )
        return (
            f"{cell[:40]!r} is not a number; correct it, or name the column with "
            "Columns(categorical=...), Columns(exclude=...) or Columns(id_column=...)"
        )


def as_floats(cells: pa.Array) -> Array:
    """Typed numbers as float64, or as float32 if that is what they are."""
    kind = cells.type
    if pa.types.is_decimal(kind):
        # Arrow's direct cast can miss the nearest float. Its own digits do not, under any option.
        cells = cells.cast(pa.string())
    elif not _is_numeric(kind):
        if cells.null_count == len(cells):
            return np.full(len(cells), np.nan)
        problem = "convert the column, or name it with Columns(exclude=...)"
        raise BadCellError(0, f"{kind} values are not numbers; {problem}")
    floats = cells if kind == pa.float32() else cells.cast(pa.float64(), safe=False)
    values: Array = floats.to_numpy(zero_copy_only=False)
    return values


def _is_numeric(kind: pa.DataType) -> bool:
    tests = pa.types.is_floating, pa.types.is_integer, pa.types.is_boolean
    return any(test(kind) for test in tests)


def without_usual_gaps(cells: pa.Array) -> pa.Array:
    """Null for the common spellings of a gap, which keeps a tidy column on Arrow's fast path."""
    return pc.if_else(pc.is_in(cells, pa.array(_USUAL_GAPS)), None, cells)


def _contains(cells: pa.Array, mark: str) -> bool:
    """Whether any cell has this character. One search of the bytes beats one for each cell."""
    data = pa.concat_arrays([cells]).buffers()[2]
    return data is not None and mark.encode() in data.to_pybytes()


def _any_match(cells: pa.Array, pattern: str, containing: str = "") -> bool:
    matches = cells.filter(pc.match_substring_regex(cells, pattern))
    return len(matches) > 0 and _contains(matches, containing)


def _to_floats(cells: pa.Array) -> Array:
    values: Array = cells.cast(pa.float64()).to_numpy(zero_copy_only=False)
    return values
