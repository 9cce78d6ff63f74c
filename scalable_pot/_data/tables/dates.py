"""Dates, times of day and durations, typed or as text, as seconds."""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, timedelta
from functools import lru_cache, partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from scalable_pot._data.tables.numerals import without_usual_gaps
from scalable_pot._data.tables.options import DATE_ORDERS
from scalable_pot._data.tables.part import BadCellError, Format, Kind, is_text, tidied
from scalable_pot._types import Array

DAY = 86_400

_CLOCK = r"(\d{1,6}):([0-5]\d)(?::([0-5]\d(?:[.,]\d+)?))? ?([ap]m)?"
_ZONE = r" ?(?:z|utc|gmt)? ?(?:([-+])(\d\d):?(\d\d)?)?"
_MOMENT = re.compile(rf"(\w[\w\-/., ]{{4,28}}?)(?:(?:t|,? +){_CLOCK}{_ZONE})?")
_SPAN = re.compile(rf"(?:(-?\d{{1,9}}) days?,? ?)?(?:([-+]?){_CLOCK})?")
_MONTH = re.compile(r"(19|20)\d\d[-/]\d\d")
_CLEAR_FORMATS = "%Y %m %d", "%d %b %Y", "%d %b %y", "%b %d %Y", "%b %d %y", "%b %Y", "%Y %b %d"
_ORDERED_FORMATS = {
    None: (),
    "dmy": ("%d %m %Y", "%d %m %y"),
    "mdy": ("%m %d %Y", "%m %d %y"),
    "ymd": ("%y %m %d",),
}
_UNITS = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}
_EPOCH = datetime(1970, 1, 1)
_EXAMPLES = {"date": "2024-01-31", "time": "13:30:00", "duration": "2 days 13:30:00"}


def typed_kind(kind: pa.DataType) -> Kind | None:
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        return "date"
    return "time" if pa.types.is_time(kind) else "duration" if pa.types.is_duration(kind) else None


def text_kind(text: str) -> Kind | None:
    """What a tidied cell can be read as."""
    if any(_moment(text, order) is not None for order in DATE_ORDERS):
        return "date"
    if (seconds := _span(text)) is None:
        return None
    return "time" if 0 <= seconds <= DAY and "day" not in text else "duration"


def likely_orders(texts: list[str]) -> list[str]:
    """The orders of day, month and year that fit most of these dates; none if all read alike."""
    readings = {order: [_moment(text, order) for text in texts] for order in DATE_ORDERS}
    fewest = min(reading.count(None) for reading in readings.values())
    orders = [order for order, reading in readings.items() if reading.count(None) == fewest]
    return orders if len({tuple(readings[order]) for order in orders}) > 1 or not orders[1:] else []


def read_seconds(cells: pa.Array, form: Format) -> Array:
    """Seconds since 1970 in UTC, since midnight, or in all; NaN for a gap."""
    if is_text(cells.type):
        return _parse(cells, form)
    if cells.null_count == len(cells):
        return np.full(len(cells), np.nan)
    if (kind := typed_kind(cells.type)) is None or (kind == "date") != (form.kind == "date"):
        raise BadCellError(0, f"{cells.type} values are not {form.kind}s, as earlier ones are")
    if pa.types.is_date(cells.type):
        cells = cells.cast(pa.timestamp("ms"))
    ticks = cells.view(pa.int32() if cells.type.bit_width == 32 else pa.int64())
    # Whole seconds come out exactly, and so alike from any unit or spelling.
    whole, rest = np.divmod(ticks.fill_null(0).to_numpy(), int(_UNITS[cells.type.unit]))
    seconds = whole + rest / _UNITS[cells.type.unit]
    return np.where(cells.is_null().to_numpy(zero_copy_only=False), np.nan, seconds)


def _parse(cells: pa.Array, form: Format) -> Array:
    read: Callable[[str], float | None] = _span
    if form.kind == "date":
        read, filled = partial(_moment, order=form.date_order), without_usual_gaps(cells)
        for zone in None, "UTC":
            with suppress(pa.ArrowInvalid):
                filled[:16].cast(pa.timestamp("us", zone))  # Arrow is slow to fail on many cells.
                return read_seconds(filled.cast(pa.timestamp("us", zone)), form)
    codes = tidied(cells).dictionary_encode()
    texts = codes.dictionary.to_pylist()
    seconds = [*map(read, texts)]
    if None in seconds:
        row = pc.index(codes.indices, seconds.index(None)).as_py()
        raise BadCellError(row, _explain(cells[row].as_py(), form))
    values: Array = pa.array(seconds, pa.float64()).take(codes.indices).to_numpy(False)
    return values


def _explain(cell: str, form: Format) -> str:
    if form.kind != "date" or text_kind(cell.strip().lower()) != "date":
        return (
            f"{cell[:40]!r} is not a {form.kind} such as {_EXAMPLES[form.kind]}; correct it, or "
            "name the column with Columns(categorical=...) or Columns(exclude=...)"
        )
    doubt = "can be read with day, month and year in several orders"
    if form.date_order:
        doubt = f"does not have day and month in the order {form.date_order!r} of the others"
    return (
        f"the date {cell!r} {doubt}; write dates as 2024-01-31, or name their order with "
        'Columns(date_order="dmy") or Columns(date_order="mdy")'
    )


def _moment(text: str, order: str | None) -> float | None:
    if not (match := _MOMENT.fullmatch(text)):
        return None
    date, *clock, sign, hours, minutes = match.groups()
    if (midnight := _midnight(date, order)) is None or not 0 <= (time := _clock(*clock)) <= DAY:
        return None
    offset = int(hours or 0) * 3600 + int(minutes or 0) * 60
    return midnight + time - (-offset if sign == "-" else offset)


@lru_cache(2**16)
def _midnight(date: str, order: str | None) -> float | None:
    words = re.split(r"[-/., ]+", f"{date}-01" if _MONTH.fullmatch(date) else date)
    if not 2 <= len(words) <= 3 or not any(map(str.isdecimal, words)):
        return None
    if words[0] == words[1] and len(words[-1]) == 4:  # as 01/01/2024, which needs no order
        order = "dmy"
    for spelling in (*_CLEAR_FORMATS, *_ORDERED_FORMATS[order]):
        for variant in {spelling, spelling.replace("%b", "%B")}:
            with suppress(ValueError):
                return (datetime.strptime(" ".join(words), variant) - _EPOCH) / timedelta(seconds=1)
    return None


def _span(text: str) -> float | None:
    if not (match := _SPAN.fullmatch(text)):
        return None
    days, sign, *clock = match.groups()
    return int(days or 0) * DAY + (-1 if sign == "-" else 1) * _clock(*clock)


def _clock(hours: str | None, minutes: str | None, seconds: str | None, half: str | None) -> float:
    hour = int(hours or 0) % 12 + 12 * (half == "pm") if half else int(hours or 0)
    return hour * 3600 + int(minutes or 0) * 60 + float((seconds or "0").replace(",", "."))
