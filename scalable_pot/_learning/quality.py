"""How good a list is, judged by where held-out known positives fall in it."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.special import betaincinv

from scalable_pot._types import Bools, Floats, Ints

_TAIL = 0.025  # of a 95 % interval
_USEFUL_GAIN = 0.1  # of the way from a random list's recall to a perfect list's
_MOST_MODEL_WEIGHT = 100  # in known positives
_GAIN_SHARES = np.concatenate([[0.001, 0.002, 0.005], np.arange(1, 101) / 100])


class Gain(NamedTuple):
    """What a list of the best `share` of the rows would achieve."""

    share: float
    recall: float
    lift: float
    precision: float | None


@dataclass(frozen=True)
class Quality:
    """Estimates for the rows with label 1. They assume that known positives are typical of all.

    Attributes
    ----------
    recall : float
        The share of the hidden positives that got label 1.
    lift : float
        How many times more positives the list holds than a random one of its length.
    precision : float or None
        The share of the list that is positive. It needs a prior, and is as wrong as that is.
    intervals : dict
        A 95 % interval for each of these that is not None, by name.
    gains : tuple of (share, recall, lift, precision)
        The same figures for lists of other lengths, shortest first.
    share : float
        The share of the rows that got label 1.
    known : int
        How many held-out known positives the figures rest on. Near-copies, and rows of one id,
        count as one.
    near_chance : bool
        True if the list is little better than a random one, or is not shown to be better.
    caveat : str or None
        Why the figures are not to be trusted, in whole sentences. None is no proof that they are:
        some biases leave no trace in the data.
    upper_bounds : bool
        True if the data contradict that the known positives are typical. The figures are then
        upper bounds, and the intervals reach down to those of a random list.
    largest_prior : float or None
        Without a prior: the largest share of positives among the rows that the lift allows.
    leading_column : str or None
        The column that carries most of the ranking, if one does.
    verdicts : int
        How many confirmed and rejected rows the figures also rest on.
    """

    recall: float
    lift: float
    precision: float | None
    intervals: Mapping[str, tuple[float, float]]
    gains: tuple[Gain, ...]
    share: float
    known: int
    near_chance: bool
    caveat: str | None = None
    upper_bounds: bool = False
    largest_prior: float | None = None
    leading_column: str | None = None
    verdicts: int = 0

    def __repr__(self) -> str:
        figures = ", ".join(
            f"{name} {getattr(self, name):.3g} ({low:.3g} to {high:.3g})"
            for name, (low, high) in self.intervals.items()
        )
        return f"<Quality: {figures}{', little better than chance' * self.near_chance}>"

    def to_json(self) -> dict[str, Any]:
        """Return the attributes as dictionaries, lists and numbers."""
        return asdict(self) | {
            "intervals": {name: list(ends) for name, ends in self.intervals.items()},
            "gains": [gain._asdict() for gain in self.gains],
        }

    @staticmethod
    def from_json(fields: Mapping[str, Any]) -> "Quality":
        """The inverse of `to_json`."""
        typed: dict[str, Any] = {
            "intervals": {name: tuple(ends) for name, ends in fields["intervals"].items()},
            "gains": tuple(Gain(**gain) for gain in fields["gains"]),
        }
        return Quality(**{**fields, **typed})


class HeldOut(NamedTuple):
    """Scores of a sample, each from models that never saw its row."""

    unlabeled: Floats
    weights: Floats  # how many rows of the input each unlabeled row stands for
    positives: Floats  # the original known ones, without the confirmed rows
    reviewed: Floats = np.empty(0)  # the rows with a verdict, which are not among the unlabeled
    confirmed: Bools = np.empty(0, bool)  # their verdicts
    groups: Ints | None = None  # a number for each positive, shared by those held out together

    def quality(
        self, cut: float, labelled: int, prior: float | None, chances: Floats | None = None
    ) -> Quality | None:
        """Judge the `labelled` best rows, of which the lowest scores `cut`. None if no row is.

        The unlabeled rows' calibrated `chances` steady the estimates. They never narrow an
        interval or clear `near_chance`, since the plain count of positives assumes less.
        """
        if labelled == 0:
            return None
        rows, known = round(self.weights.sum()), len(self.positives)
        share = labelled / rows
        (gain,) = self._gains(np.array([cut]), np.array([share]), prior, chances)
        counted = self._recall(cut, share)
        # The hidden positives are a random draw too, which matters where they are few.
        hidden = max(prior * rows, 1) if prior else max(labelled, known)
        trials = 1 / (1 / known + 1 / hidden)
        by_count = _interval(counted, trials)
        ends = by_count if chances is None else by_count + _interval(gain.recall, trials)
        low, high = (_gain_at(share, recall, prior) for recall in (min(ends), max(ends)))
        figures = ("recall", "lift", "precision")[: 3 if prior else 2]
        intervals = {name: (getattr(low, name), getattr(high, name)) for name in figures}
        # Without a prior the best possible recall is unknown, and a lift of 1.5 counts as useful.
        best = _gain_at(share, 1.0, prior).recall if prior else min(6 * share, 1.0)
        weak = low.recall <= share or counted - share < _USEFUL_GAIN * (best - share)
        gains = self._gains(*self._other_cuts(), prior, chances)
        return Quality(*gain[1:], intervals, gains, share, known, weak)

    def _other_cuts(self) -> tuple[Floats, Floats]:
        shares = _GAIN_SHARES[_GAIN_SHARES * self.weights.sum() >= 1]
        cuts = np.quantile(self.unlabeled, 1 - shares, weights=self.weights, method="inverted_cdf")
        cuts[-1] = -np.inf
        return cuts, shares

    def _gains(
        self, cuts: Floats, shares: Floats, prior: float | None, chances: Floats | None
    ) -> tuple[Gain, ...]:
        recalls = np.array([self._recall(*at) for at in zip(cuts, shares, strict=True)])
        if chances is not None:
            # The count is unbiased but noisy. The chances also use how far from the cut each
            # positive lies, but their sigmoid errs by an amount that no more positives reduce.
            known = len(self.positives)
            weight = min(known, _MOST_MODEL_WEIGHT)
            recalls += weight / (weight + known) * (self._modelled(shares, chances) - recalls)
        pairs = zip(shares.tolist(), recalls.tolist(), strict=True)
        return tuple(_gain_at(*pair, prior) for pair in pairs)

    def _modelled(self, shares: Floats, chances: Floats) -> Floats:
        """The part of all rows' chances that each share of the best rows holds."""
        order = np.argsort(-self.unlabeled)
        rows, held = (np.append(0, np.cumsum((self.weights * x)[order])) for x in (1, chances))
        return np.asarray(np.interp(shares, rows / rows[-1], held / held[-1]))

    def _recall(self, cut: float, share: float) -> float:
        """Positives that tie with the cut are in the list as often as other rows that do."""
        if share >= 1:
            return 1.0
        above = np.average(self.unlabeled > cut, weights=self.weights)
        tied = np.average(self.unlabeled == cut, weights=self.weights)
        taken = np.clip((share - above) / tied, 0, 1) if tied else 0.5
        return float(np.mean(self.positives > cut) + taken * np.mean(self.positives == cut))


def _gain_at(share: float, recall: float, prior: float | None) -> Gain:
    if not prior:
        return Gain(share, recall, recall / share, None)
    recall = min(recall, share / prior)  # a list holds no more positives than rows
    return Gain(share, recall, recall / share, min(recall * prior / share, 1.0))


def _interval(share: float, trials: float) -> tuple[float, float]:
    """Jeffreys' interval for a binomial share, which takes counts that are not whole."""
    low, high = betaincinv(share * trials + 0.5, (1 - share) * trials + 0.5, [_TAIL, 1 - _TAIL])
    return min(float(low), share), max(float(high), share)
