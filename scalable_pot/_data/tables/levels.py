"""The levels of a category: one name for each, a code that needs no agreement, and a tally."""

import hashlib
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import pyarrow as pa

from scalable_pot._data.tables.part import ANSWERS, EMPTY_WORDS, Format, as_text
from scalable_pot._types import Array

TALLIED_LEVELS = 500
MANY_VALUES = 20

_LOWEST_CODES = 1024
_CODE_BYTES = 6
_REMEMBERED_CELLS = 2**14  # of a column, which spares naming them again in every batch
_FEWEST_TO_JUDGE = 10
_GAPS = EMPTY_WORDS - {"none", "nat"}  # an ordinary answer, and a name
_SYNONYMS = {"true": "yes", "false": "no"}
_WHOLE_NUMBER = re.compile(r"(-?\d+)\.0+")
_LEADING_ZEROS = re.compile(r"^(-?)0{1,40}(?=\d+$)")
_NUMERAL = re.compile(r"[-+]?[.,]?\d[\d.,]*")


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

    def overlap(self, other: "Tally") -> float:
        """The share of these levels that the other has too, by their lowest codes. 1 if unknown."""
        is_whole = len(other.lowest_codes) < _LOWEST_CODES
        codes = {code for code in self.lowest_codes if is_whole or code <= other.lowest_codes[-1]}
        if len(codes) < min(len(self.lowest_codes), MANY_VALUES) or not codes:
            return 1
        return len(codes.intersection(other.lowest_codes)) / len(codes)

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


class LevelReader:
    """Reads one column of categories. Case and padding do not count.

    Another spelling of a known level counts as that level: "t" as "yes" and, in a later table,
    "7" as "007". Within the first table 007 and 7 are two codes.
    """

    def __init__(
        self, form: Format, *, is_typed: bool, is_later: bool, is_categorical: bool
    ) -> None:
        self._levels, self._is_later = frozenset(form.levels), is_later
        self._keeps_words = is_typed and form.is_literal
        self._answers: dict[bool | None, str] = {}
        if _are_answers(form.levels):
            known = sorted((name for name in form.levels if name in ANSWERS), key=len)
            self._answers = {ANSWERS[name]: name for name in known}
        self._padded: dict[str, list[str]] = defaultdict(list)
        for name in form.levels:
            self._padded[_without_zeros(name)].append(name)
        # Stated levels and padded codes are no numbers that a stray word has made into levels.
        self._are_codes = is_categorical or any(map(_LEADING_ZEROS.match, form.levels))
        self._look_up = lru_cache(_REMEMBERED_CELLS)(self._name_and_code)

    def read(self, cells: pa.Array) -> tuple[Array, Tally]:
        """Each cell's code, and the tally of the cells."""
        encoded = as_text(cells).dictionary_encode()
        names, found = zip(*map(self._look_up, encoded.dictionary.to_pylist()), strict=True)
        indices, codes = encoded.indices.to_numpy(), np.array(found, np.float64)
        distinct, first, level = np.unique(codes, return_index=True, return_inverse=True)
        sizes = np.bincount(level, np.bincount(indices)).astype(np.int64)
        counts = {names[at]: size for at, size in zip(first.tolist(), sizes.tolist(), strict=True)}
        counts.pop("", None)
        words = sum((name.count(" ") + 1) * count for name, count in counts.items())
        lowest = dict(zip(counts, distinct[:_LOWEST_CODES].tolist(), strict=False))
        numerals = [] if self._are_codes else [lowest[n] for n in lowest if _NUMERAL.fullmatch(n)]
        frequent = _most_frequent(Counter(counts))
        tally = Tally(sum(counts.values()), words, frequent, [*lowest.values()], numerals)
        return codes[indices], tally

    def _name_and_code(self, text: str) -> tuple[str, float]:
        return (name := self.name_of(text)), _code(name)

    def name_of(self, text: str) -> str:
        """That of the cell's level, or "" for a gap."""
        name = " ".join(unicodedata.normalize("NFKC", text).casefold().split()).strip('"')
        if whole := _WHOLE_NUMBER.fullmatch(name):
            name = whole[1]
        name = _SYNONYMS.get(name, name)
        if name in self._levels:
            return name
        if name in _GAPS and not self._keeps_words:
            return ""
        if answer := self._answers.get(ANSWERS.get(name)):
            return answer
        if self._is_later and len(alike := self._padded.get(bare := _without_zeros(name), [])) == 1:
            return alike[0] if bare in (name, alike[0]) else name
        return name


def first_levels(text: pa.Array, form: Format) -> tuple[str, ...]:
    """The commonest levels in a sample of the first table, with one name for yes and for no."""
    levels = LevelReader(form, is_typed=form.is_literal, is_later=False, is_categorical=False)
    counts = Counter[str]()
    for one in text.drop_null().value_counts().to_pylist():
        counts[levels.name_of(one["values"])] += one["counts"]
    del counts[""]
    names = [name for name, _ in counts.most_common(TALLIED_LEVELS)]
    is_numbered = all(name.lstrip("+-").isdecimal() for name in names)
    if _are_answers(names) and _has_yes_and_no(names) and not is_numbered:
        names = [{True: "yes", False: "no", None: name}[ANSWERS.get(name)] for name in names]
    return tuple(sorted(set(names)))


def level_codes(names: Iterable[str]) -> Array:
    """Hashes that a float64 holds exactly, so that workers need no common list. NaN for a gap."""
    return np.array([*map(_code, names)], np.float64)


def _are_answers(names: Collection[str]) -> bool:
    """Whether levels are yes and no, and perhaps "maybe". Beside "m", an "f" is no answer."""
    if not (others := [name for name in names if name not in ANSWERS]):
        return True
    are_words = all(len(name) > 2 and name[0].isalpha() for name in others)
    return are_words and len(others) <= 2 and _has_yes_and_no(names)


def _has_yes_and_no(names: Collection[str]) -> bool:
    return {True, False} <= {*map(ANSWERS.get, names)}


def _without_zeros(name: str) -> str:
    return _LEADING_ZEROS.sub(r"\1", name)


def _most_frequent(counts: Counter[str]) -> dict[str, int]:
    if len(counts) <= TALLIED_LEVELS:
        return dict(counts)
    *kept, (_, cut) = counts.most_common(TALLIED_LEVELS + 1)
    return {name: count - cut for name, count in kept if count > cut}


def _code(name: str) -> float:
    digest = hashlib.blake2b(name.encode(), digest_size=_CODE_BYTES).digest()
    return int.from_bytes(digest) if name else np.nan
