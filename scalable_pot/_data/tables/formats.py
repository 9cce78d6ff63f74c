"""What each feature column holds, judged from the first rows of a table."""

import logging
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from scalable_pot._data.tables.dates import likely_orders, text_kind, typed_kind
from scalable_pot._data.tables.levels import MANY_VALUES
from scalable_pot._data.tables.part import (
    BadCellError,
    Format,
    Kind,
    Part,
    as_text,
    is_text,
    plain,
    rows_per_piece,
    tidied,
)
from scalable_pot._data.tables.selection import Names, Request, Roles, select
from scalable_pot._data.tables.sources import Source

logger = logging.getLogger(__name__)

_TRIED_CELLS = 200
_DIGITS = r"(\d+|\d{1,3}([.,'\pZ\x{2019}]\d{3})+)([.,]\d*)?|[.,]\d+"
# With what accountants add, so that "$5" is reported as a number and does not become a category.
_BEFORE, _AFTER = r"""[-+('"=\x{2212}\p{Sc} ]*""", r"""[-)'"%\p{Sc}\pZ]*"""
_NUMBER = rf"^{_BEFORE}(({_DIGITS})(e[-+]?\d+)?|inf|infinity){_AFTER}$"
_SHORT_YEAR = r"^\w\w?\w?[-/. ]+\w+[-/., ]+([45]\d|6[0-8])( |$)"  # Read as 2040 to 2068.
_SERIAL_DAY = r"^(3[3-9]|4\d|50)\d{3}([.,]\d+)?$"  # From 1990 to 2039.
_WITH_UNIT = rf"^-?({_DIGITS}) \pL{{1,3}}$"
_SAMPLE_ROWS = 20_000


class Cells(NamedTuple):
    """Some cells of a column: their type, and their text if they have any."""

    type: pa.DataType
    text: pa.Array


def infer_formats(source: Source, roles: Roles, request: Request) -> tuple[Format, ...]:
    """One format for each feature of a first table."""
    kinds: dict[int, Kind] = dict.fromkeys(declared_categories(source, roles, request), "category")
    single = [at for at in roles.features if source.header.columns[at].length is None]
    samples = sample_cells(source, request, {roles.places[at] for at in single} - kinds.keys())
    kinds |= {place: _kind(sample) for place, sample in samples.items()}
    formats = [Format(kinds.get(place, "number")) for place in range(len(roles.order))]
    for place in (place for place, kind in kinds.items() if kind == "date"):
        orders = _orders(samples[place], request)
        formats[place] = Format("date", orders[0] if len(orders) == 1 else None)
        if pc.match_substring_regex(text_of(samples[place]), _SHORT_YEAR).true_count:
            logger.warning(
                "%s: years of two digits are read as 1969 to 2068; write any others in full",
                _where(source, roles, place),
            )
    for place, kind in kinds.items():
        if kind == "number" and _are_serial_days(samples[place]):
            logger.warning(
                "%s is read as numbers; if they are a spreadsheet's dates, save them "
                "like 2024-01-31, so that weekdays and seasons count too",
                _where(source, roles, place),
            )
    return tuple(formats)


def match_formats(
    source: Source, roles: Roles, request: Request, like: tuple[Format, ...]
) -> tuple[Format, ...]:
    """The kinds of an earlier table, in this table's own spelling."""
    formats = [Format(encoding.kind) for encoding in like]
    request = replace(request, formats=tuple(formats))
    wanted = {place for place, form in enumerate(formats) if form.kind == "date"}
    for place, sample in sample_cells(source, request, wanted).items():
        earlier, where = like[place], _where(source, roles, place)
        if len(orders := _orders(sample, request)) == 1:
            formats[place] = Format("date", orders[0])
        elif earlier.date_order in orders:
            formats[place] = Format("date", earlier.date_order)
            logger.warning(
                "%s: no date tells day from month, so they are read in the order %r of the other "
                "data; if that is wrong, pass Columns(date_order=...)",
                where,
                earlier.date_order,
            )
    return tuple(formats)


def declared_categories(source: Source, roles: Roles, request: Request) -> set[int]:
    names = Names.of(source.header)
    found = [names.one(name, "categorical") for name in request.options.categorical]
    single = [at for at in found if source.header.columns[at].length is None]
    return {roles.places[at] for at in single if at in roles.places}


def _where(source: Source, roles: Roles, place: int) -> str:
    at = next(at for at, first in roles.places.items() if first == place)
    return f"{source.header.origin}, column {source.header.columns[at].name!r}"


def _kind(sample: list[Cells]) -> Kind:
    if kind := next(filter(None, (typed_kind(cells.type) for cells in sample)), None):
        return kind
    text = text_of(sample)
    with suppress(pa.ArrowInvalid):
        text[:_TRIED_CELLS].cast(pa.float64())  # Arrow is slow to fail on many cells.
        text.cast(pa.float64())
        return "number"
    text = tidied(text).drop_null()
    is_number = pc.match_substring_regex(text, _NUMBER)
    if pc.all(pc.or_(is_number, pc.is_in(text, pa.array(["true", "false"]))), min_count=0).as_py():
        return "number"
    tried = [text_kind(cell) for cell in text[:: 1 + len(text) // _TRIED_CELLS].to_pylist()]
    if 2 * tried.count(None) < len(tried):
        return "date" if "date" in tried else "duration" if "duration" in tried else "time"
    if any(pa.types.is_dictionary(cells.type) for cells in sample):
        return "category"
    # Stray words do not make a category, even where one such word fills most of the column.
    values = text.unique()
    numbers = values.filter(pc.match_substring_regex(values, f"{_NUMBER}|{_WITH_UNIT}"))
    are_most_values = len(numbers) > max(MANY_VALUES, len(values) / 2)
    return "number" if are_most_values or 2 * is_number.true_count >= len(text) else "category"


def _are_serial_days(sample: list[Cells]) -> bool:
    text = text_of(sample)
    if len(text) < MANY_VALUES or not (text[0].as_py() or "4").startswith(("3", "4", "5")):
        return False
    is_serial = pc.match_substring_regex(tidied(text), _SERIAL_DAY)
    return is_serial.true_count >= MANY_VALUES and not is_serial.false_count


def _orders(sample: list[Cells], request: Request) -> list[str]:
    if request.options.date_order:
        return [request.options.date_order]
    text = tidied(text_of(sample)).drop_null()
    days = pc.extract_regex(text, r"^(?P<day>\d\d?[-/. ]+\d\d?[-/. ]+\d+)").drop_null()
    return likely_orders(days.field(0).unique().to_pylist())


def text_of(sample: list[Cells]) -> pa.Array:
    return pa.concat_arrays([cells.text for cells in sample])


def sample_cells(source: Source, request: Request, places: set[int]) -> dict[int, list[Cells]]:
    """The first rows, however they are cut into parts, and later ones where those are empty."""
    samples: dict[int, list[Cells]] = defaultdict(list)
    wanted, first = min(_SAMPLE_ROWS, rows_per_piece(len(places) or 1)), 0
    while places and wanted and first < len(source):
        numbers = range(first, min(4 * first + 1, len(source)))
        work = partial(_first_rows, request=request, places=places, rows=wanted)
        for found in source.map("Sampling the table", work, numbers):
            for rows, batch in found:
                for place, cells in batch.items():
                    samples[place].append(cells._replace(text=cells.text[:wanted]))
                wanted -= min(rows, wanted)
        first = numbers.stop
    if not wanted and (empty := {place for place in places if _are_empty(samples[place])}):
        work_on = partial(_first_values, request=request, places=empty)
        for values in source.map("Sampling the table", work_on):
            for place in empty & values.keys():
                samples[place].append(values[place])
                empty.remove(place)
    return samples


def _first_rows(
    part: Part, _: int, request: Request, places: set[int], rows: int
) -> list[tuple[int, dict[int, Cells]]]:
    found = []
    for length, batch in _batches(part, request, places, rows):
        found.append((length, batch))
        if (rows := rows - length) <= 0:
            break
    return found


def _first_values(part: Part, _: int, request: Request, places: set[int]) -> dict[int, Cells]:
    found: dict[int, Cells] = {}
    for _, batch in _batches(part, request, places, rows_per_piece(len(places))):
        for place, cells in batch.items():
            if place not in found and not _are_empty([cells]):
                found[place] = cells._replace(text=tidied(cells.text).drop_null()[:_SAMPLE_ROWS])
        if len(found) == len(places):
            break
    return found


def _batches(
    part: Part, request: Request, places: set[int], rows: int
) -> Iterator[tuple[int, dict[int, Cells]]]:
    if (header := part.header()) is None:
        return
    wanted = {at: place for at, place in select(header, request).places.items() if place in places}
    categories = {place for place, form in enumerate(request.formats) if form.kind == "category"}
    for batch in part.batches(list(wanted), rows):
        length = max(map(len, batch.cells.values()), default=0)
        cells = {wanted[at]: column for at, column in batch.cells.items()}
        yield length, {at: _cells(cells[at], is_category=at in categories) for at in cells}


def _cells(cells: pa.Array, *, is_category: bool) -> Cells:
    values = plain(cells)
    if is_category:
        with suppress(BadCellError):  # Staging names the cell.
            values = as_text(values)
    if is_text(values.type):
        return Cells(cells.type, pa.concat_arrays([values]))  # A slice would pickle its parent.
    kind = pa.null() if values.null_count == len(values) else values.type
    return Cells(kind, pa.array([], pa.string()))


def _are_empty(sample: list[Cells]) -> bool:
    def is_empty(kind: pa.DataType, text: pa.Array) -> bool:
        if not len(text):
            return bool(pa.types.is_null(kind))
        return not tidied(text[:1])[0].is_valid and tidied(text).null_count == len(text)

    return all(is_empty(*cells) for cells in sample)
