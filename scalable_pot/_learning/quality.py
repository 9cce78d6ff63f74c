"""How good a list is, and the held-out scores by which that is judged."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import numpy as np

from scalable_pot._types import Bools, Floats, Ints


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
        The share of the hidden positives that got label 1. Reviewed rows are not counted.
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
        True if the data contradict the prior, or that the known positives are typical, so that the
        figures are only upper bounds. The intervals then reach down to those of a random list.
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
        notes = ", little better than chance" * self.near_chance + "; see caveat" * bool(
            self.caveat
        )
        return f"<Quality: {'at most ' * self.upper_bounds}{figures}{notes}>"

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

    def positive_weights(self) -> Floats:
        """Weights under which each group of known positives counts once."""
        if self.groups is None:
            return np.ones(len(self.positives))
        _, group, sizes = np.unique(self.groups, return_inverse=True, return_counts=True)
        return np.asarray(1 / sizes[group])
