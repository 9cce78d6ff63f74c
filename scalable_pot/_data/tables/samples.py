"""The first cells of a table's columns, fetched by the workers."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import pyarrow as pa

from scalable_pot._data.tables.ids import as_text
from scalable_pot._data.tables.numerals import tidied
from scalable_pot._data.tables.part import BadCellError, Part, is_text, plain, rows_per_piece
from scalable_pot._data.tables.selection import Request, select
from scalable_pot._data.tables.sources import Source

_SAMPLE_ROWS = 20_000


class Cells(NamedTuple):
    """Some cells of a column: their type, and their text if they have any."""

    type: pa.DataType
    text: pa.Array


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
