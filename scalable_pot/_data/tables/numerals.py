"""Numbers: typed, or written as text with either decimal mark, a currency or a unit."""

import re
import unicodedata
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from scalable_pot._data.tables.part import (
    BadCellError,
    any_match,
    as_bools,
    is_text,
    matching,
    tidied,
    without_usual_gaps,
    yes_or_no,
)
from scalable_pot._types import Array

_OTHER = {".": ",", ",": "."}
_PLAIN = r"^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity)$"
_ONE_GROUP = r"^\s*[-+\x{2212}]?[1-9]\d{0,2}[%s]\d{3}\s*$"  # 1,234: a fraction, or thousands?
_FRACTION = r"^\s*[-+\x{2212}]?[\d%s]*[%s]\d+([eE][-+]?\d+)?\s*$"
_SPACERS = r" '\x{a0}\x{202f}\x{2009}\x{2019}"
_PROBED_CELLS = 1000

_DIGITS = rf"(?:\d+|\d{{1,3}}(?:,\d\d)*(?:[.,{_SPACERS}]\d{{3}})+)(?:[.,]\d*)?|[.,]\d+"
_AROUND_DIGITS = rf"^(?P<before>\D*?)(?P<digits>(?:{_DIGITS})(?:e[-+]?\d+)?)(?P<after>\D*|\D+[23])$"
_NO_MONEY = r"^(\p{Sc})\s*-$|^-\s*(\p{Sc})$"  # A spreadsheet's accounting format shows 0 as $-.
_CURRENCY = (
    r"[a-z]{,2}[$¢-¥฿\u20a0-\u20bf]|kr\.?|rs\.|zł"
    r"|usd|eur|gbp|jpy|cny|chf|cad|aud|nzd|hkd|sgd|inr|krw|sek|nok|dkk|pln|czk|brl|mxn|zar|aed"
)
_UNIT = r"[%‰°/$¢-¥\u20a0-\u20bf]?(?:[^\W\d_]|[ ./]){,16}[23]?"
# What may stand around the digits, shown as 0: -$0, ($0), $(0), 0-, 0 €, 0 km/h
_AFFIXES = re.compile(rf"([-+(]?) ?({_CURRENCY})? ?([-(]?) ?0 ?(\)?) ?([km]€|{_UNIT}) ?([-)]?)")
_MULTIPLIER = re.compile(r"[%‰]|\W*(k|m|b|bn|mn|million|billion)\W*")
PAIRS = r"^[\[({]?\d+: ?[-+.\de]+([ ,;]+\d+: ?[-+.\de]+)*[\])}]?(/\d+)?$"


@dataclass
class Numerals:
    """Reads one file's numerals. The first cells with a decimal mark settle it for the rest."""

    decimal: str | None
    usual: str  # The mark that goes with the file's delimiter or currency, and so is tried first.
    grouped: bool  # Whether the other mark is known to separate thousands.

    def read(self, cells: pa.Array, unit: str = "") -> Array:
        """One column of any type as floats, with NaN for its gaps."""
        if not is_text(cells.type):
            if _MULTIPLIER.fullmatch(unit) and cells.null_count < len(cells):
                raise BadCellError(0, _other_unit(str(cells[0]), unit))
            return as_floats(cells)
        try:
            return self.parse(self.without_unit(cells, unit) if unit else cells)
        except BadCellError:
            # Where the first table has true and false, or 1 and 0, a later one may have words.
            answers, strays = yes_or_no(cells)
            if not strays.true_count and any_match(cells, r"\pL"):
                return as_floats(answers)
            if unit:
                raise
        return self.parse(self.without_unit(cells, unit))

    def parse(self, cells: pa.Array, columns: int = 1) -> Array:
        """Bare numerals as float64. They may be several columns, one after another."""
        if self.decimal is None:
            self.decimal = self._detect_mark(cells, columns)
        if self.decimal != "," or not _contains(cells, "."):
            with suppress(pa.ArrowInvalid):
                return np.asarray(self._with_points(cells).cast(pa.float64()))
            with suppress(pa.ArrowInvalid):
                return np.asarray(self._with_points(without_usual_gaps(cells)).cast(pa.float64()))
        return self._parse_untidy(cells)

    def without_unit(self, cells: pa.Array, unit: str) -> pa.Array:
        """Bare numerals for those with this unit or an accountant's sign. Other cells stay."""
        numerals, units = _split(tidied(cells))
        found = units.drop_null().unique().to_pylist()
        unit = unit or next(filter(is_currency, found), "")  # which changes no number's meaning
        # A whole column may lack the unit. But beside 12% or 12k, a bare 0.5 is ambiguous.
        is_optional = is_currency(unit) or not (unit in found or _MULTIPLIER.fullmatch(unit))
        is_zero = pc.match_substring_regex(numerals, r"^0([.,]0*)?$")
        fits = pc.or_(pc.equal(units, unit), pc.equal(units, "") if is_optional else is_zero)
        if (row := pc.index(fits, False).as_py()) >= 0:
            raise BadCellError(row, _other_unit(cells[row].as_py(), unit))
        if unit in ("$", "£", "¥", "₹"):  # are not counted in thousandths
            numerals = pc.replace_substring_regex(numerals, r"^(-?[1-9]\d{0,2}),(\d{3})$", r"\1\2")
        elif is_currency(unit):  # 8.859 € is more often thousands, whatever the delimiter
            self.usual = ","
        return pc.coalesce(numerals, cells)

    def _with_points(self, cells: pa.Array) -> pa.Array:
        return pc.replace_substring(cells, ",", ".") if self.decimal == "," else cells

    def _detect_mark(self, cells: pa.Array, columns: int) -> str | None:
        present = [mark for mark in (self.usual, _OTHER[self.usual]) if _contains(cells, mark)]
        if not present:
            return None
        if _proven_mark(cells[:: 1 + len(cells) // _PROBED_CELLS], present) == self.usual:
            return self.usual
        if mark := _proven_mark(cells, present):
            return mark
        self._refuse_doubt(cells, ",")
        if self.usual == "," or _has_points_for_thousands(cells, columns):
            self._refuse_doubt(cells, ".")
        return "." if any_match(cells, _ONE_GROUP % ".") else None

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
        return np.asarray(self._with_points(text).cast(pa.float64()))

    def _without_groups(self, text: pa.Array) -> pa.Array:
        decimal = self.decimal or "."
        other = _OTHER[decimal]
        grouped = pc.match_substring_regex(text, _in_groups(other + _SPACERS, decimal))
        if not pc.any(grouped).as_py():
            return text
        if not self.grouped:
            clear = text.filter(pc.invert(pc.match_substring_regex(text, _ONE_GROUP % other)))
            self.grouped = _contains(matching(clear, _in_groups(other, decimal)), other)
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
        if any_match(pa.array([cell.strip()]), PAIRS):
            return (
                f"{cell[:40]!r} holds index:value pairs; write them out as a vector, pass a sparse "
                "matrix, or name the column with Columns(categorical=...) or Columns(exclude=...)"
            )
        if self.decimal and any_match(pa.array([cell]), r"^[-+ ]*\d*[.,]\d+ *$"):
            return (
                f"{cell!r} does not use the decimal mark {self.decimal!r}; "
                "use one mark throughout, and name it with Columns(decimal=...) if need be"
            )
        return (
            f"{cell[:40]!r} is not a number; correct it, or name the column with "
            "Columns(categorical=...), Columns(exclude=...) or Columns(id_column=...)"
        )


def units_of(text: pa.Array) -> pa.Array:
    """The currency or unit of each tidied cell: "" for a bare number, and null for no number."""
    return _split(text)[1]


def is_currency(unit: str) -> bool:
    return re.fullmatch(_CURRENCY, unit) is not None


def _split(text: pa.Array) -> tuple[pa.Array, pa.Array]:
    """Each cell's numeral with its sign, and its unit. Both are null unless it is a number."""
    text = pc.replace_substring_regex(text, _NO_MONEY, r"0 \1\2")
    before, digits, after = pc.extract_regex(text, _AROUND_DIGITS).flatten()
    affixes = pc.binary_join_element_wise(before, after, "0").dictionary_encode()
    meanings = [*map(_sign_and_unit, affixes.dictionary.to_pylist())]
    pair = pa.struct({"sign": pa.string(), "unit": pa.string()})
    signs, units = pa.array(meanings, pair).take(affixes.indices).flatten()
    return pc.binary_join_element_wise(signs, digits, ""), units


def _sign_and_unit(affixes: str) -> tuple[str, str] | None:
    affixes = unicodedata.normalize("NFKC", affixes).lower().replace("\u2212", "-")
    if not (match := _AFFIXES.fullmatch(" ".join(affixes.split()))):
        return None
    first, currency, second, third, unit, last = match.groups("")
    sign = {"": "", "+": "", "-": "-", "()": "-"}.get(first + second + third + last)
    unit = re.sub(r"(?<=[a-z]{2})s?\.?$", "", unit.strip())  # 1 year, 2 years
    return None if sign is None else (sign, currency + unit)


def _other_unit(cell: str, unit: str) -> str:
    return (
        f"{cell[:40]!r} is not a number {f'in {unit!r}' if unit else 'without a unit'}, as earlier "
        "ones are; use one unit, or name the column with Columns(categorical=...) or "
        "Columns(exclude=...)"
    )


def _in_groups(separators: str, decimal: str) -> str:
    """The pattern of 1,234,567.5 or, as they write it in India, 12,34,567.5."""
    pairs = r"(,\d\d)*" if "," in separators else ""
    return rf"^[-+]?[1-9]\d{{0,2}}{pairs}([{separators}]\d{{3}})+([{decimal}]\d*)?$"


def _proven_mark(cells: pa.Array, present: list[str]) -> str | None:
    """The decimal mark, if a numeral other than 1,234 or 1.234 shows it."""
    clear = cells.filter(pc.invert(pc.match_substring_regex(cells, _ONE_GROUP % ".,")))
    for mark in present:
        if any_match(clear, _FRACTION % (_OTHER[mark] + _SPACERS, mark)):
            return mark
    for mark in present:
        if any_match(clear, _in_groups(mark, _OTHER[mark])):
            return _OTHER[mark]
    return None


def _has_points_for_thousands(cells: pa.Array, columns: int) -> bool:
    """Whether a column has 1.234 beside 567, where a fixed number of decimals would be 567.000."""
    grouped = as_bools(pc.match_substring_regex(cells, _ONE_GROUP % "."))
    small = as_bools(pc.match_substring_regex(cells, r"^-?\d{3}$"))
    return bool(np.any(grouped.reshape(columns, -1).any(1) & small.reshape(columns, -1).any(1)))


def as_floats(cells: pa.Array) -> Array:
    """Typed numbers as float64, or as float32 if that is what they are."""
    kind = cells.type
    if pa.types.is_decimal(kind):
        # Arrow's direct cast can miss the nearest float. Its own digits do not, under any option.
        cells = cells.cast(pa.string())
    elif not (pa.types.is_floating(kind) or pa.types.is_integer(kind) or kind == pa.bool_()):
        if cells.null_count == len(cells):
            return np.full(len(cells), np.nan)
        problem = "convert the column, or name it with Columns(exclude=...)"
        raise BadCellError(0, f"{kind} values are not numbers; {problem}")
    return np.asarray(cells if kind == pa.float32() else cells.cast(pa.float64(), safe=False))


def _contains(cells: pa.Array, mark: str) -> bool:
    """Whether any cell has this character. One search of the bytes beats one for each cell."""
    data = pa.concat_arrays([cells]).buffers()[2]
    return data is not None and mark.encode() in data.to_pybytes()
