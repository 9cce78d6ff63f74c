"""What each feature column holds, judged from the first rows of a table."""

import re
from collections import ChainMap, Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import fields, replace
from functools import partial
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from scalable_pot._data.tables.dates import (
    clock_unit,
    likely_century,
    likely_orders,
    text_kind,
    typed_kind,
)
from scalable_pot._data.tables.levels import MANY_VALUES, first_levels
from scalable_pot._data.tables.numerals import PAIRS, is_currency, units_of
from scalable_pot._data.tables.part import (
    ANSWERS,
    BadCellError,
    Format,
    TablePart,
    any_match,
    as_text,
    is_text,
    matching,
    plain,
    rows_per_piece,
    tidied,
)
from scalable_pot._data.tables.selection import Names, Request, Roles, select
from scalable_pot._data.tables.sources import Source
from scalable_pot._errors import log
from scalable_pot._types import Ints

_SAMPLE_ROWS = 20_000
_TRIED_CELLS = 200
_MOST_UNITS = 5  # More endings than this make codes, such as the seats 12A to 12F.
# A spreadsheet's count of days, from 1990 to 2039, or a date without its dashes, as 20240131.
_NUMBERED_DAY = r"^((3[3-9]|4\d|50)\d{3}([.,]\d+)?|(19|20)\d\d(0\d|1[012])[0-3]\d(\d{6})?)$"
_WITH_UNIT = r"^\W*\d+([.,]\d+ ?| )\pL{1,7}$"
_CLASS = (  # 3+, <5, 2-10, 5 or more
    r"\d ?\+|[<>≤≥]=? ?\W?\d|^[\[(].*, ?-?[\di].*\]$|^\[.*\)$"
    r"|\d\pL?\W? ?(-|\x{2013}|to) ?\W?\d+\W?( ?\pL+)?$"
    r"|(\b|\d)(more|less|over|under|plus|above|below|older)\b"
)
# What is meant as a quantity, even if it makes no number: "5", ~5, 120/80, 5 ft 11, 5 ± 1
_QUANTITY = (
    r"""^["'=~≈ ]*[-+]?\p{Nd}[\p{Nd},]*(\.\p{Nd}*)?["' ]*$"""
    r"""|^(\d+ )?[\d.]+( ?[/'\x{d7}±] ?| \pL{1,4} )[\d.]+\W*\pL{0,4}$"""
)


def infer_formats(source: Source, roles: Roles, request: Request) -> tuple[Format, ...]:
    """One format for each feature of a first table."""
    columns, is_typed = source.header.columns, source.header.delimiter is None
    single = {roles.places[at]: columns[at] for at in roles.features if not columns[at].length}
    stated = {place for place, column in single.items() if column.is_categorical}
    stated |= declared_categories(source, roles, request)
    formats = [Format("category" if at in stated else "number") for at in range(len(roles.order))]
    samples = _sample_cells(source, replace(request, formats=tuple(formats)), set(single))
    for place, sample in samples.items():
        column, form, text = single[place], formats[place], _text_of(sample)
        if form.kind != "category":
            types = (cells.type for cells in sample if cells.null_count < len(cells))
            kind = next(filter(None, map(typed_kind, types)), None)
            is_stated_text = is_typed and not column.on_request  # which a folder's key is not
            form = Format(kind) if kind else _text_format(text, is_typed=is_stated_text)
            if doubt := _doubt(form, text):
                log.warning("%s, column %r %s", source.header.origin, column.name, doubt)
        if form.kind == "category":
            form = replace(form, is_literal=is_typed)
            form = replace(form, levels=first_levels(text, form))
        elif form.kind == "date":
            form = _spelled_as(Format("date", century=None), text, request)
        elif form.kind != "number":
            form = _spelled_as(Format(form.kind, unit="h:m:s"), text, request)
        formats[place] = form
    return tuple(formats)


def match_formats(
    source: Source, roles: Roles, request: Request, like: Sequence[Format]
) -> tuple[Format, ...]:
    """The formats of an earlier table, with this table's own spelling of dates and times."""
    formats = [Format(*(getattr(form, field.name) for field in fields(Format))) for form in like]
    wanted = {at for at, form in enumerate(formats) if form.kind not in ("number", "category")}
    names = {place: source.header.columns[at].name for at, place in roles.places.items()}
    request = replace(request, formats=tuple(formats))
    for place, sample in _sample_cells(source, request, wanted).items():
        earlier, text = formats[place], _text_of(sample)
        formats[place] = form = _spelled_as(earlier, text, request)
        if not form.date_order and earlier.date_order in likely_orders(tidied(text).drop_null()):
            formats[place] = replace(form, date_order=earlier.date_order)
            log.warning(
                "%s, column %r: no date tells day from month, so they are read in the order %r of "
                "the other data; if that is wrong, pass Columns(date_order=...)",
                source.header.origin,
                names[place],
                earlier.date_order,
            )
    return tuple(formats)


def declared_categories(source: Source, roles: Roles, request: Request) -> set[int]:
    names = Names.of(source.header)
    found = [names.one(name, "categorical") for name in request.options.categorical]
    single = [at for at in found if source.header.columns[at].length is None]
    return {roles.places[at] for at in single if at in roles.places}


def _text_format(cells: pa.Array, *, is_typed: bool) -> Format:
    """Text that looks like numbers or dates is of that kind, so that a stray cell is refused."""
    if is_typed and _padded_code(cells):
        return Format("category")
    with suppress(pa.ArrowInvalid):
        cells[:_TRIED_CELLS].cast(pa.float64())  # Arrow is slow to fail on many cells.
        cells.cast(pa.float64())
        return Format("number")
    text = tidied(cells).drop_null()
    values, counts = text.value_counts().flatten()
    if not len(values):
        return Format("category" if is_typed and any_match(cells, r"\pL") else "number")
    words = values.filter(pc.invert(pc.is_in(values, pa.array(["true", "false", "inf", "-inf"]))))
    if pc.all(pc.equal(units_of(words), ""), skip_nulls=False, min_count=0).as_py():
        return Format("number")
    if not pc.is_in(values, pa.array([*ANSWERS])).false_count or not any_match(values, r"\p{Nd}"):
        return Format("category")
    if kind := text_kind(text):
        return Format(kind)
    unit = _usual_unit(values, counts.to_numpy())
    return Format("category") if unit is None else Format("number", unit=unit)


def _usual_unit(values: pa.Array, cells: Ints) -> str | None:
    """The unit of quantities, "" if they have none; None for levels. `cells` counts each value."""
    pairs = matching(values, PAIRS)
    if 2 * len(pairs) > len(values) and (len(pairs) > MANY_VALUES or any_match(pairs, r"[ ,.]")):
        return ""
    units, counts = units_of(values).to_pylist(), Counter[str | None]()
    for unit, count in zip(units, cells.tolist(), strict=True):
        counts[unit] += count
    named = [unit for unit, _ in counts.most_common() if unit]
    signs = [unit for unit in named if unit == "%" or is_currency(unit)]
    usual = named[0] if named and (signs or 10 * counts[named[0]] >= counts[""]) else ""
    is_bare = np.asarray(pc.match_substring_regex(values, _QUANTITY))

    # Of many values most must be numbers, even where one stray word fills most of the column.
    if np.sum(is_bare | [unit is not None for unit in units]) > max(MANY_VALUES, len(values) / 2):
        endings = units_of(matching(values, r"^\d+\pL+$")).unique()
        return None if len(endings) > _MOST_UNITS else usual

    # A few values are levels, unless most cells are numbers and the others are no classes.
    # An ending is no unit in 4G or 2nd, nor in 4wd if there is also an fwd.
    is_code = any_match(values, r"^\d+\pL+$" if None in counts else r"^\d+(\pL|st|nd|rd|th)$")
    counted = named if len(named) == 1 and not is_code else signs
    numbers = cells[is_bare | [unit == "" or unit in counted for unit in units]].sum()
    return usual if 2 * numbers >= cells.sum() and not any_match(values, _CLASS) else None


def _spelled_as(form: Format, cells: pa.Array, request: Request) -> Format:
    """The format of dates or times, with what these cells tell of their spelling."""
    text = tidied(cells).drop_null()
    if form.kind != "date":
        is_settled = form.unit in ("m:s", "")  # In stores without one, two fields are h:m.
        return form if is_settled else replace(form, unit=clock_unit(text) or form.unit)
    orders = [request.options.date_order] if request.options.date_order else likely_orders(text)
    order = orders[0] if len(orders) == 1 else None
    return replace(form, date_order=order, century=form.century or likely_century(text, order))


def _padded_code(cells: pa.Array) -> str | None:
    """A cell such as 007, if all cells are digits."""
    digits = cells.filter(pc.ascii_is_decimal(cells))
    padded = digits.filter(pc.and_(pc.starts_with(digits, "0"), pc.not_equal(digits, "0")))
    is_code = len(padded) and len(digits) == len(cells) - tidied(cells).null_count
    return padded[0].as_py() if is_code else None


def _doubt(form: Format, text: pa.Array) -> str | None:
    """What to tell the user about a column that may be meant in another way."""
    if form.kind == "category":
        values = tidied(text).drop_null().unique()
        alike = matching(values, r"^\W*\d|\b(19|20)\d\d\b|\d[.,]\d\d$")
        if len(alike) <= MANY_VALUES:  # Then only quantities in several units are remarkable.
            alike = values[:0] if any_match(values, _CLASS) else matching(values, _WITH_UNIT)
        if len(alike) > len(values) / 2:
            return (
                f"is read as a category, though it has cells such as {alike[0].as_py()[:40]!r}; "
                "if they are numbers or dates, write them like 1234.5 or 2024-01-31"
            )
    elif form.kind == "number" and len(code := _padded_code(text) or "") > 2:
        return (
            f"is read as numbers, though it has cells such as {code[:40]!r}; "
            "if they are codes, name it with Columns(categorical=...)"
        )
    elif form.kind == "number" and _are_numbered_days(text):
        return (
            "is read as numbers; if they are dates, save them like 2024-01-31, "
            "so that weekdays and seasons count too"
        )
    return None


def _are_numbered_days(text: pa.Array) -> bool:
    if len(text) < MANY_VALUES or not re.match(rf"{_NUMBERED_DAY}|$", text[0].as_py() or ""):
        return False
    is_day = pc.match_substring_regex(tidied(text), _NUMBERED_DAY)
    return is_day.true_count >= MANY_VALUES and not is_day.false_count


def _sample_cells(source: Source, request: Request, places: set[int]) -> dict[int, list[pa.Array]]:
    """The first rows, however they are cut into parts, and later ones where those are empty."""
    samples: dict[int, list[pa.Array]] = defaultdict(list)
    wanted = min(_SAMPLE_ROWS, rows_per_piece(len(places) or 1))
    for numbers in source.waves() if places else ():
        work = partial(_first_rows, request=request, places=places, rows=wanted)
        for batch in chain(*source.map("Sampling the table", work, numbers)):
            for place, cells in batch.items():
                samples[place].append(cells[:wanted])
            wanted -= min(max(map(len, batch.values())), wanted)
        if not wanted:
            break
    for numbers in () if wanted else source.waves(source.runner.threads):
        if not (empty := {at for at in places if all(map(_is_empty, samples[at]))}):
            break
        search = partial(_first_values, request=request, places=empty)
        found = ChainMap(*source.map("Sampling the table", search, numbers))  # The first counts.
        samples |= {place: [*samples[place], cells] for place, cells in found.items()}
    return samples


def _first_rows(
    part: TablePart, _: int, request: Request, places: set[int], rows: int
) -> list[dict[int, pa.Array]]:
    found = []
    for batch in _batches(part, request, places, rows):
        found.append(batch)
        if (rows := rows - max(map(len, batch.values()))) <= 0:
            break
    return found


def _first_values(
    part: TablePart, _: int, request: Request, places: set[int]
) -> dict[int, pa.Array]:
    found: dict[int, pa.Array] = {}
    for batch in _batches(part, request, places, rows_per_piece(len(places))):
        for place, cells in batch.items():
            if place not in found and not _is_empty(cells):
                values = tidied(cells) if is_text(cells.type) else cells
                found[place] = values.drop_null()[:_SAMPLE_ROWS]
        if len(found) == len(places):
            break
    return found


def _batches(
    part: TablePart, request: Request, places: set[int], rows: int
) -> Iterator[dict[int, pa.Array]]:
    """The cells of these features by their place, and those of known categories as text."""
    if (header := part.header()) is None:
        return
    wanted = {at: place for at, place in select(header, request).places.items() if place in places}
    for batch in part.batches(list(wanted), rows):
        found = {wanted[at]: plain(cells) for at, cells in batch.cells.items()}
        for place, cells in found.items():
            if request.formats[place].kind == "category":
                with suppress(BadCellError):  # Staging names the cell.
                    cells = as_text(cells)
            found[place] = pa.concat_arrays([cells])  # A slice would pickle its parent.
        yield found


def _text_of(sample: list[pa.Array]) -> pa.Array:
    text = [cells for cells in sample if is_text(cells.type)]
    return pa.chunked_array(text, pa.string()).combine_chunks()


def _is_empty(cells: pa.Array) -> bool:
    if not is_text(cells.type):
        return bool(cells.null_count == len(cells))
    return not len(tidied(cells[:1]).drop_null()) and tidied(cells).null_count == len(cells)
