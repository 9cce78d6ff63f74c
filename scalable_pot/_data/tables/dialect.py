"""Finding the delimiter and the header of a text table from its first lines."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice, pairwise

from scalable_pot._data.tables.numerals import EMPTY_WORDS
from scalable_pot._data.tables.options import Columns
from scalable_pot._data.tables.part import Column, Header, is_unnamed
from scalable_pot._data.tables.records import Record, split_records
from scalable_pot._data.tables.selection import name_key
from scalable_pot._errors import InputError

_DELIMITERS = "\t;|,"  # A comma comes last because it also turns up inside numbers.
_SAMPLE_RECORDS = 200
_SAMPLE_CELLS = 100_000
_NUMBER = re.compile(r"(?i)[-+\u2212]?(?:[.,]?\d[\d.,'\s]*(?:e[-+]?\d+)?|inf)|true|false")


@dataclass(frozen=True)
class Dialect:
    header: Header
    delimiter: str
    skip: int  # Lines before the data.


def detect_dialect(text: str, origin: str, options: Columns) -> Dialect | None:
    """The dialect of a file that starts with `text`, or None if it holds no data."""
    skip = max((options.header or 0) - 1, 0)
    delimiter = options.delimiter or _detect_delimiter(text, skip)
    records = _sample(text, delimiter, skip)
    if options.header and (not records or records[0].line != options.header):
        raise InputError(f"{origin} has no column names on line {options.header} (--header)")
    if not records:
        return None
    if options.header is None:
        place = _find_header(records, origin, options)
    else:
        place = 0 if options.header else None
    if place is None:
        numbered = [Column(str(at + 1)) for at in range(len(records[0].cells))]
        columns = _without_padding(numbered, records)
        return Dialect(Header(origin, columns, False, delimiter), delimiter, 0)
    if not (rows := records[place + 1 :]):
        return None
    columns = _name_columns(records[place].cells, rows)
    return Dialect(Header(origin, columns, True, delimiter), delimiter, records[place].last_line)


def _sample(text: str, delimiter: str, skip: int) -> list[Record]:
    def within_budget(records: Iterator[Record]) -> Iterator[Record]:
        cells = 0
        for count, record in enumerate(records):
            if cells > _SAMPLE_CELLS and count >= 5:
                return
            cells += len(record.cells)
            yield record

    records = (record for record in split_records(text, delimiter) if record.line > skip)
    return list(islice(within_budget(records), _SAMPLE_RECORDS))


def _detect_delimiter(text: str, skip: int) -> str:
    """The delimiter that cuts lines into several cells and leaves the most numerals whole."""

    def numerals(records: list[Record]) -> int:
        return sum(len(cell) for row in records for cell in row.cells if _is_number(cell))

    for candidates in (_DELIMITERS, " "):
        samples = {mark: _sample(text, mark, skip) for mark in candidates if mark in text}
        samples = {mark: rows for mark, rows in samples.items() if _usual_width(rows) > 1}
        if samples:
            shared = min(map(len, samples.values()))
            return max(samples, key=lambda mark: numerals(samples[mark][:shared]))
    return ","


def _usual_width(records: list[Record]) -> int:
    widths = Counter(len(record.cells) for record in reversed(records))
    return widths.most_common(1)[0][0] if widths else 0


def _is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell.strip()) is not None


def _is_word(cell: str) -> bool:
    return not _is_number(cell) and cell.strip().lower() not in EMPTY_WORDS


def _find_header(records: list[Record], origin: str, options: Columns) -> int | None:
    """The first record with words above the numeric columns, unless data comes before it."""
    width = _usual_width(records)
    body = [record.cells for record in records[len(records) // 2 :] if len(record.cells) == width]
    columns = enumerate(zip(*body, strict=True))
    numeric = [
        at for at, cells in columns if sum(map(_is_number, cells)) > sum(map(_is_word, cells))
    ]
    requested = _requested_names(options)
    for place, record in enumerate(records):
        below = records[place + 1].cells if place + 1 < len(records) else []
        if _is_title(record.cells, width) or _is_above_header(record.cells, below, numeric):
            continue
        above = [record.cells[at] for at in numeric if at < len(record.cells)]
        numbers = [cell.strip() for cell in above if _is_number(cell)]
        words = sum(map(_is_word, above))
        if not numeric or (words and not numbers) or requested & set(map(name_key, record.cells)):
            return place
        if _are_default_names(numbers, [row.cells for row in records[place + 1 :]], numeric):
            return place
        if numbers and not words and place == 0:
            if not _may_be_names(numbers, [row.cells for row in records[1:]], numeric):
                return None
            break
        if len(numbers) + words == len(numeric) or len(numbers) > len(numeric) / 2:
            break
    if not any(_is_word(cell) for cell in records[0].cells) and "" in records[0].cells[1:]:
        return None  # Data that starts with empty cells.
    raise InputError(
        f"{origin}: cannot tell whether line {records[0].line} ({_excerpt(records[0])}) is a "
        "header, a title or data; pass --header with the header's line number, or 0 for none"
    )


def _requested_names(options: Columns) -> set[str]:
    names = [options.id_column, options.label_column, *(options.columns or ()), *options.exclude]
    return {name_key(name) for name in names if name and _is_word(name)}


def _is_title(cells: list[str], width: int) -> bool:
    """A line that is too short for the table, or that a spreadsheet padded to its width."""
    if width > 1 and _is_word(cells[0]) and not "".join(cells[1:]).strip():
        return True
    return len(cells) < width - 1 and _is_word(cells[0])


def _is_above_header(cells: list[str], below: list[str], numeric: list[int]) -> bool:
    """A title of several cells, or names of groups: the fuller line below names every column."""
    if not numeric or len(below) <= max(numeric) or not _is_word(cells[0]):
        return False
    fuller = len(below) > sum(map(bool, cells))
    names = [below[at] for at in numeric if at or below[at]]  # An index has no name.
    return fuller and bool(names) and all(map(_is_word, names))


def _whole_rows(rows: list[list[str]], numeric: list[int]) -> int:
    return sum(
        all(row[at].strip().lstrip("-").isdecimal() for at in numeric if at < len(row))
        for row in rows
    )


def _are_default_names(numbers: list[str], rows: list[list[str]], numeric: list[int]) -> bool:
    """Whether these are the names 0, 1, 2, ... that pandas writes, and could hardly be data."""
    counting = len(numbers) > 1 and numbers == [str(at) for at in range(len(numbers))]
    return counting and (len(numbers) >= 8 or not _whole_rows(rows, numeric))


def _may_be_names(numbers: list[str], rows: list[list[str]], numeric: list[int]) -> bool:
    """Whether a first row looks like years or wavelengths: rising, and unlike the other rows."""

    def rises(cells: list[str]) -> bool:
        try:
            values = [float(cell.replace(",", ".")) for cell in cells]
        except ValueError:
            return False
        return all(low < high for low, high in pairwise(values))

    whole = all(cell.isdecimal() for cell in numbers)
    if not rows or not rises(numbers):
        return False
    if whole and not _whole_rows(rows, numeric):
        return True
    if len(numbers) > 2 and numbers == [str(at) for at in range(len(numbers))]:
        return True
    others = ([row[at] for at in numeric if at < len(row)] for row in rows)
    return len(numbers) >= 8 and not any(map(rises, others))


def _name_columns(cells: list[str], rows: list[Record]) -> list[Column]:
    names = [cell.strip() for cell in cells]
    width = _usual_width(rows)
    names[0] = names[0].removeprefix("# ")  # As numpy.savetxt writes a header.
    if names[0] == "#" and len(names) == width + 1:
        del names[0]
    while len(names) > width and not names[-1]:
        names.pop()
    if len(names) == width - 1 and not any(row.cells[-1].strip() for row in rows):
        names.append("")
    elif len(names) == width - 1 > 1 and _has_row_names(rows):
        names.insert(0, "")
    columns = [Column(name) for name in names]
    filled = [at for at in range(len(names)) if not is_unnamed(names[at]) or _has_data(rows, at)]
    for at, name in enumerate(names):
        if is_unnamed(name) and (name or at <= min(filled, default=0) or at not in filled):
            columns[at] = Column(name or ("index" if at == 0 else ""), on_request=True)
    return columns


def _has_row_names(rows: list[Record]) -> bool:
    """R writes a name or a number before each row, and no header cell above them."""
    first = [row.cells[0] for row in rows]
    return all(map(_is_word, first)) or first == [str(at + 1) for at in range(len(rows))]


def _has_data(rows: list[Record], position: int) -> bool:
    return any(row.cells[position].strip() for row in rows if position < len(row.cells))


def _without_padding(columns: list[Column], rows: list[Record]) -> list[Column]:
    """Set aside the empty columns that trailing delimiters make."""
    used = len(columns)
    while used > 1 and not _has_data(rows, used - 1):
        used -= 1
    return columns[:used] + [Column(column.name, on_request=True) for column in columns[used:]]


def _excerpt(record: Record) -> str:
    return ", ".join(repr(cell[:20]) for cell in record.cells[:3])
