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


def without_blank_lines(text: str, delimiter: str) -> str:
    """The text less its blank lines, but for those inside a quoted cell."""
    blank, text = blank_line(delimiter), "\n" + text
    if '"' not in text or not blank.search(text):
        return blank.sub("", text)
    quoted = rf'((?<![^{re.escape(delimiter)}\n])"(?:[^"]++|"")*+")'
    return re.sub(f"{quoted}|{blank.pattern}", r"\1", text)


def open_quote(text: str, delimiter: str) -> int | None:
    """Where a quoted cell begins that is still open at the end of `text`."""
    if '"' not in text:
        return None
    end = _sound_text(delimiter).match(text)
    return end.end() if end and end.end() < len(text) else None


def _sound_text(delimiter: str) -> re.Pattern[str]:
    """Text up to the first quoted cell that is left open.

    A cell of several lines must end at its closing quote. Otherwise two stray quotes would
    swallow the rows between them.
    """
    mark = re.escape(delimiter)
    inside_a_cell = rf'(?<=[^{mark}\n])"'
    on_one_line = r'"(?:[^"\n]++|"")*+"'
    on_several = rf'"(?:[^"]++|"")*+"(?=[{mark}\n])'
    return re.compile(rf'(?:[^"]++|{inside_a_cell}|{on_one_line}|{on_several})*+')
