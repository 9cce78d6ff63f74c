"""What users say about their tables."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from scalable_pot._errors import InputError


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
    missing : {"error", "mean"}
        Whether an empty feature cell is refused, or filled with its column's mean over the
        unlabeled rows.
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
    missing: Literal["error", "mean"] = "error"
    encoding: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    header: int | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "exclude", _as_names(self.exclude))
        if self.columns is not None:
            object.__setattr__(self, "columns", _as_names(self.columns))
        if self.delimiter in ("tab", r"\t"):  # A real tab is awkward to type in a shell.
            object.__setattr__(self, "delimiter", "\t")
        self._check_roles()
        self._check_format()

    def _check_roles(self) -> None:
        if self.columns is not None and not self.columns:
            raise InputError("columns is empty; name at least one, or leave it out to use all")
        if self.missing not in ("error", "mean"):
            raise InputError(f"missing must be 'error' or 'mean', not {self.missing!r}")

    def _check_format(self) -> None:
        mark = self.delimiter
        if mark is not None and (len(mark) != 1 or not mark.isascii() or mark in '"\r\n\0'):
            raise InputError(f"delimiter must be one character such as ';', or 'tab', not {mark!r}")
        if self.decimal not in (None, ".", ","):
            raise InputError(f"decimal must be '.' or ',', not {self.decimal!r}")
        if self.header is not None and (type(self.header) is not int or self.header < 0):
            raise InputError(f"header must be a line number, or 0 for none, not {self.header!r}")
        try:
            "".encode(self.encoding or "utf-8")
        except LookupError:
            raise InputError(
                f"encoding must be a name such as 'utf-8' or 'cp1252', not {self.encoding!r}"
            ) from None


def _as_names(names: Sequence[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(str(name) for name in names)
