"""What each feature column holds, judged from the first rows of a table."""

import logging
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from scalable_pot._data.tables.dates import likely_orders, text_kind, typed_kind
from scalable_pot._data.tables.layout import Encoding
from scalable_pot._data.tables.levels import level_name
from scalable_pot._data.tables.numerals import tidied
from scalable_pot._data.tables.part import Part, is_text, plain, rows_per_piece
from scalable_pot._data.tables.selection import Format, Kind, Names, Request, Selection, select
from scalable_pot._data.tables.sources import Source

logger = logging.getLogger(__name__)

_SAMPLE_ROWS = 20_000
_TRIED_CELLS = 200
_MANY_VALUES = 20
_DIGITS = r"(\d+|\d{1,3}([.,'\pZ\x{2019}]\d{3})+)([.,]\d*)?|[.,]\d+"
# With what accountants add, so that "$5" is reported as a number and does not become a category.
_NUMBER = rf"^[-+(\x{{2212}}\p{{Sc}} ]*(({_DIGITS})(e[-+]?\d+)?|inf|infinity)[-)%\p{{Sc}}\pZ]*$"
_WITH_UNIT = rf"^-?({_DIGITS}) \pL{{1,3}}$"


class _Cells(NamedTuple):
    """Some cells of a column: their type, and their text if they have any."""

    type: pa.DataType
    text: pa.Array


def infer_formats(source: Source, selection: Selection, request: Request) -> tuple[Format, ...]:
    """One format for each feature of a first table."""
    kinds: dict[int, Kind] = dict.fromkeys(
        declared_categories(source, selection, request), "category"
    )
    single = [at for at in selection.features if source.header.columns[at].length is None]
    samples = _sample(source, request, {selection.places[at] for at in single} - kinds.keys())
    kinds |= {place: _kind(sample) for place, sample in samples.items()}
    formats = [Format(kinds.get(place, "number")) for place in range(len(selection.order))]
    for place in (place for place, kind in kinds.items() if kind == "date"):
        orders = _orders(samples[place], request)
        formats[place] = Format("date", orders[0] if len(orders) == 1 else None)
    return tuple(formats)


def match_formats(
    source: Source, selection: Selection, request: Request, like: tuple[Encoding, ...]
) -> tuple[Format, ...]:
    """The kinds of an earlier table, in this table's own spelling."""
    formats = [Format(encoding.kind) for encoding in like]
    names = {place: source.header.columns[at].name for at, place in selection.places.items()}
    wanted = {place for place, form in enumerate(formats) if form.kind in ("date", "category")}
    for place, sample in _sample(source, request, wanted).items():
        earlier, where = like[place], f"{source.header.origin}, column {names[place]!r}"
        if earlier.kind == "category":
            _warn_of_new_levels(where, _text(sample), earlier)
        elif len(orders := _orders(sample, request)) == 1:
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


def declared_categories(source: Source, selection: Selection, request: Request) -> set[int]:
    names = Names.of(source.header)
    found = [names.one(name, "categorical") for name in request.options.categorical]
    single = [at for at in found if source.header.columns[at].length is None]
    return {selection.places[at] for at in single if at in selection.places}


def _kind(sample: list[_Cells]) -> Kind:
    if kind := next(filter(None, (typed_kind(cells.type) for cells in sample)), None):
        return kind
    text = _text(sample)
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
    are_most_values = len(numbers) > max(_MANY_VALUES, len(values) / 2)
    return "number" if are_most_values or 2 * is_number.true_count >= len(text) else "category"


def _orders(sample: list[_Cells], request: Request) -> list[str]:
    if request.options.date_order:
        return [request.options.date_order]
    text = tidied(_text(sample)).drop_null()
    days = pc.extract_regex(text, r"^(?P<day>\d\d?[-/. ]+\d\d?[-/. ]+\d+)").drop_null()
    return likely_orders(days.field(0).unique().to_pylist())


def _warn_of_new_levels(where: str, text: pa.Array, earlier: Encoding) -> None:
    names = {level_name(cell) for cell in text.drop_null().unique().to_pylist()} - {""}
    if names and earlier.levels and not earlier.rare and names.isdisjoint(earlier.levels):
        logger.warning(
            "%s shares no category with the other data: it has %r where that has %r",
            where,
            min(names)[:40],
            earlier.levels[0][:40],
        )


def _text(sample: list[_Cells]) -> pa.Array:
    return pa.concat_arrays([cells.text for cells in sample])


def _sample(source: Source, request: Request, places: set[int]) -> dict[int, list[_Cells]]:
    """The first rows, however they are cut into parts, and later ones where those are empty."""
    samples: dict[int, list[_Cells]] = defaultdict(list)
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
) -> list[tuple[int, dict[int, _Cells]]]:
    found = []
    for length, batch in _batches(part, request, places, rows):
        found.append((length, batch))
        if (rows := rows - length) <= 0:
            break
    return found


def _first_values(part: Part, _: int, request: Request, places: set[int]) -> dict[int, _Cells]:
    found: dict[int, _Cells] = {}
    for _, batch in _batches(part, request, places, rows_per_piece(len(places))):
        for place, cells in batch.items():
            if place not in found and not _are_empty([cells]):
                found[place] = cells._replace(text=tidied(cells.text).drop_null()[:_SAMPLE_ROWS])
        if len(found) == len(places):
            break
    return found


def _batches(
    part: Part, request: Request, places: set[int], rows: int
) -> Iterator[tuple[int, dict[int, _Cells]]]:
    if (header := part.header()) is None:
        return
    wanted = {at: place for at, place in select(header, request).places.items() if place in places}
    for batch in part.batches(list(wanted), rows):
        length = max(map(len, batch.cells.values()), default=0)
        yield length, {wanted[at]: _cells(cells) for at, cells in batch.cells.items()}


def _cells(cells: pa.Array) -> _Cells:
    values = plain(cells)
    if is_text(values.type):
        return _Cells(cells.type, pa.concat_arrays([values]))  # A slice would pickle its parent.
    kind = pa.null() if values.null_count == len(values) else values.type
    return _Cells(kind, pa.array([], pa.string()))


def _are_empty(sample: list[_Cells]) -> bool:
    def is_empty(kind: pa.DataType, text: pa.Array) -> bool:
        if not len(text):
            return bool(pa.types.is_null(kind))
        return not tidied(text[:1])[0].is_valid and tidied(text).null_count == len(text)

    return all(is_empty(*cells) for cells in sample)
