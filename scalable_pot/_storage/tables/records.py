"""Records with their line numbers, for detection and for messages. Arrow parses the data.

The standard `csv` module will not do: it limits the size of a cell for the whole process.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass


@dataclass(frozen=True)
class Record:
    line: int
    last_line: int
    cells: list[str]


def split_records(text: str, delimiter: str) -> Iterator[Record]:
    """The records that are not blank, in text whose every line is terminated."""
    mark = re.escape(delimiter)
    cell = re.compile(rf'(?:"((?:[^"]++|"")*+)")?([^{mark}\n]*+)(.)', re.DOTALL)
    blank = blank_line(delimiter)
    start, line = 0, 1
    while start < len(text):
        cells = []
        for match in cell.finditer(text, start):
            cells.append((match[1] or "").replace('""', '"') + match[2])
            if match[3] == "\n":
                break
        following = line + text.count("\n", start, match.end())
        if not blank.match("\n" + text[start : match.end()]):
            yield Record(line, following - 1, cells)
        start, line = match.end(), following


def blank_line(delimiter: str) -> re.Pattern[str]:
    """A line feed and then a line of empty cells. A lone "" is a cell, as pandas writes it."""
    return re.compile(rf'\n(?!""\n)(?:[ \t\x1a{re.escape(delimiter)}]|"")*+(?=\n)')


def open_quote(text: str, delimiter: str) -> int | None:
    """Where a quoted cell begins that is still open at the end of `text`."""
    if text.count('"') % 2 == 0:
        return None
    quoted = re.compile(rf'(?<![^{re.escape(delimiter)}\n])"(?:[^"]++|"")*+("?)')
    return next((match.start() for match in quoted.finditer(text) if not match[1]), None)
