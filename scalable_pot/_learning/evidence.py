"""From a run's held-out scores to its probabilities, and to the quality of any list of its rows.

The known positives are a sample of the whole table's positives, reviewed ones included. So they are
fitted and checked against the whole table, and only then carried over to the rows that remain.
Confirmed rows never count among them: a model picked those, so they say nothing of what it misses.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from scalable_pot._learning import caveats
from scalable_pot._learning.calibration import (
    Calibration,
    best_curve,
    calibrate,
    fit_to_verdicts,
    positive_loss,
    verdict_loss,
)
from scalable_pot._learning.estimates import Figures, ListEstimator, sampling_variance, variances
from scalable_pot._learning.quality import Gain, HeldOut, Quality
from scalable_pot._learning.verdicts import share_interval
from scalable_pot._types import Floats

_USEFUL_GAIN = 0.1  # of the way from a random list's recall to a perfect list's
_GAIN_SHARES = np.concatenate([[0.001, 0.002, 0.005], np.arange(1, 101) / 100])
_SCORE_BANDS = 10
_CURVES = "curve", "verdict_curve", "calibration"


@dataclass(frozen=True)
class Evidence:
    """What a store keeps in order to judge its lists. Its size does not grow with the rows."""

    estimator: ListEstimator
    calibration: Calibration | None  # for the probabilities, which need a prior
    verdicts: int
    caveat: str | None
    leading_column: str | None
    upper_bounds: bool
    least_prior_ratio: float

    @staticmethod
    def of(
        held_out: HeldOut,
        prior: float | None,
        skipped: int = 0,
        skipped_scores: Floats | None = None,
        left_out: Sequence[str] = (),
        importances: Mapping[str, float] | None = None,
        least_prior_ratio: float = 1.0,
    ) -> "Evidence":
        """`prior` is that of the whole table, with its reviewed and its `skipped` rows.

        `skipped_scores` are those of a random part of the skipped rows; by default they are like
        the other rows'. The columns that were `left_out` are named in the caveat. An estimated
        prior is an upper bound, of which the truth may be as little as `least_prior_ratio`.
        """
        table = _whole_table(held_out, skipped, skipped_scores)
        found, confirmed = None, int(held_out.confirmed.sum())
        if prior and confirmed >= prior * table.weights.sum():
            found, prior = caveats.used_up(confirmed, prior), None
        order, weights = np.argsort(-held_out.unlabeled), held_out.positive_weights()
        curve = calibrate(table, prior)
        estimator = ListEstimator(
            scores=held_out.unlabeled[order],
            weights=held_out.weights[order],
            positives=held_out.positives,
            positive_weights=weights * _part_remaining(table, len(order)),
            known=round(weights.sum()),
            prior=_remaining_prior(held_out, table, prior, curve) if prior else None,
            curve=curve,
        )
        if prior:
            found = _contradiction(table, prior, curve, estimator.known)
        direction = found.direction if prior and found else None
        estimator = replace(estimator, contradiction=direction)
        # Verdicts that are all alike may be half of a list, so they give an upper bound at best.
        is_mixed = _has_both_outcomes(held_out)
        if prior and (is_mixed or direction == "too low"):
            least_prior_ratio = 1.0  # the verdicts measure the precision whatever the prior
            measured, covariance = fit_to_verdicts(curve, held_out.reviewed, held_out.confirmed)
            low = float(np.quantile(held_out.reviewed, 0.25))
            estimator = replace(
                estimator, verdict_curve=measured, verdict_covariance=covariance, low_reviewed=low
            )
        is_plain = not found and len(table.unlabeled) == len(order)
        leading = caveats.leading_column(importances or {})
        return Evidence(
            estimator,
            calibration=curve if prior and is_plain else _probabilities(estimator, held_out),
            verdicts=len(held_out.reviewed) if estimator.verdict_curve else 0,
            caveat=caveats.caveat(found, left_out, leading, least_prior_ratio == 0),
            leading_column=leading,
            upper_bounds=direction == "too high" or (direction == "too low" and not is_mixed),
            least_prior_ratio=least_prior_ratio,
        )

    @property
    def held_out(self) -> HeldOut:
        """The scores of the remaining rows' sample, and of the known positives."""
        return HeldOut(self.estimator.scores, self.estimator.weights, self.estimator.positives)

    def quality(self, length: int, cut: float | None = None) -> Quality | None:
        """That of the best `length` rows, of which the last scores `cut`. None for no rows."""
        if length == 0:
            return None
        share = min(length / self.estimator.rows, 1.0)
        return self._described(share, self.estimator.figures(share, cut))

    def quality_of(self, scores: Floats, length: int | None = None) -> Quality | None:
        """That of any list, from its rows' scores, or from a random part of those of `length` rows.

        It is as precise as the list of best rows whose chances are as good on average.
        """
        length = len(scores) if length is None else length
        if length == 0 or len(scores) == 0:
            return None
        share = min(length / self.estimator.rows, 1.0)
        alike, factor = self.estimator.share_as_good_as(scores)
        alike = max(alike, share)
        figures = {name: each.times(factor) for name, each in self.estimator.figures(alike).items()}
        figures["recall"] = figures["recall"].times(share / alike)
        # That list is longer, so less a matter of luck. And a sigmoid may misjudge this one, which
        # could be as good as the best rows.
        best = self.estimator.figures(share)
        chance = max(float(self.estimator.curve(scores).mean()), np.finfo(float).tiny)
        unlucky = share_interval(chance, length)[0] / chance
        for name, each in figures.items():
            figures[name] = each.including(unlucky * each.low, best[name].high)
        return self._described(share, figures)

    def _described(self, share: float, figures: Figures) -> Quality:
        estimator, recall, lift = self.estimator, figures["recall"], figures["lift"]
        prior = estimator.prior
        # Without a prior the best possible recall is unknown, and a lift of 1.5 counts as useful.
        best = min(share / prior if prior else 6 * share, 1.0)
        is_weak = recall.low <= share or recall.value - share < _USEFUL_GAIN * (best - share)
        if self.upper_bounds:
            chance = {"recall": share, "lift": 1.0, "precision": prior or 0.0}
            figures = {name: each.including(chance[name]) for name, each in figures.items()}
        if precision := figures.get("precision"):
            figures["precision"] = precision.including(precision.low * self.least_prior_ratio)
        others = _GAIN_SHARES[_GAIN_SHARES * estimator.rows >= 1].tolist()
        return Quality(
            *_gain(share, figures)[1:],
            intervals={name: (each.low, each.high) for name, each in figures.items()},
            gains=tuple(_gain(other, estimator.figures(other)) for other in others),
            share=share,
            known=estimator.known,
            near_chance=is_weak,
            caveat=self.caveat,
            upper_bounds=self.upper_bounds,
            largest_prior=1 / lift.low if prior is None and lift.low > 1 else None,
            leading_column=self.leading_column,
            verdicts=self.verdicts,
        )

    def fields(self) -> dict[str, Any]:
        """Arrays and JSON values, by name. Stores hold these names."""
        own = {name: getattr(self.estimator, name) for name in _ESTIMATOR_FIELDS} | vars(self)
        del own["estimator"]
        return own | {name: list(own[name]) for name in _CURVES if own[name]}

    @staticmethod
    def from_fields(stored: Mapping[str, Any]) -> "Evidence":
        """The inverse of `fields`."""
        own: dict[str, Any] = {**stored}
        own |= {name: Calibration(*stored[name]) for name in _CURVES if stored[name]}
        return Evidence(ListEstimator(*(own.pop(name) for name in _ESTIMATOR_FIELDS)), **own)


_ESTIMATOR_FIELDS = [field.name for field in fields(ListEstimator)]


def _gain(share: float, figures: Figures) -> Gain:
    precision = figures["precision"].value if "precision" in figures else None
    return Gain(share, figures["recall"].value, figures["lift"].value, precision)


def _has_both_outcomes(held_out: HeldOut) -> bool:
    return bool(held_out.confirmed.any() and not held_out.confirmed.all())


def _whole_table(held_out: HeldOut, skipped: int, skipped_scores: Floats | None) -> HeldOut:
    """The remaining, the reviewed and the skipped rows in turn, all as unlabeled ones."""
    remaining = held_out.unlabeled, held_out.weights
    parts = [remaining, (held_out.reviewed, np.ones(len(held_out.reviewed)))]
    if skipped:
        scores, weights = remaining
        if skipped_scores is not None and len(skipped_scores):
            scores, weights = skipped_scores, np.ones(len(skipped_scores))
        parts.append((scores, weights * skipped / weights.sum()))
    scores, weights = map(np.concatenate, zip(*parts, strict=True))
    return held_out._replace(unlabeled=scores, weights=weights)


def _part_remaining(table: HeldOut, remaining: int) -> Floats:
    """For each known positive, the part of the rows of about its score that were not reviewed.

    It stands for positives of both kinds, and only the remaining ones can be in a new list.
    """
    if remaining == len(table.unlabeled):
        return np.ones(len(table.positives))
    edges = np.quantile(table.unlabeled[remaining:], np.arange(_SCORE_BANDS) / _SCORE_BANDS)
    bands = edges.searchsorted(table.unlabeled, "right")
    left, total = (
        np.bincount(bands[:end], table.weights[:end], _SCORE_BANDS + 1) for end in (remaining, None)
    )
    parts = (left + 0.5) / (total + 0.5)
    return np.asarray(parts[edges.searchsorted(table.positives, "right")])


def _remaining_prior(held_out: HeldOut, table: HeldOut, prior: float, curve: Calibration) -> float:
    """The positives that are not confirmed fall to remaining and skipped rows by their chances."""
    n, rows = len(held_out.unlabeled), held_out.weights.sum()
    if n == len(table.unlabeled):
        return prior
    chances = table.weights * curve(table.unlabeled) + np.finfo(float).tiny
    remaining, skipped = chances[:n].sum(), chances[n + len(held_out.reviewed) :].sum()
    hidden = prior * table.weights.sum() - held_out.confirmed.sum()
    return float(np.clip(hidden * remaining / (remaining + skipped), 1, rows) / rows)


def _contradiction(
    table: HeldOut, prior: float, curve: Calibration, known: int
) -> caveats.Contradiction | None:
    """The verdicts have the last word, since they assume least."""
    scores, confirmed, hidden = table.reviewed, table.confirmed, prior * table.weights.sum()
    if len(scores):
        expected, to_precision = float(curve(scores).mean()), hidden / len(scores)
        variance = min(variances(min(expected / to_precision, 1), to_precision, known))
        variance += sampling_variance(hidden, table.weights)
        if found := caveats.surprise(confirmed, expected, variance):
            return found
    return caveats.crowding(table, prior)


def _probabilities(estimator: ListEstimator, held_out: HeldOut) -> Calibration | None:
    """The curve for the remaining rows, by whatever can still be trusted."""
    if (prior := estimator.prior) is None:
        return None
    is_mixed = _has_both_outcomes(held_out)
    if is_mixed and estimator.contradiction == "too low":
        return estimator.verdict_curve

    def by_verdicts(curve: Calibration) -> float:
        return verdict_loss(curve, held_out.reviewed, held_out.confirmed) if is_mixed else 0.0

    def by_both(curve: Calibration) -> float:
        known = positive_loss(curve, prior, estimator.positives, estimator.positive_weights)
        return known + by_verdicts(curve)

    def halfway(curve: Calibration) -> float:
        """The truth lies between the known positives' curve and chance, and nothing says where."""
        scores = estimator.scores
        return float(estimator.weights @ (2 * curve(scores) - estimator.curve(scores) - prior) ** 2)

    if estimator.contradiction != "too high":
        return best_curve(held_out, prior, by_both)
    return best_curve(held_out, prior, by_verdicts if is_mixed else halfway)
