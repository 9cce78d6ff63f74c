"""How many rows get label 1: by a count, by a prior, or by an estimate of the prior."""

from dataclasses import dataclass

from scalable_pot._checks import warn_caller
from scalable_pot._errors import InputError, log
from scalable_pot._execute.runner import Runner
from scalable_pot._learning.cover import MAX_COVER_ROWS
from scalable_pot._learning.sampling import sample_size
from scalable_pot._pipeline.prepare import DataSet
from scalable_pot._pipeline.settings import Settings

_MOST_VERDICTS = 100_000  # all are in the training sample, on the coordinator
_LEAST_ROWS_MOVED = 1e-6  # a smaller mass is lost in the round-off of the rows that stay

_CONDITION = (
    "it equals the prior only if no negative looks like the most typical positives, which the data "
    "cannot show"
)
_OVERLAPPING = (
    "the known positives are hard to tell from the other rows, so it is only an upper bound: "
)
_FALLING = "the best rows alone give a lower figure still, so it is only an upper bound: "
_UNMATCHED = (
    "almost no unlabeled row resembles half of the known positives: either positives are too "
    "rare to count, or the known ones are not a random sample of them and it is far too low"
)


@dataclass(frozen=True)
class PriorEstimate:
    """What `estimate_prior` returns.

    Attributes
    ----------
    prior : float
        An estimated upper bound on the share of positives among the unlabeled rows.
    interval : tuple of float
        A 95 % interval for that bound. It starts at 0 where the data show the bound to be loose.
    caveat : str
        The condition under which the bound is the prior, and any sign that it does not hold.
    """

    prior: float
    interval: tuple[float, float]
    caveat: str | None = _CONDITION


@dataclass(frozen=True)
class Target:
    """How many rows get label 1, and what is believed about the positives among all rows."""

    labelled: int
    mass: float  # that the transport moves
    prior: float | None  # of the whole table, reviewed rows included; None beside a count alone
    remaining_prior: float | None  # of the rows that are not reviewed
    estimate: PriorEstimate | None = None  # where the prior is one


def choose_target(data: DataSet, settings: Settings, runner: Runner) -> Target:
    rows, count, prior, verdicts = len(data.rows), settings.count, settings.prior, data.verdicts
    if count is not None and count > rows:
        state = "unlabeled and not reviewed" if any(verdicts) else "unlabeled"
        raise InputError(f"count is {count:,}, but only {rows:,} rows are {state}")
    if settings.refine and (judged := verdicts.confirmed + verdicts.rejected) > _MOST_VERDICTS:
        raise InputError(
            f"refining learns from at most {_MOST_VERDICTS:,} verdicts, not {judged:,}; empty the "
            "outcomes of the oldest, which still leaves their rows out"
        )
    estimate = None
    if isinstance(prior, str):
        prior = (estimate := _estimate_of_whole_table(data, runner)).prior
    remaining = None if prior is None else verdicts.remaining_prior(prior, rows)
    if count is not None:
        target = Target(count, count / rows, prior, remaining, estimate)
    elif remaining:
        target = Target(round(remaining * rows), remaining, prior, remaining, estimate)
    else:
        raise InputError(
            f"{verdicts.confirmed:,} rows are confirmed, which is all that a prior of {prior:g} "
            "allows the whole table; give a larger prior, or a count"
        )
    settings.check_noise(target.mass)
    if settings.cover and not 0 < target.labelled <= MAX_COVER_ROWS:
        raise InputError(
            f"a cover has from 1 to {MAX_COVER_ROWS:,} rows, not {target.labelled:,}; give a count"
        )
    if target.labelled == 0:
        message = (
            f"a prior of {target.mass:g} labels no row out of {rows:,}; "
            "give a larger prior, or a count"
        )
        if target.mass * rows < _LEAST_ROWS_MOVED:
            raise InputError(message)
        warn_caller(message)
    return target


def _estimate_of_whole_table(data: DataSet, runner: Runner) -> PriorEstimate:
    estimate, rows, verdicts = bound_prior(data, runner), len(data.rows), data.verdicts
    if round(estimate.prior * rows) == 0:
        raise InputError(
            'prior="auto" finds no unlabeled row that resembles the known positives, which '
            "happens if they are not a random sample of all positives; give the prior as a "
            "number, or a count"
        )
    if any(verdicts):
        unjudged, total = rows + verdicts.skipped, rows + sum(verdicts)
        shares = estimate.prior, *estimate.interval
        prior, low, high = ((share * unjudged + verdicts.confirmed) / total for share in shares)
        estimate = PriorEstimate(prior, (low, high), estimate.caveat)
    announce(estimate)
    return estimate


def bound_prior(data: DataSet, runner: Runner) -> PriorEstimate:
    from scalable_pot._learning.prior import best_bin_estimate  # scipy.stats is slow to import

    rows, features = data.rows, data.features
    assert features is not None
    sample = features.scaling(rows.sample(sample_size(rows.width, rows.cells), runner).values)
    with runner.progress.stage("Estimating the prior"):
        found = best_bin_estimate(sample, features.positives, rows.seed)
    sign = _OVERLAPPING if found.overlapping else _FALLING if found.falling else ""
    caveat = _UNMATCHED if found.unmatched else sign + _CONDITION
    return PriorEstimate(found.prior, (found.low, found.high), caveat)


def announce(estimate: PriorEstimate) -> None:
    """Warn where the data show more reason for doubt than the condition that always applies."""
    if estimate.caveat == _CONDITION:
        log.info("The prior is at most %.3g; %s", estimate.prior, _CONDITION)
    else:
        warn_caller(f"the prior is estimated at {estimate.prior:.3g}, but {estimate.caveat}")
