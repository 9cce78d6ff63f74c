"""The facts of a finished run: what the result, the command and the report say about it."""

import dataclasses
import os
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from scalable_pot._data.tables import is_table
from scalable_pot._errors import redact
from scalable_pot._learning.verdicts import VerdictCounts
from scalable_pot._results.contents import Fields


@dataclass(frozen=True, kw_only=True)
class Summary:
    """JSON values, stored under `summary/`. One that an older store may lack needs a default."""

    method: str
    options: dict[str, Any]
    noise: float
    metric: str | None  # None where the costs were stored
    scale: str | None
    refine: bool
    cover: bool = False
    seed: int
    version: str
    date: str | None = None
    inputs: dict[str, str] = field(default_factory=dict)  # their names, by role

    count: int | None = None  # as it was given
    prior: float | None  # None beside a count alone
    prior_interval: list[float] | None  # None unless it was estimated
    prior_caveat: str | None

    rows: int
    positives: int
    labelled: int
    cut: float
    id_name: str
    has_ids: bool
    dropped_columns: list[str] = field(default_factory=list)  # which gave the known away

    confirmed: int = 0  # reviewed rows, none of which is among `rows`
    rejected: int = 0
    undecided: int = 0
    unknown_ids: int = 0  # that were reviewed, and that no row has

    cost: float
    lower_bound: float | None
    gap: float | None
    history: list[dict[str, float]]
    seconds: dict[str, float]

    @property
    def prior_is_estimated(self) -> bool:
        return self.prior_interval is not None

    @property
    def verdicts(self) -> VerdictCounts:
        return VerdictCounts(self.confirmed, self.rejected, self.undecided)

    def fields(self) -> Fields:
        return dataclasses.asdict(self)

    @staticmethod
    def from_fields(fields: Fields) -> "Summary":
        """A later release may have stored more, which is ignored."""
        known = {each.name for each in dataclasses.fields(Summary)}
        return Summary(**{name: value for name, value in fields.items() if name in known})


def input_names(**sources: Any) -> dict[str, str]:
    """What a reader would call each input that was given."""
    names = {role: _name(source) for role, source in sources.items() if source is not None}
    if isinstance(weeks := sources.get("reviewed"), list | tuple):
        names["reviewed"] = ", ".join(map(_name, weeks))
    return names


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def _name(source: Any) -> str:
    if isinstance(source, str | os.PathLike):
        return redact(os.fspath(source))
    return "a data frame" if is_table(source) else "an array"
