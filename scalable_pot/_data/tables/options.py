"""What users say about their tables."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from scalable_pot._errors import InputError

DATE_ORDERS = "dmy", "mdy", "ymd"

_FORMAT = "date_order", "encoding", "delimiter", "decimal", "header"
_ARGUMENT = re.compile(r'(Columns\()?\b(\w+)=(?:\.\.\.|True|"(\w+)")(?(1)\))')


@dataclass(frozen=True, kw_only=True)
class Columns:
    """How to read a table. Each field mirrors the command's flag of the same name.

    Names match whatever their case, spaces and underscores. The columns of a file with no
    header are called "1", "2" and so on.

    Parameters
    ----------
    id_column : str, optional
        The column that names each row in exports. It is not a feature.
    label_column : str, optional
        For a single table, the column in which 1, true or yes marks a known positive, and
        0, -1, false, no or an empty cell marks an unlabeled row.
    columns : sequence of str, optional
        The feature columns. By default, all that have no other role.
    exclude : sequence of str
        Columns to leave out.
    categorical : sequence of str
        Columns that hold categories, although they look like numbers, dates or ids.
    missing : {"error", "mean", "indicate"}, optional
        Whether an empty feature cell is refused, filled with its column's mean over the
        unlabeled rows, or filled and marked in a further feature. By default "indicate" for a
        table with a text or date feature, and "error" for a table of numbers.
    skip_known : bool, optional
        Whether to leave out the unlabeled rows that have the id of a known positive. By default
        those are left out that have its values too. False is the command's ``--keep-known``.
    date_order : {"dmy", "mdy", "ymd"}, optional
        How to read a date such as 01/02/2024, where no other date in its column tells.
    encoding, delimiter, decimal : str, optional
        A text file's encoding, cell delimiter and decimal mark. Detected by default.
    header : int, optional
        The line of a text file that names the columns, counted from 1, or 0 if there is none.
        Detected by default.

    Examples
    --------
    >>> Columns(id_column="customer", exclude=["notes"]).exclude
    ('notes',)
    """

    id_column: str | None = None
    label_column: str | None = None
    columns: Sequence[str] | None = None
    exclude: Sequence[str] = ()
    categorical: Sequence[str] = ()
    missing: Literal["error", "mean", "indicate"] | None = None
    skip_known: bool | None = None
    date_order: Literal["dmy", "mdy", "ymd"] | None = None
    encoding: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    header: int | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "exclude", _as_names(self.exclude))
        object.__setattr__(self, "categorical", _as_names(self.categorical))
        if self.columns is not None:
            object.__setattr__(self, "columns", _as_names(self.columns))
        if self.delimiter in ("tab", r"\t"):  # A real tab is awkward to type in a shell.
            object.__setattr__(self, "delimiter", "\t")
        self._check_roles()
        self._check_format()

    def _check_roles(self) -> None:
        if self.columns is not None and not self.columns:
            raise InputError("columns is empty; name at least one, or leave it out to use all")
        if self.missing not in (None, "error", "mean", "indicate"):
            raise InputError(f"missing must be 'error', 'mean' or 'indicate', not {self.missing!r}")
        if self.skip_known not in (None, True, False):
            raise InputError(f"skip_known must be True, False or None, not {self.skip_known!r}")

    def _check_format(self) -> None:
        mark = self.delimiter
        if mark is not None and (len(mark) != 1 or not mark.isascii() or mark in '"\r\n\0'):
            raise InputError(f"delimiter must be one character such as ';', or 'tab', not {mark!r}")
        if self.decimal not in (None, ".", ","):
            raise InputError(f"decimal must be '.' or ',', not {self.decimal!r}")
        if self.date_order not in (None, *DATE_ORDERS):
            raise InputError(f"date_order must be 'dmy', 'mdy' or 'ymd', not {self.date_order!r}")
        if self.header is not None and (type(self.header) is not int or self.header < 0):
            raise InputError(f"header must be a line number, or 0 for none, not {self.header!r}")
        try:
            "".encode(self.encoding or "utf-8")
        except LookupError:
            raise InputError(
                f"encoding must be a name such as 'utf-8' or 'cp1252', not {self.encoding!r}"
            ) from None


def with_format_of(columns: Columns, other: Columns) -> Columns:
    """With what `other` says about a file's format, wherever `columns` says nothing."""
    unset = [name for name in _FORMAT if getattr(columns, name) is None]
    return replace(columns, **{name: getattr(other, name) for name in unset})


def as_flags(message: str) -> str:
    """A message about tables, with the command's flags in place of Python's arguments.

    >>> as_flags('pass Columns(id_column=...), Columns(missing="mean") or scale="auto"')
    'pass --id-column, --missing mean or --scale auto'
    """

    def flag(match: re.Match[str]) -> str:
        if not match[1] and match[2] != "scale":
            return match[0]
        return f"--{match[2].replace('_', '-')} {match[3] or ''}".rstrip()

    return _ARGUMENT.sub(flag, message.replace("Columns(skip_known=False)", "--keep-known"))


def _as_names(names: Sequence[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(str(name) for name in names)
