"""What users say about their tables, and the role that this gives each column."""

import difflib
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from scalable_pot._data.limits import check_limits
from scalable_pot._data.tables.part import Format, Header
from scalable_pot._errors import InputError

DATE_ORDERS = "dmy", "mdy", "ymd"

_FORMAT = "date_order", "encoding", "delimiter", "decimal", "header"
_ARGUMENT = re.compile(r'(Columns\()?\b(\w+)=(?:\.\.\.|True|"(\w+)")(?(1)\))')
ID_NAME = re.compile(r"(?i:^(index|row[ _]?(number)?)$|(^|[ _.])id$)|[a-z]I[Dd]$")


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
        for field in "columns", "exclude", "categorical":
            if (names := getattr(self, field)) is not None:
                names = (names,) if isinstance(names, str) else tuple(map(str, names))
                object.__setattr__(self, field, names)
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


@dataclass(frozen=True)
class Request:
    """What to take from a table."""

    options: Columns
    names: tuple[str, ...] | None = None  # The features of an earlier table.
    marked: bool = False  # Whether the label column is read.
    ids_optional: bool = False
    allow_empty: bool = False
    is_later: bool = False  # Whether `formats` are those of an earlier table.
    formats: tuple[Format, ...] = ()  # Of each feature. If none are given, all are numbers.


@dataclass(frozen=True)
class Roles:
    """Positions in one part's header."""

    features: list[int]
    order: list[int]  # Of the features, with embeddings spread out, in the table that results.
    places: dict[int, int]  # For each of `features`, where its (first) feature is in that table.
    names: tuple[str, ...] | None
    id: int | None
    label: int | None
    ignored: tuple[str, ...]  # Columns that the earlier table lacks.

    @property
    def positions(self) -> list[int]:
        return self.features + [at for at in (self.id, self.label) if at is not None]


def name_key(name: str) -> str:
    """What is left of a name without case, spaces and underscores."""
    return re.sub(r"[\s_\u200b\ufeff]", "", unicodedata.normalize("NFKC", name)).casefold()


class Names:
    """Finds a column by its exact name or, failing that, by its key."""

    def __init__(self, origin: str, names: Sequence[str], spare: Sequence[bool] = ()) -> None:
        self._origin, self._names = origin, names
        self._spare = {at for at, flag in enumerate(spare) if flag}
        self._by_key: dict[str, list[int]] = defaultdict(list)
        for at, name in enumerate(names):
            self._by_key[name_key(name)].append(at)

    @classmethod
    def of(cls, header: Header) -> "Names":
        columns = header.columns
        return cls(header.origin, [c.name for c in columns], [c.on_request for c in columns])

    def all(self, name: str) -> list[int]:
        alike = self._by_key.get(name_key(name), [])
        found = [at for at in alike if self._names[at] == name] or alike
        return [at for at in found if at not in self._spare] or found

    def one(self, name: str, field: str | None = None) -> int:
        found = self.all(name)
        if len(found) > 1:
            raise InputError(
                f"{self._origin} has {len(found)} columns called {name!r}; rename them"
            )
        if not found:
            raise self.absent(name, field)
        return found[0]

    def absent(self, name: str, field: str | None = None) -> InputError:
        close = difflib.get_close_matches(name, self._names, n=1)
        listed = ", ".join(map(repr, self._names[:8])) + (", ..." if len(self._names) > 8 else "")
        hint = f"the closest is {close[0]!r}" if close else f"it has {listed or 'no features'}"
        purpose = f"named by Columns({field}=...)" if field else "a feature of the other data"
        return InputError(f"{self._origin} has no column {name!r}, {purpose}; {hint}")


def select(header: Header, request: Request) -> Roles:
    """Find the id, the label and the features, matching those of an earlier table by name."""
    options, names = request.options, Names.of(header)
    id_at = _role(names, options.id_column, "id_column", required=not request.ids_optional)
    label_at = _role(names, options.label_column, "label_column", required=request.marked)
    if id_at is not None and id_at == label_at:
        raise InputError(f"{options.id_column!r} cannot be both the id and the label column")
    features = [at for at in _candidates(header, names, request) if at not in (id_at, label_at)]
    check_limits(columns=max((header.columns[at].length or 1 for at in features), default=0))
    spread = [(at, name) for at in features for name in header.columns[at].feature_names]
    wanted, ignored = tuple(name for _, name in spread), tuple[str, ...]()
    order = list(range(len(spread)))
    if request.names is not None and header.named:
        features, order, ignored = _match(header, spread, request.names)
        wanted = request.names
    _check_features(header, wanted, request)
    label_at = label_at if request.marked else None
    owners = [at for at in features for _ in range(header.columns[at].length or 1)]
    places = {owners[feature]: place for place, feature in reversed(list(enumerate(order)))}
    named = wanted if header.named else None
    return Roles(features, order, places, named, id_at, label_at, ignored)


def _role(names: Names, name: str | None, field: str, *, required: bool) -> int | None:
    if name is None or not (required or names.all(str(name))):
        return None
    return names.one(str(name), field)


def _candidates(header: Header, names: Names, request: Request) -> list[int]:
    """The columns that `columns` and `exclude` leave. A second table may lack some of those."""
    options = request.options
    lenient = request.ids_optional or request.names is not None
    excluded: set[int] = set()
    for name in options.exclude:
        if not (lenient or names.all(name)):
            raise names.absent(name, "exclude")
        excluded.update(names.all(name))
    if options.columns is None:
        earlier = set(request.names or ()) - {"index"}  # Any frame has one of that name.
        wanted = earlier.union(options.categorical) if header.named else set()
        asked = {at for name in wanted for at in names.all(name)}
        columns = enumerate(header.columns)
        chosen = [at for at, column in columns if not column.on_request or at in asked]
    else:
        present = [name for name in options.columns if names.all(name) or not lenient]
        chosen = [names.one(name, "columns") for name in present or options.columns]
    return [at for at in dict.fromkeys(chosen) if at not in excluded]


def _match(
    header: Header, spread: list[tuple[int, str]], wanted: tuple[str, ...]
) -> tuple[list[int], list[int], tuple[str, ...]]:
    """The columns that hold the wanted features, the order of those, and the other columns."""
    names = Names(header.origin, [name for _, name in spread])
    found = [names.one(name) for name in wanted]
    if twice := [at for at, count in Counter(found).items() if count > 1]:
        raise InputError(
            f"{header.origin} has one column {spread[twice[0]][1]!r} where the other data has "
            "several that differ only in case or spaces"
        )
    used = {spread[at][0] for at in found}
    kept = [at for at, (column, _) in enumerate(spread) if column in used]
    if surplus := sorted(set(kept) - set(found)):
        name = header.columns[spread[surplus[0]][0]].name
        raise InputError(f"{header.origin} has longer lists in column {name!r} than the other data")
    place = {at: place for place, at in enumerate(kept)}
    columns = list(dict.fromkeys(column for column, _ in spread))
    ignored = tuple(header.columns[at].name for at in columns if at not in used)
    return [at for at in columns if at in used], [place[at] for at in found], ignored


def _check_features(header: Header, names: tuple[str, ...], request: Request) -> None:
    check_limits(columns=len(names))
    if not names:
        raise InputError(f"{header.origin} has no feature columns left")
    if "" in names:
        raise InputError(
            f"{header.origin} has data in a column without a name; "
            "name it, or choose the features with Columns(columns=...)"
        )
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise InputError(f"{header.origin} has {count} columns called {name!r}; rename them")
    if len(names) != (expected := len(request.names or request.formats or names)):
        raise InputError(
            f"{header.origin} has {'' if header.named else 'no header and '}{len(names)} feature "
            f"columns, but the other data has {expected}"
        )
