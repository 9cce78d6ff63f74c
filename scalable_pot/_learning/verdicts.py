"""What reviewed rows say by themselves, with no model."""

from typing import Any, NamedTuple

from scipy.special import betaincinv

_TAIL = 0.025  # of a 95 % interval


class VerdictCounts(NamedTuple):
    """How many of a table's rows were reviewed, by outcome."""

    confirmed: int = 0
    rejected: int = 0
    skipped: int = 0  # left out of the result, with no outcome

    @property
    def precision(self) -> float | None:
        """The share of the rows with an outcome that were confirmed."""
        judged = self.confirmed + self.rejected
        return self.confirmed / judged if judged else None

    @property
    def interval(self) -> tuple[float, float] | None:
        """A 95 % interval for the precision of more rows that are picked in the same way."""
        if self.precision is None:
            return None
        return share_interval(self.precision, self.confirmed + self.rejected)

    def remaining_prior(self, prior: float, rows: int) -> float:
        """The share of positives among the `rows` that remain, from that of the whole table.

        Skipped rows are taken to be like the remaining ones.
        """
        if not any(self):
            return prior
        hidden = prior * (rows + sum(self)) - self.confirmed
        return min(max(hidden / (rows + self.skipped), 0.0), 1.0)

    def to_json(self) -> dict[str, Any]:
        interval = self.interval and list(self.interval)
        return {**self._asdict(), "precision": self.precision, "interval": interval}


def share_interval(share: float, trials: float) -> tuple[float, float]:
    """Jeffreys' 95 % interval for a binomial share, which takes counts that are not whole."""
    hits, misses = share * trials, (1 - share) * trials
    low, high = betaincinv(hits + 0.5, misses + 0.5, [_TAIL, 1 - _TAIL]).tolist()
    return (min(low, share) if hits >= 1 else 0.0), (max(high, share) if misses >= 1 else 1.0)
