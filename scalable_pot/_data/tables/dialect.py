"""The shape of a text table, from its first lines: its delimiter, quotes, header and names."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice, pairwise

from scalable_pot._data.limits import MAX_COLUMNS, MAX_LINE_LENGTH
from scalable_pot._data.tables.dates import is_date
from scalable_pot._data.tables.part import EMPTY_WORDS, Column, is_unnamed
from scalable_pot._data.tables.selection import ID_NAME, Columns, name_key
from scalable_pot._data.tables.vectors import is_vector, text_length
from scalable_pot._errors import InputError

BLANK = " \t\x1a"

_DELIMITERS = "\x01\t;|,"  # A comma comes last because it also turns up inside numbers.
_RARE_IN_TEXT = "\t|\x01"  # So writers with these delimiters often do without quoting.
_SAMPLE_LINES = 10_000
_SAMPLE_RECORDS = 200
_SAMPLE_CELLS = 100_000
_SPARE_COLUMNS = 100  # beside the features
_NUMBER = re.compile(
    r"(?i)[-+(\u2212]?[$€£¥₹]? ?(?:-?[.,]?\d[\d.,'\s]*(?:e[-+]?\d+)?|inf)[%€]?\)?|true|false"
)
_RULE = re.compile(r" *-[-+ ]+")  # with which the shells of databases underline a header
_KEY_NAMES = "key", "no", "nr", "number", "#"


@dataclass(frozen=True)
class Dialect:
    columns: list[Column]
    is_named: bool
    names: list[str]  # The header's bare cells, if no row of data could be mistaken for them.
    delimiter: str
    skip: int  # Lines before the data.
    padded: bool  # Whether any run of spaces is one delimiter.


@dataclass(frozen=True)
class Record:
    line: int
    last_line: int
    cells: list[str]

    @property
    def is_blank(self) -> bool:
        """A lone "" is a cell, as pandas writes it."""
        return self.cells != [""] and not "".join(self.cells).strip(BLANK)


def detect_dialect(text: str, origin: str, options: Columns) -> Dialect | None:
    """The dialect of a file that starts with `text`, or None if it holds no data."""
    skip = max((options.header or 0) - 1, 0)
    text = "".join(line[0] for line in islice(re.finditer(".*\n", text), skip + _SAMPLE_LINES))
    delimiter, padded, records = _cut(text, skip, origin, options)
    if options.header and (not records or records[0].line != options.header):
        raise InputError(f"{origin} has no column names on line {options.header}")
    if not records:
        return None
    place, is_named = _find_start(records, origin, options)
    start = place + is_named
    if is_named and records[start:] and all(map(_RULE.fullmatch, records[start].cells)):
        start += 1
    if not (rows := records[start:]):
        return None
    skip = records[start - 1].last_line if start else 0
    names = [cell.strip() for cell in records[place].cells] if is_named else []
    aligned = names and _aligned(names, rows, text, options)
    if is_named and len(aligned) != (width := _usual_width(rows)):
        raise InputError(
            f"{origin}: the header on line {records[place].line} has {len(aligned)} names, "
            f"and the rows have {width} cells; name every column, row names too, "
            "or pass Columns(delimiter=...) or Columns(header=...)"
        )
    columns = _name_columns(aligned, rows) if is_named else _number_columns(rows)
    for at, column in enumerate(columns):
        if length := text_length(row.cells[at] for row in rows if at < len(row.cells)):
            columns[at] = replace(column, length=length)
    body = [row.cells for row in rows if row.cells != names]
    is_unlike_data = any(map(_is_word, names)) or not _whole_rows(body, range(1, len(names)))
    is_id_list = [*map(name_key, names)] == [name_key(options.id_column or "")]
    names = bare_cells(names) if is_unlike_data and not is_id_list else []
    return Dialect(columns, is_named, names, delimiter, skip, padded)


def bare_cells(cells: list[str]) -> list[str]:
    """Less padding, a word's case, and the mark and quotes that a joined file may start with."""
    bare = (cell.strip(' "\ufeff') for cell in cells)
    return [cell.lower() if cell[1:] else cell for cell in bare]  # Under "A", "a" may be a level.


def split_records(text: str, delimiter: str) -> Iterator[Record]:
    """Arrow gives no line numbers, nor rows of unequal length."""
    csv.field_size_limit(max(csv.field_size_limit(), 4 * MAX_LINE_LENGTH))
    reader = csv.reader((line[0] for line in re.finditer(".*\n", text)), delimiter=delimiter)
    line = 1
    for cells in reader:
        yield Record(line, reader.line_num, cells)
        line = reader.line_num + 1


def without_padding(text: str) -> str:
    """One space between cells, and none around them."""
    return re.sub(r'(?m)("[^"\n]*")|^ ++| ++$|( ) ++', r"\1\2", text)


def with_usual_quotes(text: str, delimiter: str, width: int | None = None) -> str:
    """Quotes doubled inside quoted cells, where the text escapes them or leaves them bare.

    Spark escapes a quote with a backslash. Many writers of TSV quote nothing, which shows in
    that every line has the table's `width`.
    """
    if '"' not in text:
        return text
    mark = re.escape(delimiter)
    start, end = rf"(?<![^{mark}\n])", rf"(?=[{mark}\n])"
    if '\\"' in text:
        doubled = r'"(?:[^"]++|"")*+"'
        escaped = rf'"((?:[^"\\]++|\\.)*+)"|((?:[^"\\{mark}\n]*+\\")++[^"{mark}\n]*+)'
        if _reach(text, escaped, mark) > _reach(text, doubled, mark):
            return re.sub(rf"(?s){start}(?:{escaped}){end}", _unescaped, text)
    bare = rf'"(?<![^{mark}\n]")(?!(?:[^"{mark}\n]++|"")*+"{end})[^{mark}\n]*+'
    if delimiter in _RARE_IN_TEXT and re.search(bare, text):
        widths = {line.count(delimiter) + 1 for line in text.split("\n") if line.strip()}
        if len(widths) == 1 and 1 not in widths and width in (None, *widths):
            return re.sub(bare, lambda cell: _quoted(cell[0]), text)
    return text


def _reach(text: str, with_quotes: str, mark: str) -> int:
    """How far the text consists of cells without quotes, and of cells that match this pattern."""
    cells = re.match(rf'(?s)(?:(?:[^"{mark}\n]*+|{with_quotes})[{mark}\n])*+', text)
    return cells.end() if cells else 0


def _unescaped(cell: re.Match[str]) -> str:
    return _quoted(re.sub(r'\\(["\\])', r"\1", cell[1] or cell[2] or ""))


def _quoted(cell: str) -> str:
    return '"' + cell.replace('"', '""') + '"'


def _cut(text: str, skip: int, origin: str, options: Columns) -> tuple[str, bool, list[Record]]:
    """The delimiter, whether it is padding, and the first records that it gives."""
    sample = partial(_sample, skip=skip, origin=origin, options=options)
    marks = options.delimiter or _DELIMITERS
    samples = {mark: sample(text, mark) for mark in marks if mark in text}
    delimiter = options.delimiter or _best_delimiter(samples) or " "
    records = samples.get(delimiter) or sample(text, delimiter)
    if delimiter != " ":
        return delimiter, False, records
    if not options.delimiter and _is_one_column(records):
        return ",", False, sample(text, ",")
    squeezed = sample(without_padding(text), " ")
    padded = _is_padded(records, squeezed)
    return " ", padded, squeezed if padded else records


def _sample(text: str, delimiter: str, skip: int, origin: str, options: Columns) -> list[Record]:
    records: list[Record] = []
    cells, widest = 0, MAX_COLUMNS + len(options.exclude) + _SPARE_COLUMNS
    for record in split_records(with_usual_quotes(text, delimiter), delimiter):
        if len(records) == _SAMPLE_RECORDS or (cells > _SAMPLE_CELLS and len(records) >= 5):
            break
        if sum(map(bool, record.cells)) > widest and options.columns is None:
            raise InputError(
                f"{origin}, line {record.line:,} has {len(record.cells):,} cells and the limit "
                f"is {MAX_COLUMNS:,} feature columns; each row needs a line of its own"
            )
        if record.line > skip and not record.is_blank:
            records.append(record)
            cells += len(record.cells)
    return records


def _best_delimiter(samples: dict[str, list[Record]]) -> str | None:
    """A delimiter that cuts every line alike, and then the one that leaves most numerals whole."""

    def merit(mark: str) -> tuple[bool, int]:
        cells = (cell for row in samples[mark][:shared] for cell in row.cells)
        return _is_even(samples[mark]), sum(len(cell) for cell in cells if _is_number(cell))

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
    return _NUMBER.fullmatch(cell := cell.strip()) is not None or is_vector(cell)


def _is_word(cell: str) -> bool:
    return not _is_number(cell) and cell.strip().lower() not in EMPTY_WORDS


def _find_start(records: list[Record], origin: str, options: Columns) -> tuple[int, bool]:
    """The table's first record, and whether it is a header: words above the numeric columns."""
    width = _usual_width(records)
    remarks = next(at for at, record in enumerate(records) if not _is_remark(record.cells, width))
    if options.header is not None:
        return (0, True) if options.header else (remarks, False)
    body = [record.cells for record in records[len(records) // 2 :] if len(record.cells) == width]
    columns = enumerate(zip(*body, strict=True))
    numeric = [
        at for at, cells in columns if sum(map(_is_number, cells)) > sum(map(_is_word, cells))
    ]
    requested = _requested_names(options)
    for place, record in enumerate(records):
        below = records[place + 1].cells if place + 1 < len(records) else []
        if _is_title(record.cells, below, width) or _is_above_header(record.cells, below, numeric):
            continue
        above = [record.cells[at] for at in numeric if at < len(record.cells)]
        numbers = [cell.strip() for cell in above if _is_number(cell)]
        words = sum(map(_is_word, above))
        if "%" not in "".join(below):  # Then "25%" is the name of a quartile.
            numbers = [cell for cell in numbers if "%" not in cell]
            words += sum("%" in cell for cell in above)
        if (words and not numbers) or requested & set(map(name_key, record.cells)):
            return place, True
        if not numeric:
            if _may_be_data(record.cells, records[place + 1 :]):
                break
            return place, True
        if _are_default_names(numbers, [row.cells for row in records[place + 1 :]], numeric):
            return place, True
        only_remarks = all(_is_comment(one.cells) for one in records[remarks:place])
        if numbers and not words and only_remarks:
            if not _may_be_names(numbers, [row.cells for row in records[place + 1 :]], numeric):
                return place, False
            break
        if len(numbers) + words == len(numeric) or len(numbers) > len(numeric) / 2:
            break
    if not any(_is_word(cell) for cell in records[0].cells) and "" in records[0].cells[1:]:
        return 0, False  # Data that starts with empty cells.
    shown = ", ".join(repr(cell[:20]) for cell in records[0].cells[:3])
    raise InputError(
        f"{origin}: cannot tell whether line {records[0].line} ({shown}) is a "
        "header, a title or data; pass Columns(header=...) with its line number, or 0 for none"
    )


def _requested_names(options: Columns) -> set[str]:
    names = [options.id_column, options.label_column, *(options.columns or ()), *options.exclude]
    names += options.categorical
    return {name_key(name) for name in names if name and _is_word(name)}


def _may_be_data(cells: list[str], rows: list[Record]) -> bool:
    """Whether a line has a date, quantities, or mostly cells that recur below, as levels do."""
    if cells[1:] and rows and all(re.match(r"\W?\d", cell) for cell in cells + rows[0].cells):
        return True
    if cells[1:] and any(is_date(cell.strip().lower()) for cell in cells):
        return True
    # Rows that equal it prove nothing, since a header may be repeated.
    others = (row.cells for row in rows if bare_cells(row.cells) != bare_cells(cells))
    seen = {pair for row in others for pair in enumerate(row) if pair[1]}
    return len(seen.intersection(enumerate(cells))) > max(len(cells) / 2, 1)


def _is_remark(cells: list[str], width: int) -> bool:
    """A line that can be neither data nor a header: a comment, or a phrase that is not cut."""
    is_phrase = len(cells) == 1 and _is_word(cells[0]) and (width > 2 or " " in cells[0].strip())
    return len(cells) != width and (is_phrase or _is_comment(cells))


def _is_comment(cells: list[str]) -> bool:
    return bool(cells) and (cells[0] == "#" or cells[0].startswith("# "))


def _is_title(cells: list[str], below: list[str], width: int) -> bool:
    """A line that is too short for the table, or that a spreadsheet padded to its width."""
    if _is_comment(cells):  # The last comment may be a header, as numpy.savetxt writes it.
        return _is_comment(below) or len(cells) not in (width, width + (cells[0] == "#"))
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


def _whole_rows(rows: list[list[str]], numeric: Sequence[int]) -> int:
    """How many rows have only integers in these columns."""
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


def _aligned(cells: list[str], rows: list[Record], text: str, options: Columns) -> list[str]:
    """The header's names, with "" above a column that plainly has none."""
    names, width = [cells[0].removeprefix("# "), *cells[1:]], _usual_width(rows)
    if names[0] == "#" and len(names) == width + 1:
        del names[0]
    while len(names) > width and not names[-1]:
        names.pop()
    if len(names) != width - 1:
        return names
    if not any(row.cells[-1].strip() for row in rows):
        return [*names, ""]
    # R and pandas write a name or a number before each row, and nothing above them. A header
    # that starts with an id may lack its last name instead, unless R has quoted its numbers.
    first, keys = [row.cells[0] for row in rows], (*_KEY_NAMES, name_key(str(options.id_column)))
    is_id = ID_NAME.search(names[0]) or name_key(names[0]) in keys
    countings = ([str(start + at) for at in range(len(rows))] for start in (0, 1))
    are_names = not is_id and (all(map(_is_word, first)) or first in countings)
    are_names |= f'\n"{first[0]}"' in text and all(map(_is_number, first))
    return ["", *names] if are_names and len(set(first)) == len(first) else names


def _name_columns(names: list[str], rows: list[Record]) -> list[Column]:
    columns = [Column(name) for name in names]
    filled = [at for at in range(len(names)) if not is_unnamed(names[at]) or _has_data(rows, at)]
    for at, name in enumerate(names):
        if is_unnamed(name) and (name or at <= min(filled, default=0) or at not in filled):
            columns[at] = Column(name or ("index" if at == 0 else ""), on_request=True)
    return columns


def _has_data(rows: list[Record], position: int) -> bool:
    return any(row.cells[position].strip() for row in rows if position < len(row.cells))


def _number_columns(rows: list[Record]) -> list[Column]:
    """Columns for a file with no header. The empty ones of trailing delimiters are set aside."""
    columns = [Column(str(at + 1)) for at in range(len(rows[0].cells))]
    used = len(columns)
    while used > 1 and not _has_data(rows, used - 1):
        used -= 1
    return columns[:used] + [Column(column.name, on_request=True) for column in columns[used:]]
