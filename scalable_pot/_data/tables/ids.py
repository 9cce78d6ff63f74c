"""The ids of rows: read exactly, and matched as people mean them."""

import re
from collections import defaultdict
from collections.abc import Iterable
from decimal import Decimal
from typing import NamedTuple

import dask.array as da
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from scalable_pot._data.blocking import block_rows, spans_of, split
from scalable_pot._data.matrices import BlockedArray
from scalable_pot._data.tables.part import BadCellError, as_text, plain
from scalable_pot._errors import InputError, log
from scalable_pot._execute.blocks import Blocks
from scalable_pot._execute.runner import Runner
from scalable_pot._types import Array, Ints

_EXACT_BELOW = 2.0**53  # Every integer below this is a float.
_EXPONENT = r"^-?\d(\.\d+[eE]\+?|[eE]\+)\d\d?$"  # As in 1e+05, and unlike the hash 1e05.
_SPREADSHEET_EXPONENT = re.compile(r"-?\d([.,]\d+)?E\+[1-9]\d")  # It keeps the digits on show.
_LONG_FLOAT = re.compile(r"-?\d{16,}\.0")
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
_GUARDED_FORMULA = re.compile(r"'\s*[-=+@]")
_NAMED = 5


class Located(NamedTuple):
    rows: Ints  # Those that have a wanted id, ascending.
    which: Ints  # For each of them its id's place among the wanted; the last, if there are several.
    unknown: list[str]  # The wanted ids that no row has.


def read_ids(cells: pa.Array) -> Array:
    """Integers as int64, and all else as str objects."""
    cells = plain(cells)
    if pa.types.is_integer(cells.type) and cells.type != pa.uint64() and not cells.null_count:
        found = cells.cast(pa.int64())
    else:
        found = as_text(cells)
    if cells.type == pa.float64():  # Such ids are written as floats, for their digits are in doubt.
        is_rounded = pc.greater_equal(pc.abs(cells), _EXACT_BELOW).fill_null(False)
        rounded = [*map(repr, cells.filter(is_rounded).to_pylist())]
        found = pc.replace_with_mask(found, is_rounded, pa.array(rounded, pa.string()))
    return np.asarray(found)


def ids_of(columns: Iterable[pa.ChunkedArray], origin: str) -> Array:
    """The ids in these runs of cells, as one array."""
    try:
        pieces = [read_ids(column.combine_chunks()) for column in columns]
    except BadCellError as bad:
        raise InputError(f"the ids in {origin} cannot be read: {bad.problem}") from None
    if any(piece.dtype.kind == "O" for piece in pieces):
        pieces = [as_objects(piece) for piece in pieces]
    return np.concatenate(pieces or [np.empty(0, np.int64)])


def as_objects(ids: Array) -> Array:
    return ids if ids.dtype.kind == "O" else ids.astype(str).astype(object)


def refuse_rounded(ids: Array, origin: str) -> None:
    """Such an id would match no row or, worse, its neighbour's."""
    if ids.dtype.kind not in "iu" and (rounded := next(filter(_is_rounded, ids.tolist()), None)):
        raise InputError(
            f"{origin} has ids such as {rounded!r}, which lost their last digits as floating-point "
            "numbers; save the ids as text, and have a spreadsheet import their column as text"
        )


def stems(ids: Array) -> pa.Array:
    """What all spellings of an id share, such as 7, 007 and 7.0. Null for an empty id."""
    return _stems(_spellings(ids))


def locate(
    ids: Array | da.Array | BlockedArray | None,
    wanted: Array,
    runner: Runner,
    *,
    rows: int,
    what: str | None = None,
) -> Located:
    """Find the wanted ids among those of a table of this many rows, in one pass.

    Without `ids`, rows go by their numbers. An id that no row has as it is spelled finds the one
    that it is another spelling of. Unknown ids draw a warning, in which `what` describes them.
    """
    spellings = _spellings(wanted)
    keys = _stems(spellings).drop_null().unique()
    hits: list[tuple[Ints, pa.Array]]
    if ids is None:
        numbers = {int(key or 0) for key in keys.to_pylist() if re.fullmatch("[0-9]*", key)}
        inside = np.array(sorted(number for number in numbers if number < rows), np.int64)
        hits = [(inside, _spellings(inside))]
    elif isinstance(ids, np.ndarray):
        hits = [_hits(ids, range(rows), keys)]
    else:
        spans = spans_of(rows, block_rows(rows, 1))
        blocks = split(ids, spans, runner).map(_hits, Blocks.of(spans), runner.share(keys))
        hits = runner.gather("Matching ids", blocks)

    found = pa.concat_arrays([own for _, own in hits]).dictionary_encode()
    present = found.dictionary.to_pylist()
    places, unknown = _pair_up(spellings.to_pylist(), set(present))
    if unknown and what:
        warn_of_unknown(unknown, len(spellings.drop_null().unique()), what)
    which = np.array([places.get(one, -1) for one in present], np.int64)[found.indices.to_numpy()]
    return Located(np.concatenate([own for own, _ in hits])[which >= 0], which[which >= 0], unknown)


def warn_of_unknown(unknown: list[str], total: int, what: str) -> None:
    named = ", ".join(map(repr, unknown[:_NAMED]))
    log.warning(
        "%d of the %d %s, such as %s, are not in the table", len(unknown), total, what, named
    )


def _spellings(ids: Array) -> pa.Array:
    """Ids as text, so that 7 in one table is "7", "7.0" or "7e+00" in another. Null if empty."""
    if ids.dtype.kind in "iu":
        return pa.array(ids).cast(pa.string())
    text = pc.utf8_trim_whitespace(pa.array(ids.astype(object, copy=False), pa.string()))
    if any(pc.match_substring(text, mark).true_count for mark in ".+"):
        text = pc.replace_substring_regex(text, r"^(-?\d+)\.0+$", r"\1")
        has_exponent = pc.match_substring_regex(text, _EXPONENT)
        in_full = [_in_full(number) for number in text.filter(has_exponent).to_pylist()]
        text = pc.replace_with_mask(text, has_exponent, pa.array(in_full, pa.string()))
    return pc.if_else(pc.equal(text, ""), None, text)


def _in_full(number: str) -> str:
    return number if _is_rounded(number) else f"{Decimal(number).normalize():f}"


def _is_rounded(text: str) -> bool:
    if _SPREADSHEET_EXPONENT.fullmatch(text):
        return True
    is_float = re.fullmatch(_EXPONENT, text) or _LONG_FLOAT.fullmatch(text)
    return bool(is_float) and abs(float(text)) >= _EXACT_BELOW


def _stems(spellings: pa.Array) -> pa.Array:
    """Cheap enough for every row, and coarser than `_bare`, which has the last word."""
    return pc.ascii_lower(pc.ascii_ltrim(spellings, "'+0 \t\r"))


def _hits(ids: Array, span: range, keys: pa.Array) -> tuple[Ints, pa.Array]:
    """The rows whose ids have one of these stems, and how those ids are spelled."""
    spellings = _spellings(ids)
    are_wanted = pc.is_in(_stems(spellings), keys, skip_nulls=True)
    places = np.flatnonzero(are_wanted.to_numpy(zero_copy_only=False))
    refuse_rounded(ids[places], "the table")
    return span.start + places, spellings.take(places)


def _pair_up(wanted: list[str | None], present: set[str]) -> tuple[dict[str, int], list[str]]:
    """For each present id that is wanted its last place among the wanted, and the unknown ids."""
    by_bare = defaultdict(list)
    for own in present:
        by_bare[_bare(own)].append(own)
    places, unknown = dict[str, int](), list[str]()
    for place, spelling in enumerate(wanted):
        if spelling is None:
            continue
        bare = _bare(spelling)
        # One of the two must have lost something: 07 and 007 are different ids.
        alike = [other for other in by_bare.get(bare, ()) if bare in (spelling, other)]
        if spelling in present or len(alike) == 1:
            places[spelling if spelling in present else alike[0]] = place
        else:
            unknown.append(spelling)
    return places, list(dict.fromkeys(unknown))


def _bare(spelling: str) -> str:
    """Without what other tools add or lose: zeros, an export's apostrophe, a UUID's case."""
    if _GUARDED_FORMULA.match(spelling):
        return spelling[1:].strip()
    if (digits := spelling.removeprefix("+")).isdecimal():
        return digits.lstrip("0") or "0"
    return spelling.lower() if _UUID.fullmatch(spelling) else spelling
