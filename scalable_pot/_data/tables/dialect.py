"""Finding the delimiter and the header of a text table from its first lines."""

from dataclasses import dataclass, replace

from scalable_pot._data.limits import MAX_COLUMNS
from scalable_pot._data.tables.headers import (
    find_header,
    is_number,
    name_columns,
    number_columns,
    usual_width,
)
from scalable_pot._data.tables.options import Columns
from scalable_pot._data.tables.part import Header
from scalable_pot._data.tables.text import Record, split_records, without_padding
from scalable_pot._data.tables.vectors import text_length
from scalable_pot._errors import InputError

_DELIMITERS = "\x01\t;|,"  # A comma comes last because it also turns up inside numbers.
_SAMPLE_RECORDS = 200
_SAMPLE_CELLS = 100_000
_SPARE_COLUMNS = 100  # beside the features


@dataclass(frozen=True)
class Dialect:
    header: Header
    delimiter: str
    skip: int  # Lines before the data.
    padded: bool  # Whether any run of spaces is one delimiter.


def detect_dialect(text: str, origin: str, options: Columns) -> Dialect | None:
    """The dialect of a file that starts with `text`, or None if it holds no data."""
    skip = max((options.header or 0) - 1, 0)
    samples = {
        mark: _sample(text, mark, skip, origin, options)
        for mark in options.delimiter or _DELIMITERS
        if mark in text
    }
    delimiter = options.delimiter or _best_delimiter(samples) or " "
    records = samples.get(delimiter) or _sample(text, delimiter, skip, origin, options)
    if delimiter == " " and not options.delimiter and _is_one_column(records):
        delimiter, records = ",", _sample(text, ",", skip, origin, options)
    padded = False
    if delimiter == " ":
        squeezed = _sample(without_padding(text), " ", skip, origin, options)
        padded = _is_padded(records, squeezed)
        records = squeezed if padded else records
    if options.header and (not records or records[0].line != options.header):
        raise InputError(f"{origin} has no column names on line {options.header}")
    if not records:
        return None
    if options.header is None:
        place = find_header(records, origin, options)
    else:
        place = 0 if options.header else None
    if place is None:
        rows, skip, columns = records, 0, number_columns(records)
    elif rows := records[place + 1 :]:
        skip, columns = records[place].last_line, name_columns(records[place].cells, rows)
    else:
        return None
    for at, column in enumerate(columns):
        if length := text_length(row.cells[at] for row in rows if at < len(row.cells)):
            columns[at] = replace(column, length=length)
    return Dialect(Header(origin, columns, place is not None, delimiter), delimiter, skip, padded)


def _sample(text: str, delimiter: str, skip: int, origin: str, options: Columns) -> list[Record]:
    records: list[Record] = []
    cells, widest = 0, MAX_COLUMNS + len(options.exclude) + _SPARE_COLUMNS
    for record in split_records(text, delimiter):
        if len(records) == _SAMPLE_RECORDS or (cells > _SAMPLE_CELLS and len(records) >= 5):
            break
        if sum(map(bool, record.cells)) > widest and options.columns is None:
            raise InputError(
                f"{origin}, line {record.line:,} has {len(record.cells):,} cells and the limit "
                f"is {MAX_COLUMNS:,} feature columns; each row needs a line of its own"
            )
        if record.line > skip:
            records.append(record)
            cells += len(record.cells)
    return records


def _best_delimiter(samples: dict[str, list[Record]]) -> str | None:
    """The delimiter that cuts lines into several cells and leaves the most numerals whole.

    Where numerals do not decide, it is one that cuts every line alike.
    """

    def merit(mark: str) -> tuple[int, bool]:
        cells = (cell for row in samples[mark][:shared] for cell in row.cells)
        return sum(len(cell) for cell in cells if is_number(cell)), _is_even(samples[mark])

    samples = {mark: rows for mark, rows in samples.items() if usual_width(rows) > 1}
    shared = min(map(len, samples.values()), default=0)
    return max(samples, key=merit, default=None)


def _is_one_column(spaced: list[Record]) -> bool:
    """Whether lines hold one word or one vector each, so that spaces separate no columns."""
    return usual_width(spaced) <= 1 or bool(text_length([" ".join(spaced[-1].cells)]))


def _is_padded(spaced: list[Record], squeezed: list[Record]) -> bool:
    """Whether spaces in a row align the columns, rather than enclose an empty cell."""
    if not spaced or (_is_even(spaced) and all(spaced[0].cells[1:-1])):
        return False
    return _is_even(squeezed[1:] or squeezed) or not _is_even(spaced[len(spaced) // 2 :])


def _is_even(records: list[Record]) -> bool:
    return len({len(record.cells) for record in records}) == 1
