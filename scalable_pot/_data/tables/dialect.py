"""The shape of a text table, from its first lines: its delimiter, its header and its names."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise

from scalable_pot._data.limits import MAX_COLUMNS, MAX_LINE_LENGTH
from scalable_pot._data.tables.dates import text_kind
from scalable_pot._data.tables.options import Columns
from scalable_pot._data.tables.part import EMPTY_WORDS, Column, Header, is_unnamed
from scalable_pot._data.tables.selection import name_key
from scalable_pot._data.tables.vectors import VECTOR, text_length
from scalable_pot._errors import InputError

BLANK = " \t\x1a"

_DELIMITERS = "\x01\t;|,"  # A comma comes last because it also turns up inside numbers.
_SAMPLE_RECORDS = 200
_SAMPLE_CELLS = 100_000
_SPARE_COLUMNS = 100  # beside the features
_NUMBER = re.compile(rf"(?i)[-+\u2212]?(?:[.,]?\d[\d.,'\s]*(?:e[-+]?\d+)?|inf)|true|false|{VECTOR}")


@dataclass(frozen=True)
class Record:
    line: int
    last_line: int
    cells: list[str]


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
        place = _find_header(records, origin, options)
    else:
        place = 0 if options.header else None
    if place is None:
        rows, skip, columns = records, 0, _number_columns(records)
    elif rows := records[place + 1 :]:
        skip, columns = records[place].last_line, _name_columns(records[place].cells, rows)
    else:
        return None
    for at, column in enumerate(columns):
        if length := text_length(row.cells[at] for row in rows if at < len(row.cells)):
            columns[at] = replace(column, length=length)
    return Dialect(Header(origin, columns, place is not None, delimiter), delimiter, skip, padded)


def split_records(text: str, delimiter: str) -> Iterator[Record]:
    """The records that are not blank. Arrow gives no line numbers, nor rows of unequal length."""
    csv.field_size_limit(max(csv.field_size_limit(), 4 * MAX_LINE_LENGTH))
    reader = csv.reader((line[0] for line in re.finditer(".*\n", text)), delimiter=delimiter)
    line = 1
    for cells in reader:
        if cells == [""] or "".join(cells).strip(BLANK):
            yield Record(line, reader.line_num, cells)
        line = reader.line_num + 1


def without_padding(text: str) -> str:
    """One space between cells, and none around them."""
    return re.sub(r'(?m)("[^"\n]*")|^ ++| ++$|( ) ++', r"\1\2", text)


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
        return sum(len(cell) for cell in cells if _is_number(cell)), _is_even(samples[mark])

    samples = {mark: rows for mark, rows in samples.items() if _usual_width(rows) > 1}
    shared = min(map(len, samples.values()), default=0)
    return max(samples, key=merit, default=None)


def _is_one_column(spaced: list[Record]) -> bool:
    """Whether lines hold one word or one vector each, so that spaces separate no columns."""
    return _usual_width(spaced) <= 1 or bool(text_length([" ".join(spaced[-1].cells)]))


def _is_padded(spaced: list[Record], squeezed: list[Record]) -> bool:
    """Whether spaces in a row align the columns, rather than enclose an empty cell."""
    if not spaced or (_is_even(spaced) and all(spaced[0].cells[1:-1])):
        return False
    return _is_even(squeezed[1:] or squeezed) or not _is_even(spaced[len(spaced) // 2 :])


def _is_even(records: list[Record]) -> bool:
    return len({len(record.cells) for record in records}) == 1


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
        if (words and not numbers) or requested & set(map(name_key, record.cells)):
            return place
        if not numeric:
            if _may_be_data(record.cells, records[place + 1 :]):
                break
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
        "header, a title or data; pass Columns(header=...) with its line number, or 0 for none"
    )


def _requested_names(options: Columns) -> set[str]:
    names = [options.id_column, options.label_column, *(options.columns or ()), *options.exclude]
    names += options.categorical
    return {name_key(name) for name in names if name and _is_word(name)}


def _may_be_data(cells: list[str], rows: list[Record]) -> bool:
    """Whether a line has a date, or mostly cells that turn up again below, as levels do."""
    if cells[1:] and any(text_kind(cell.strip().lower()) == "date" for cell in cells):
        return True
    seen = {pair for row in rows for pair in enumerate(row.cells) if pair[1]}
    return len(seen.intersection(enumerate(cells))) > max(len(cells) / 2, 2)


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
    """R and pandas write a name or a number before each row, and no header cell above them."""
    first = [row.cells[0] for row in rows]
    countings = ([str(start + at) for at in range(len(rows))] for start in (0, 1))
    return all(map(_is_word, first)) or first in countings


def _has_data(rows: list[Record], position: int) -> bool:
    return any(row.cells[position].strip() for row in rows if position < len(row.cells))


def _number_columns(rows: list[Record]) -> list[Column]:
    """Columns for a file with no header. The empty ones of trailing delimiters are set aside."""
    columns = [Column(str(at + 1)) for at in range(len(rows[0].cells))]
    used = len(columns)
    while used > 1 and not _has_data(rows, used - 1):
        used -= 1
    return columns[:used] + [Column(column.name, on_request=True) for column in columns[used:]]


def _excerpt(record: Record) -> str:
    return ", ".join(repr(cell[:20]) for cell in record.cells[:3])
