"""The recall, lift and precision of a list of the best rows, each with a 95 % interval.

There are three ways to tell. The *count* of held-out known positives above the cut assumes least,
but is noisy for a short list. The *curve* from scores to chances also uses the positives below the
cut, but its shape is a guess. *Verdicts* need neither a prior nor typical positives, but speak only
for scores like their own. An estimate weighs the three by their variances.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np

from scalable_pot._learning.calibration import Calibration
from scalable_pot._learning.caveats import Direction
from scalable_pot._learning.verdicts import share_interval
from scalable_pot._types import Floats

_TINY = np.finfo(float).tiny  # keeps a flat curve from dividing by zero
_SHORT_BY_ROUND_OFF = 1 - 1e-12
_CLEAR_LIFT = 1.5
_CURVE_ERROR = 0.05  # in precision: what a sigmoid's shape is off by, however many the positives
# In log-odds: by how much reviewed rows differ from others of the same score, having been picked.
# It is more where the known positives are atypical, since they then distort the scores.
_PICKING_ERROR, _ATYPICAL_PICKING_ERROR = 0.2, 0.6


class Interval(NamedTuple):
    """A figure, and the range in which the truth should lie."""

    value: float
    low: float
    high: float

    @staticmethod
    def binomial(share: float, trials: float) -> "Interval":
        return Interval(share, *share_interval(share, trials))

    def times(self, factor: float, most: float = np.inf) -> "Interval":
        scaled = (float(factor * each) for each in self)
        return Interval(*(each if each < most * _SHORT_BY_ROUND_OFF else most for each in scaled))

    def including(self, *values: float) -> "Interval":
        return Interval(self.value, min(self.low, *values), max(self.high, *values))


Figures: TypeAlias = dict[str, Interval]  # by name: recall, lift and, with a prior, precision


@dataclass(frozen=True)
class ListEstimator:
    """Judges lists of the rows that remain after the reviewed ones."""

    scores: Floats  # of a sample of the rows, best first
    weights: Floats  # how many rows each stands for
    positives: Floats  # the scores of the known positives
    positive_weights: Floats  # how much each says about the remaining rows
    known: int  # groups of known positives
    prior: float | None
    curve: Calibration  # by the known positives; without a prior, only its shape counts
    verdict_curve: Calibration | None = None
    verdict_covariance: Floats | None = None  # of its slope and intercept
    low_reviewed: float | None = None  # a score below which there are few verdicts
    contradiction: Direction | None = None

    @cached_property
    def rows(self) -> int:
        return round(float(self.weights.sum()))

    def figures(self, share: float, cut: float | None = None) -> Figures:
        """Those of the best `share` of the rows. Their `cut` defaults to that of the sample."""
        recall, variance = self._by_positives(share, cut)
        if self.prior is None:
            return {"recall": recall, "lift": recall.times(1 / share)}
        precision = recall.times(self.prior / share, most=1.0)
        if self.verdict_curve and self.contradiction:
            precision = self._overruled(precision, share)
        elif self.verdict_curve and share < 1:
            precision = self._with_verdicts(precision, variance, share)
            recall = precision.times(share / self.prior, most=1.0)
            precision = recall.times(self.prior / share, most=1.0)
        return {"recall": recall, "lift": recall.times(1 / share), "precision": precision}

    def share_as_good_as(self, scores: Floats) -> tuple[float, float]:
        """The share of the best rows whose mean chance is that of these rows, and a factor.

        The factor is 1 unless they are worse than all rows on average, as no best rows are.
        """
        chance = float(self.curve(scores).mean())
        means = self._chances[1:] / self._shares[1:]
        return float(np.interp(-chance, -means, self._shares[1:])), min(chance / means[-1], 1.0)

    def _by_positives(self, share: float, cut: float | None) -> tuple[Interval, float]:
        """The recall by the count and the curve, and the variance of the precision that follows."""
        prior = self.prior or float(self._chances[-1])
        # A list holds no more positives than rows, but a prior that is in doubt sets no limit.
        most = min(share / prior, 1.0) if self.prior and not self.contradiction else 1.0
        counted = min(self._counted(share, cut), most)
        modelled = min(self._up_to(share, self._chances) / self._chances[-1], most)
        of_count, of_curve = variances((counted + modelled) / 2, prior / share, self._worth)
        of_curve += sampling_variance(prior * self.rows, self.weights)
        value = float(counted + (modelled - counted) * of_count / (of_count + of_curve))

        # The hidden positives are a random draw too, which matters where they are few.
        hidden = max(prior * self.rows, 1) if self.prior else max(share * self.rows, self.known)
        seen = hidden if cut is not None else hidden / self.weights.max()
        trials = 1 / (1 / self._worth + 1 / seen)
        low, high = share_interval(counted, trials)
        if of_count <= of_curve:
            recall = Interval.binomial(value, trials)
        else:
            recall = self._with_luck(value * prior / share, of_curve, share).times(share / prior)
            recall = recall._replace(value=value).including(value)
            # A short list is no less precise than a longer one, whose count says more. Only a
            # count far below that refutes it, since the very best rows hold few by luck.
            longer = share_interval(self._counted(prior), trials)[0] * share / prior
            # Without a prior, that length was fitted to these positives, which flatters noise.
            is_clear = self.prior or longer > _CLEAR_LIFT * share
            if is_clear and share < prior and low < longer < 2 * high:
                low = longer
        return recall.including(low, high).times(1, most), min(of_count, of_curve)

    def _counted(self, share: float, cut: float | None = None) -> float:
        """The share of known positives in a list. At its cut, they are in it as other rows are."""
        if share >= 1:
            return 1.0
        if cut is None:
            cut = self.scores[self._shares[1:-1].searchsorted(share - 0.5 / self.rows)]
        above, through = self._shares[[np.sum(self.scores > cut), np.sum(self.scores >= cut)]]
        taken = np.clip((share - above) / (through - above), 0, 1) if through > above else 0.5
        listed = (self.positives > cut) + taken * (self.positives == cut)
        return float(np.average(listed, weights=self.positive_weights))

    def _with_verdicts(self, precision: Interval, variance: float, share: float) -> Interval:
        """The interval is that of whichever says more, the verdicts or the known positives."""
        measured, own_variance = self._by_verdicts(share)
        weight = variance / (variance + own_variance)
        value = precision.value + weight * (measured - precision.value)
        if own_variance < variance:
            combined = self._with_luck(value, weight * own_variance, share)
        else:
            combined = precision._replace(value=value).including(value)
        # Where the two disagree, though too little for a caveat, either may be the right one.
        disagree = abs(measured - precision.value) > 2 * np.sqrt(variance + own_variance)
        return combined.including(precision.value, measured) if disagree else combined

    def _overruled(self, precision: Interval, share: float) -> Interval:
        """The precision where the verdicts alone can be trusted."""
        measured = self._with_luck(*self._by_verdicts(share), share)
        if self.contradiction == "too low":
            return measured.including(*precision)
        most = min(precision.value, measured.high)
        return Interval(most, min(measured.low, most), min(precision.high, measured.high))

    def _by_verdicts(self, share: float) -> tuple[float, float]:
        """The precision by the verdicts' curve, and its variance.

        A sigmoid is flat near 0 and 1, so its derivative would hide how little is known there.
        """
        value, *others = (self._up_to(share, sums) / share for sums in self._verdict_sums)
        errors = np.abs(np.reshape(others, (2, 2)) - value).max(axis=1) / 2
        return value, max(float(errors @ errors), 1e-12)

    def _with_luck(self, precision: float, variance: float, share: float) -> Interval:
        """A list's own precision scatters around the expected one, which has this `variance`."""
        precision = min(precision, 1.0)
        spread = max(precision * (1 - precision), variance**0.5)  # not 0 at a precision of 1
        return Interval.binomial(precision, 1 / (variance / spread + 1 / (share * self.rows)))

    def _sums(self, values: Floats) -> Floats:
        """The sums of a value over the best 0, 1, 2... sampled rows, per row of the table."""
        return np.append(0, np.cumsum(self.weights * values / self.weights.sum()))

    def _up_to(self, share: float, sums: Floats) -> float:
        return float(np.interp(share, self._shares, sums))

    @cached_property
    def _shares(self) -> Floats:
        return self._sums(np.ones(len(self.scores)))

    @cached_property
    def _chances(self) -> Floats:
        return self._sums(self.curve(self.scores) + _TINY)

    @cached_property
    def _verdict_sums(self) -> list[Floats]:
        """Those of the verdicts' curve, and of curves two standard errors off in each direction."""
        assert self.verdict_curve
        picking = _ATYPICAL_PICKING_ERROR if self.contradiction else _PICKING_ERROR
        # The first step turns the curve about the reviewed rows, and the second one lifts it.
        covariance = np.asarray(self.verdict_covariance) + np.diag([_TINY, picking**2])
        turn, lift = 2 * np.linalg.cholesky(covariance).T
        curves = np.array([0 * turn, turn, -turn, lift, -lift]) + self.verdict_curve
        # An upper bound must not count on the curve to keep falling below the reviewed rows.
        least = self.low_reviewed if self.contradiction == "too high" else None
        scores = self.scores if least is None else self.scores.clip(least)
        return [self._sums(Calibration(*curve)(scores)) for curve in curves]

    @cached_property
    def _worth(self) -> float:
        """How many independent known positives would say as much as these weighted ones."""
        weights = self.positive_weights
        return float(min(weights.sum() ** 2 / (weights @ weights), self.known))


def sampling_variance(hidden: float, weights: Floats) -> float:
    """What a curve's precision gains in variance if a sample holds few of the hidden positives."""
    return float(max(weights.max() - 1, 0) / (4 * max(hidden, 1)))


def variances(recall: float, to_precision: float, known: float) -> tuple[float, float]:
    """Those of a precision by the count, and by the curve.

    The curve pools all known positives, so it is no noisier than a share of them can be.
    """
    of_count = to_precision**2 * recall * (1 - recall) / known
    return of_count, min(of_count, 1 / (4 * known)) + _CURVE_ERROR**2
