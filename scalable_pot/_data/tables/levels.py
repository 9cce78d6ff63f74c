"""The levels of a category: one name for each, a code that needs no agreement, and a tally."""

import hashlib
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from scalable_pot._data.tables.part import EMPTY_WORDS, as_text
from scalable_pot._types import Array

TALLIED_LEVELS = 500
MANY_VALUES = 20

_LOWEST_CODES = 1024
_CODE_BYTES = 6
_FEWEST_TO_JUDGE = 10
_GAPS = EMPTY_WORDS - {"none"}  # "None" is an ordinary answer.
_SYNONYMS = {"true": "yes", "false": "no"}
_WHOLE_NUMBER = re.compile(r"(-?)0*(\d+?)(?:\.0+)?")
_NUMERAL = re.compile(r"[-+]?[.,]?\d[\d.,]*")


def level_name(text: str) -> str:
    """The same whatever the case and padding, and for a code saved as 7, 7.0 or 007."""
    name = " ".join(unicodedata.normalize("NFKC", text).casefold().split()).strip('"')
    if len(name) < 40 and (whole := _WHOLE_NUMBER.fullmatch(name)):
        return whole[1] + whole[2]
    return "" if name in _GAPS else _SYNONYMS.get(name, name)


def level_codes(names: Iterable[str]) -> Array:
    """Hashes that a float64 holds exactly, so that workers need no common list. NaN for a gap."""
    return np.array([_code(name) if name else np.nan for name in names], np.float64)


@dataclass(frozen=True)
class Tally:
    """A summary of a column of categories, of bounded size however many levels there are."""

    cells: int  # that are no gap
    words: int
    counts: dict[str, int]  # Misra-Gries: holds each level with over 1 in TALLIED_LEVELS cells
    lowest_codes: list[float]  # how close they lie tells the number of levels
    numeral_codes: list[float]  # those of them that stand for numbers

    def __add__(self, other: "Tally") -> "Tally":
        lowest = sorted({*self.lowest_codes, *other.lowest_codes})[:_LOWEST_CODES]
        return Tally(
            self.cells + other.cells,
            self.words + other.words,
            _most_frequent(Counter(self.counts) + Counter(other.counts)),
            lowest,
            sorted({*self.numeral_codes, *other.numeral_codes}.intersection(lowest)),
        )

    @property
    def levels(self) -> float:
        """Exact below _LOWEST_CODES, and within a few percent above."""
        if len(self.lowest_codes) < _LOWEST_CODES:
            return len(self.lowest_codes)
        return (_LOWEST_CODES - 1) * 256.0**_CODE_BYTES / self.lowest_codes[-1]

    def objection(self) -> str | None:
        """Why a column is no category, whatever its first rows suggested."""
        if self.cells < _FEWEST_TO_JUDGE:
            return None
        if len(self.numeral_codes) > max(MANY_VALUES, len(self.lowest_codes) / 2):
            words = (name for name in self.counts if not _NUMERAL.fullmatch(name))
            example = max(words, key=self.counts.__getitem__, default="unknown")
            return (
                f"it holds numbers and words such as {example[:40]!r}; empty those cells, or name "
                "the column with Columns(categorical=...) or Columns(exclude=...)"
            )
        if self.words >= 4 * self.cells and self.levels > 0.5 * self.cells:
            return "it holds free text; name it with Columns(exclude=...), or embed it as vectors"
        if self.levels > 0.85 * self.cells:
            return (
                "nearly every row has its own value, like an id; name it with "
                "Columns(id_column=...) or Columns(exclude=...), or else Columns(categorical=...)"
            )
        return None


def read_levels(cells: pa.Array) -> tuple[Array, Tally]:
    """Each cell's code, and the tally of the cells."""
    encoded = as_text(cells).dictionary_encode()
    names = [level_name(text) for text in encoded.dictionary.to_pylist()]
    indices, codes, counts = encoded.indices.to_numpy(), level_codes(names), Counter[str]()
    for name, count in zip(names, np.bincount(indices).tolist(), strict=True):
        counts[name] += count
    del counts[""]
    words = sum((name.count(" ") + 1) * count for name, count in counts.items())
    lowest, places = (found[:_LOWEST_CODES] for found in np.unique(codes, return_index=True))
    numerals = [float(codes[at]) for at in places if _NUMERAL.fullmatch(names[at])]
    if pa.types.is_dictionary(cells.type):  # A categorical is one by its owner's choice.
        numerals = []
    tally = Tally(
        counts.total(), words, _most_frequent(counts), lowest[~np.isnan(lowest)].tolist(), numerals
    )
    return codes[indices], tally


def _most_frequent(counts: Counter[str]) -> dict[str, int]:
    if len(counts) <= TALLIED_LEVELS:
        return dict(counts)
    *kept, (_, floor) = counts.most_common(TALLIED_LEVELS + 1)
    return {name: count - floor for name, count in kept if count > floor}


def _code(name: str) -> int:
    return int.from_bytes(hashlib.blake2b(name.encode(), digest_size=_CODE_BYTES).digest())
