"""Dates, times of day and durations, typed or as text, as seconds."""

import re
import zoneinfo
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from functools import cache, lru_cache, partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from dateutil import parser

from scalable_pot._data.tables.part import (
    BadCellError,
    Format,
    Kind,
    any_match,
    is_text,
    matching,
    tidied,
    without_usual_gaps,
)
from scalable_pot._data.tables.selection import DATE_ORDERS
from scalable_pot._types import Array

DAY = 86_400

_CLOCK = (  # hours, then minutes and perhaps seconds unless it is "3 pm", then a or p
    r"(\d{1,6})(?::([0-5]\d)(?::([0-5]\d(?:[.,]\d+)?))?|(?= ?[ap]\.?m\b))(?:\s?([ap])\.?m\b\.?)?"
)
# An offset's sign, hours and minutes, and a name, which counts only where there is no offset.
_ZONE = r" ?(?:z|utc|gmt)? ?(?:([-+])(\d\d?):?(\d\d)?)? ?([\[(]?[a-z]\D{,40}?)?"
# A day, a clock, a zone and, as C and Java print it, a year that comes last.
_MOMENT = re.compile(
    rf"\[?(\d+[-/.]\d+[-/.]\d+|\w.{{4,40}}?)"
    rf"(?:(?:(?<=\d)[t:]|,? +(?:at )?){_CLOCK}{_ZONE}( \d{{4}})?)?\]?"
)
_SPAN = re.compile(rf"(?:(-?\d{{1,9}}) days?,? ?)?(?:([-+]?){_CLOCK})?")
_TWO_FIELDS = r"^-?\d{1,6}:[0-5]\d$"
_THREE_FIELDS = r":\d\d:\d\d"
_LENGTH = r"(\d{1,9}(?:\.\d+)?) ?(d(?:ays?)?|h(?:rs?|ours?)?|m(?:in(?:ute)?s?)?|s(?:ec(?:ond)?s?)?)"
# PT1H30M, 1h 30m
_IN_WORDS = re.compile(rf"(?:p(?:\d{{1,9}}d)?t)?(?:{_LENGTH},? ?){{1,4}}|p\d{{1,9}}d")
_SECONDS_IN = {"d": DAY, "h": 3600, "m": 60, "s": 1}
_PERIODS = {  # are read as their first day
    r"((?:19|20)\d\d)[-/m](\d\d)": r"\1-\2-01",
    r"(\d\d?)[-/]((?:19|20)\d\d)": r"\2-\1-01",
    r"(\d{4}-\d\d-\d\d)/\d{4}-\d\d-\d\d": r"\1",
}
_QUARTER = re.compile(r"(\d{4})[- ]?q([1-4])|q([1-4])[- ]?(\d{4})")
_NAMES = parser.parserinfo()
_MONTHS = "|".join(name.lower() for names in _NAMES.MONTHS for name in names)
_LIKE_A_DATE = (  # in digits, with a month in any language, or with no year
    rf"\d{{4}}[-/.]\d\d?[-/.]\d\d?(\D|$)|(^| )\d\d?[-/.]\d\d?[-/.]\d{{4}}|\d\d?:\d\d:\d\d"
    rf"|^(\pL+\W+)?(\d\d?\W*(de )?\pL{{3,}}\W*(de )?|\pL{{3,}}\W+\d\d?,\s*)(19|20)\d\d\b"
    rf"|^\d\d?-\pL{{3}}-\d\d\b|^(\pL+\W+)?(\d+(st|nd|rd|th)?\W*({_MONTHS})\b|({_MONTHS})\W*\d)"
)
_DOUBTFUL_YEARS = range(40, 69)
_TRIED_CELLS = 200
_UNITS = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}
_EPOCH = datetime(1970, 1, 1)
_EXAMPLES = {"date": "2024-01-31", "time": "13:30:00", "duration": "2 days 13:30:00"}


def typed_kind(kind: pa.DataType) -> Kind | None:
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        return "date"
    return "time" if pa.types.is_time(kind) else "duration" if pa.types.is_duration(kind) else None


def is_date(text: str) -> bool:
    return any(_moment(text, Format("date", order)) is not None for order in DATE_ORDERS)


def text_kind(text: pa.Array) -> Kind | None:
    """What most of these tidied cells hold. They may only look like dates, and be refused."""
    text = text[:: 1 + len(text) // _TRIED_CELLS]
    kinds = [*map(_cell_kind, text.to_pylist())]
    if 2 * kinds.count(None) < len(kinds):
        return "date" if "date" in kinds else "duration" if "duration" in kinds else "time"
    return "date" if 2 * len(matching(text, _LIKE_A_DATE)) > len(text) else None


def likely_orders(text: pa.Array) -> list[str]:
    """The orders of day, month and year that fit most of these dates; none if all read alike."""
    days = [day for day in _days(text) if not any(map(_NAMES.month, _words(day)))]
    readings = {order: [_day(day, order) for day in days] for order in DATE_ORDERS}
    fewest = min(reading.count(None) for reading in readings.values())
    orders = [order for order, reading in readings.items() if reading.count(None) == fewest]
    return orders if len({tuple(readings[order]) for order in orders}) > 1 or not orders[1:] else []


def likely_century(text: pa.Array, order: str | None) -> int | None:
    """The years "40" to "68" are past if they lead on to the 1970s, and none leads up to them."""
    days = (_day(day, order) for day in _days(text) if not re.search(r"\d{4}", day))
    decades = {day.year % 100 // 10 for day in days if day}
    return 1900 if 7 in decades and 3 not in decades else None


def clock_unit(text: pa.Array) -> str:
    """Whether "12:30" is "h:m" or "m:s", where it matters: beside "1:02:03" it may be either."""
    short, long = matching(text, _TWO_FIELDS), matching(text, _THREE_FIELDS)
    if not len(long):
        return "h:m" if any_match(short, r"^(2[5-9]|[3-9]\d|\d{3,}):") else ""
    are_times_of_day = len(matching(short, r"^([01]?\d|2[0-4]):")) == len(short)
    if not len(short) or (are_times_of_day and any_match(long, r"^[12]\d:")):
        return ""
    is_clear = any_match(short, r"^(2[5-9]|[3-5]\d):") and not any_match(long, r"^[1-9]\d+:")
    return "m:s" if is_clear else "h:m"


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
    read: Callable[[str], float | None] = partial(_span, unit=form.unit)
    if form.kind == "date":
        read, filled = partial(_moment, form=form), without_usual_gaps(cells)
        for zone in None, "UTC":
            with suppress(pa.ArrowInvalid):
                filled[:16].cast(pa.timestamp("us", zone))  # Arrow is slow to fail on many cells.
                return read_seconds(filled.cast(pa.timestamp("us", zone)), form)
    codes = tidied(cells).dictionary_encode()
    seconds = [*map(read, codes.dictionary.to_pylist())]
    if None in seconds:
        row = pc.index(codes.indices, seconds.index(None)).as_py()
        raise BadCellError(row, _explain(cells[row].as_py(), form))
    return np.asarray(pa.array(seconds, pa.float64()).take(codes.indices))


def _explain(cell: str, form: Format) -> str:
    text, shown = cell.strip().lower(), repr(cell[:60])
    if form.kind != "date" and _span(text) is not None:
        return (
            f"{shown} has hours, minutes and seconds where other cells have only two of them; "
            "write all three in every cell"
        )
    if form.kind == "date" and _moment(text, replace(form, century=2000)) is not None:
        return f"the year of {shown} could lie in either century; write years with four digits"
    if form.kind == "date" and is_date(text):
        doubt = "can be read with day, month and year in several orders"
        if form.date_order:
            doubt = f"does not have day and month in the order {form.date_order!r} of the others"
        return (
            f"the date {shown} {doubt}; write dates as 2024-01-31, or name their order with "
            'Columns(date_order="dmy") or Columns(date_order="mdy")'
        )
    if (match := _MOMENT.fullmatch(text)) and match[9] and match[9].strip("[]() ") not in _zones():
        return f"{shown} does not name one time zone; write it as +09:00 or as Asia/Tokyo"
    return (
        f"{shown} is not a {form.kind} such as {_EXAMPLES[form.kind]}; correct it, or "
        "name the column with Columns(categorical=...) or Columns(exclude=...)"
    )


def _cell_kind(text: str) -> Kind | None:
    if is_date(text):
        return "date"
    if (seconds := _span(text)) is None or (re.fullmatch(_LENGTH, text) and "day" not in text):
        return None  # "5 m" is a number with a unit, which may be metres.
    return "time" if 0 <= seconds <= DAY and not re.search(r"\d ?[dhms]", text) else "duration"


def _days(text: pa.Array) -> set[str]:
    """The days of those dates that do not begin with the whole year."""
    others = text.filter(pc.invert(pc.match_substring_regex(text, r"^\d{4}"))).unique()
    matches = map(_MOMENT.fullmatch, others.to_pylist())
    return {match[1] + (match[10] or "") for match in matches if match}


def _moment(text: str, form: Format) -> float | None:
    if not (match := _MOMENT.fullmatch(text)):
        return None
    date, *clock, sign, hours, minutes, name, year = match.groups()
    day, time = _day(date + (year or ""), form.date_order, form.century), _clock(*clock)
    if day is None or not 0 <= time <= DAY:
        return _iso_moment(text)
    if sign or not name:
        offset: float = int(hours or 0) * 3600 + int(minutes or 0) * 60
    elif zone := _zones().get(name.strip("[]() ")):
        local = day + timedelta(seconds=min(time, DAY - 1))
        offset = (zone.utcoffset(local) or timedelta()).total_seconds()
    else:
        return None
    return (day - _EPOCH).total_seconds() + time - (-offset if sign == "-" else offset)


def _iso_moment(text: str) -> float | None:
    """The standard's rarer forms, such as 2024-W05 and 20240131T1330."""
    with suppress(ValueError):
        if re.match(r"\d{4}(-?w|\d{4}t|-\d\d-\d\d[t ])", text):
            moment = datetime.fromisoformat(text.upper())
            return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    return None


@lru_cache(2**16)
def _day(text: str, order: str | None, century: int | None = 2000) -> datetime | None:
    """None if it is no day in this order, or if its century is in doubt."""
    for period, first_day in _PERIODS.items():
        text = match.expand(first_day) if (match := re.fullmatch(period, text)) else text
    if match := _QUARTER.fullmatch(text):
        text = f"{match[1] or match[4]}-{3 * int(match[2] or match[3]) - 2}-1"
    words = _words(text)
    try:
        day = _numeric_day(words, order) if all(map(str.isdecimal, words)) else _named_day(words)
        if any(len(word) == 4 and word.isdecimal() for word in words):
            return day
        if (year := day.year % 100) in _DOUBTFUL_YEARS:
            return None if century is None else day.replace(century + year)
        return day.replace(year + (2000 if year < _DOUBTFUL_YEARS.start else 1900))
    except (ValueError, OverflowError):
        return None


def _words(day: str) -> list[str]:
    """The numbers and names in a day, less its weekday and such words as "th" and "of"."""
    day = re.sub(r"(?<=\d)(st|nd|rd|th)\b|\b(the|of)\b|[年月日년월일]", " ", day)
    words = re.findall(r"\d+|[^\d\-/., ]+", day)
    return [word for word in words if _NAMES.weekday(word) is None]


def _numeric_day(words: list[str], order: str | None) -> datetime:
    """Strictly in this order, where a general parser would swap a day and a month that misfit."""
    first, second, third = words
    if len(first) == 4:
        order = "ymd"
    elif first == second and len(third) == 4:
        order = "dmy"  # 01/01/2024 reads alike in either
    elif order is None:
        raise ValueError
    year = "%Y" if any(len(word) == 4 for word in words) else "%y"
    spelling = " ".join(year if part == "y" else f"%{part}" for part in order)
    return datetime.strptime(" ".join(words), spelling)


def _named_day(words: list[str]) -> datetime:
    """With the month by name. "Jan 2024" is its first day; "Jan 24" may be a day or a year."""
    names = [word for word in words if not word.isdecimal()]
    if len(names) != 1 or not _NAMES.month(names[0]) or len(words) not in (2, 3):
        raise ValueError
    if max(len(word) for word in words if word.isdecimal()) not in ((2, 4) if words[2:] else (4,)):
        raise ValueError
    day: datetime = parser.parse(" ".join(words), default=_EPOCH)
    return day


@cache
def _zones() -> dict[str, tzinfo]:
    """By name in lower case, and by those abbreviations that mean one offset the world over."""
    zones = {key.lower(): zoneinfo.ZoneInfo(key) for key in zoneinfo.available_timezones()}
    offsets = defaultdict(set)
    for zone in zones.values():
        for moment in datetime(2020, 1, 1, tzinfo=zone), datetime(2020, 7, 1, tzinfo=zone):
            offsets[str(moment.tzname()).lower()].add(moment.utcoffset() or timedelta())
    fixed = {name: timezone(found.pop()) for name, found in offsets.items() if len(found) == 1}
    return {**zones, **fixed}


def _span(text: str, unit: str = "") -> float | None:
    # 1:02.5 has no hours, since only seconds have fractions.
    if re.fullmatch(r"\d{1,6}:[0-5]\d[.,]\d+", text) or (
        unit == "m:s" and re.match(_TWO_FIELDS, text)
    ):
        text = re.sub(r"(\d+):", lambda lead: "{}:{:02}:".format(*divmod(int(lead[1]), 60)), text)
    elif unit == "h:m" and re.search(_THREE_FIELDS, text):
        return None
    if match := _SPAN.fullmatch(text):
        days, sign, *clock = match.groups()
        return int(days or 0) * DAY + (-1 if sign == "-" else 1) * _clock(*clock)
    if _IN_WORDS.fullmatch(text):
        return sum(float(count) * _SECONDS_IN[of[0]] for count, of in re.findall(_LENGTH, text))
    return None


def _clock(hours: str | None, minutes: str | None, seconds: str | None, half: str | None) -> float:
    hour = int(hours or 0) % 12 + 12 * (half == "p") if half else int(hours or 0)
    return hour * 3600 + int(minutes or 0) * 60 + float((seconds or "0").replace(",", "."))
