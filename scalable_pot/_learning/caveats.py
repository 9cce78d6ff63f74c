"""Checks that the known positives can be typical and the prior right, and the words for a failure.

The checks can only refute. Known positives that are atypical in a way that leaves no trace pass.
"""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
from scipy.special import betainc, betaincinv

from scalable_pot._learning.quality import HeldOut
from scalable_pot._types import Bools

_LIST_LENGTHS = np.array([0.02, 0.05, 0.1, 0.2, 0.35, 0.5, 0.7])  # as shares of the positives
_CROWDED_LEVEL = 0.01  # of the test at each length
_CROWDED_FACTOR = 1.1  # a smaller excess is forgiven however sure, since priors are rounded
# In standard errors. Reviewed rows tend to beat others of the same score, having been picked.
_WORSE, _BETTER = 2.5, 3.5
_MOST_OF_THE_RANKING = 0.5


# What the figures would be, were the known positives and the prior trusted.
Direction: TypeAlias = Literal["too high", "too low"]


class Contradiction(NamedTuple):
    direction: Direction
    words: str


def crowding(table: HeldOut, prior: float) -> Contradiction | None:
    """Do the best rows hold more of the known positives than they can hold of all positives?

    The reviewed rows are among the unlabeled ones of `table`, but rejected ones hold no positive.
    """
    order = np.argsort(-table.unlabeled)
    rows_above = np.cumsum(table.weights[order])
    hidden, weights = prior * rows_above[-1], table.positive_weights()
    # Known and hidden positives are two samples of one kind of row. Where a sampled row stands for
    # many, fewer of the hidden ones are seen.
    seen = hidden / table.weights.max()
    rejected, failures = table.reviewed[~table.confirmed], []
    for place in rows_above.searchsorted(_LIST_LENGTHS * hidden):
        cut = table.unlabeled[order[place]]
        listed = table.weights[table.unlabeled >= cut].sum()
        room = (listed - np.sum(rejected >= cut)) / hidden
        known = weights[table.positives >= cut].sum()
        if known <= _CROWDED_FACTOR * room * weights.sum():
            continue
        if (chance := fisher_p_value(known, weights.sum(), room * seen, seen)) < _CROWDED_LEVEL:
            failures.append((chance, listed, known / weights.sum(), room))
    if not failures:
        return None
    _, length, share, room = min(failures)
    return Contradiction(
        "too high",
        f"The best {length:,.0f} rows score as high as {_percent(share)} of the known positives, "
        f"but at this prior they can hold only {_percent(room)} of all positives. Either the known "
        "ones are the obvious cases, or the prior is too high. The figures are upper bounds, "
        "which verdicts on reviewed rows can tighten.",
    )


def fisher_p_value(hits: float, trials: float, other_hits: float, other_trials: float) -> float:
    """The p-value of Fisher's exact test that the first share is larger, for counts not whole."""
    # Altham (1969): it is the chance that one beta variable is below another.
    steps = (np.arange(200) + 0.5) / 200
    other = betaincinv(other_hits + 1, max(other_trials - other_hits, 1e-9), steps)
    return float(betainc(hits, trials - hits + 1, other).mean())


def surprise(confirmed: Bools, expected: float, variance: float) -> Contradiction | None:
    """Do the verdicts differ from the `expected` precision, which has this `variance`?"""
    count, found = len(confirmed), float(confirmed.mean())
    midway = (found + expected) / 2
    errors = (found - expected) / np.sqrt(variance + midway * (1 - midway) / count + count**-2.0)
    facts = (
        f"Of {count:,} reviewed rows, {_percent(found)} were confirmed, where the known positives "
        f"and the prior suggest {_percent(expected)}."
    )
    if errors < -_WORSE:
        causes = "the known ones are not typical, or the prior is too high"
        if found == 0:
            causes += ", or the confirmed rows are missing from the verdicts"
        return Contradiction("too high", f"{facts} Either {causes}. The figures are upper bounds.")
    if errors > (_WORSE if found == 1 else _BETTER):
        causes = "the prior is too low, or rejected rows are missing from the verdicts"
        return Contradiction("too low", f"{facts} Either {causes}. The verdicts set the precision.")
    return None


def used_up(confirmed: int, prior: float) -> Contradiction:
    return Contradiction(
        "too low",
        f"A prior of {_percent(prior)} leaves no positives beyond the {confirmed:,} confirmed "
        "rows, so it is probably too low. The figures do without it.",
    )


def leading_column(importances: Mapping[str, float]) -> str | None:
    """The column that carries most of the ranking, and is far ahead of the next."""
    second = sorted([0.0, 0.0, *importances.values()])[-2]
    least = max(_MOST_OF_THE_RANKING, 2 * second)
    return next((name for name, share in importances.items() if share > least), None)


def caveat(
    found: Contradiction | None, left_out: Sequence[str], leading: str | None, is_prior_loose: bool
) -> str | None:
    """A leading column is no fault in itself, but it is the first suspect where there is one."""
    sentences = [found.words] if found else []
    if found and found.direction == "too high" and leading:
        sentences.append(f"The known positives may have been found by the column {leading!r}.")
    if is_prior_loose:
        sentences.append(
            "The prior is an estimated upper bound, and the data show it to be loose. The "
            "precision and the probabilities may be far lower."
        )
    if left_out:
        names = ", ".join(map(repr, left_out))
        subject = f"The column {names} was" if len(left_out) == 1 else f"The columns {names} were"
        sentences.append(
            f"{subject} left out for giving the known positives away: next to no other row has "
            "their values there. Check that no other column changed when they became known."
        )
    return " ".join(sentences) or None


def _percent(share: float) -> str:
    return f"{100 * share:.0f}%" if share >= 0.1 else f"{100 * share:.2g}%"
