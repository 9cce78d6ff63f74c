"""Cutting delimited text into records, whichever way it writes quotes."""

import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass

from scalable_pot._data.limits import MAX_LINE_LENGTH

BLANK = " \t\x1a"

_RARE_IN_TEXT = "\t|\x01"  # So writers with these delimiters often do without quoting.


@dataclass(frozen=True)
class Record:
    line: int
    last_line: int
    cells: list[str]

    @property
    def is_blank(self) -> bool:
        """A lone "" is a cell, as pandas writes it."""
        return self.cells != [""] and not "".join(self.cells).strip(BLANK)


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
        widths = {line.count(delimiter) + 1 for line in text.split("\n") if line}
        if len(widths) == 1 and 1 not in widths and width in (None, *widths):
            return re.sub(bare, lambda cell: _quoted(cell[0]), text)
    return text


def open_quote(text: str, delimiter: str) -> int | None:
    """Where a quoted cell begins that is never closed, whose rows Arrow would swallow silently.

    A cell of several lines must end at its closing quote, or two stray quotes would do the same.
    """
    if '"' not in text:
        return None
    mark = re.escape(delimiter)
    inside_a_cell = rf'(?<=[^{mark}\n])"'
    on_one_line = r'"(?:[^"\n]++|"")*+"'
    on_several = rf'"(?:[^"]++|"")*+"(?=[{mark}\n])'
    sound = re.match(rf'(?:[^"]++|{inside_a_cell}|{on_one_line}|{on_several})*+', text)
    return sound.end() if sound and sound.end() < len(text) else None


def _reach(text: str, with_quotes: str, mark: str) -> int:
    """How far the text consists of cells without quotes, and of cells that match this pattern."""
    cells = re.match(rf'(?s)(?:(?:[^"{mark}\n]*+|{with_quotes})[{mark}\n])*+', text)
    return cells.end() if cells else 0


def _unescaped(cell: re.Match[str]) -> str:
    return _quoted(re.sub(r'\\(["\\])', r"\1", cell[1] or cell[2] or ""))


def _quoted(cell: str) -> str:
    return '"' + cell.replace('"', '""') + '"'
