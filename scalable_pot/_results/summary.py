"""The facts of a finished run: what the result, the command and the report say about it."""

import dataclasses
from dataclasses import dataclass
from typing import Any

from scalable_pot._results.fields import Fields


@dataclass(frozen=True, kw_only=True)
class Summary:
    """JSON values, stored under `summary/`. One that an older store may lack needs a default."""

    method: str
    options: dict[str, Any]
    noise: float
    metric: str | None  # None where the costs were stored
    scale: str | None
    refine: bool
    seed: int
    version: str

    prior: float | None  # None where a count was given
    prior_interval: list[float] | None  # None unless it was estimated
    prior_caveat: str | None

    rows: int
    positives: int
    labelled: int
    cut: float
    id_name: str
    has_ids: bool

    cost: float
    lower_bound: float | None
    gap: float | None
    history: list[dict[str, float]]
    seconds: dict[str, float]

    @property
    def prior_is_estimated(self) -> bool:
        return self.prior_interval is not None

    def fields(self) -> Fields:
        return dataclasses.asdict(self)

    @staticmethod
    def from_fields(fields: Fields) -> "Summary":
        """A later release may have stored more, which is ignored."""
        known = {field.name for field in dataclasses.fields(Summary)}
        return Summary(**{name: value for name, value in fields.items() if name in known})
