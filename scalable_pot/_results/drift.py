"""Which columns of new rows have moved far from those of the run.

A change is named only if it is large and also more than chance could give, so that neither a huge
file with a slight shift nor a small one with the luck of its draw raises an alarm.
"""

import math
from collections import defaultdict

import numpy as np
from scipy.special import bdtrc

from scalable_pot._results.profile import EMPTY_OR_NEW, NEW_LEVELS, ColumnProfile, Profile
from scalable_pot._types import Floats

FEWEST_ROWS = 30  # a smaller batch is often no random sample, and is not judged
_FAR = 0.2  # of the rows must have moved. For a bell curve, that is half a standard deviation.
_NOTICEABLE = 0.05  # of the rows, for gaps or new levels that have at least doubled
_FALSE_ALARMS = 1e-4  # the chance of one in a file, for each kind of change
_ROUND_OFF = 1e-6  # so that a file saved in float32 has the same values
_OTHER_UNIT = 1.5  # the least factor that suggests one
_MOST_SENTENCES, _MOST_NAMES = 20, 200


def drift(run: Profile, new: Profile) -> list[str]:
    """A sentence for each column that has moved. Of very many, the last names the rest."""
    moved = changes(run, new)
    sentences = [*moved.values()][:_MOST_SENTENCES]
    if rest := [*moved][_MOST_SENTENCES:]:
        more = f" and {len(rest) - _MOST_NAMES:,} more" if len(rest) > _MOST_NAMES else ""
        sentences.append(f"Also moved: {', '.join(map(repr, rest[:_MOST_NAMES]))}{more}.")
    return sentences


def changes(run: Profile, new: Profile) -> dict[str, str]:
    """By column, how it has moved. The entries of a vector count as one column."""
    chance = _FALSE_ALARMS / len(run.columns)
    found: dict[str, list[str]] = defaultdict(list)
    for before, now in zip(run.columns, new.columns, strict=True):
        if min(before.rows, now.rows) >= FEWEST_ROWS and (change := _change(before, now, chance)):
            found[now.column].append(f"{now.name!r} {change}.")
    return {
        column: f"{first} Another {len(more):,} of the entries of {column!r} moved."
        if more
        else first
        for column, (first, *more) in found.items()
    }


def distance(one: ColumnProfile, other: ColumnProfile) -> float:
    """The share of the rows by which two profiles of a column differ, from 0 to 1."""
    gaps = abs(one.gaps - other.gaps)
    if one.levels:
        return float(np.abs(one.level_shares - other.level_shares).sum() + gaps) / 2
    return max(gaps, _rank_distance(one.filled, other.filled))


def _change(before: ColumnProfile, now: ColumnProfile, chance: float) -> str | None:
    rows = before.rows, now.rows
    if _share_moved(before.gaps, now.gaps, *rows, chance):
        if before.gaps == 1:  # a constant column holds its mean, and so passes for an empty one
            return "has new values, where the run had one value or none"
        return f"is empty {_shares(before.gaps, now.gaps)}"
    if before.levels:
        return _change_of_levels(before, now, chance)
    old, new = before.filled, now.filled
    # A column of mostly zeros shows a change of unit only in its other values.
    for ours, theirs in (old, new), (old[old != 0], new[new != 0]):
        sizes = (
            len(ours) / len(before.values) * before.rows,
            len(theirs) / len(now.values) * now.rows,
        )
        # Few values are kept of a wide input, and a value's rank is known only to within one.
        coarse = 1 / max(min(len(ours), len(theirs)), 1)
        if _rank_distance(ours, theirs) >= max(_FAR, _by_chance(*sizes, chance) + coarse):
            return _change_of_values(before, now)
    return None


def _change_of_levels(before: ColumnProfile, now: ColumnProfile, chance: float) -> str | None:
    old, new = before.level_shares, now.level_shares
    if new[-1] > old[-1] and _share_moved(old[-1], new[-1], before.rows, now.rows, chance):
        what = {
            NEW_LEVELS: "has levels that the run never saw",
            EMPTY_OR_NEW: "is empty, or has levels that the run never saw,",
        }.get(before.levels[-1], "has rare or new levels")
        return f"{what} {_shares(old[-1], new[-1])}"
    # Two samples of many levels differ a little in each, which adds up.
    usual = np.sqrt(old * (1 - old) * (1 / before.rows + 1 / now.rows)).sum() / 2
    if distance(before, now) < max(_FAR, usual + _by_chance(before.rows, now.rows, chance)):
        return None
    level = int(np.argmax(new - old))
    return f"is {before.levels[level]!r} {_shares(old[level], new[level])}"


def _change_of_values(before: ColumnProfile, now: ColumnProfile) -> str:
    measure, old, new = "median", before.median(), now.median()
    if old == new:
        measure, old, new = "mean", *(each.show(each.filled.mean()) for each in (before, now))
    if old == new:
        measure = "standard deviation"
        old, new = (f"{each.filled.std():.3g}" for each in (before, now))
    change = f"has a {measure} of {new}, against {old} in the run"
    if before.kind == "number" and (factor := _factor(before.filled, now.filled)):
        return f"{change}: its values are about {factor:g} times as large, as if in another unit"
    return change


def _factor(old: Floats, new: Floats) -> float | None:
    """The factor that turns the old values into the new ones, roughly, if there is one."""
    old, new = old[old != 0], new[new != 0]
    if not (len(old) and len(new)):
        return None
    old, new = (np.quantile(values, np.linspace(0.1, 0.9, 9)) for values in (old, new))
    factor = np.abs(new).sum() / np.abs(old).sum()
    fits = np.abs(old * factor - new).mean() < np.ptp(new) / 10
    return float(f"{factor:.2g}") if fits and max(factor, 1 / factor) >= _OTHER_UNIT else None


def _rank_distance(one: Floats, other: Floats) -> float:
    """The Kolmogorov-Smirnov distance of sorted values: the most that a value's ranks differ."""
    if not (len(one) and len(other)):
        return 0.0

    def lead(ahead: Floats, behind: Floats) -> float:
        ranks = behind.searchsorted(ahead + _ROUND_OFF * np.abs(ahead), "right") / len(behind)
        return float(np.max(np.arange(1, len(ahead) + 1) / len(ahead) - ranks))

    return max(lead(one, other), lead(other, one))


def _by_chance(rows: float, others: float, chance: float) -> float:
    """The rank distance that two samples of one source exceed only with this chance."""
    return math.sqrt(math.log(2 / chance) / 2 * (1 / max(rows, 1) + 1 / max(others, 1)))


def _share_moved(old: float, new: float, old_rows: int, new_rows: int, chance: float) -> bool:
    (low, low_rows), (high, high_rows) = sorted([(old, old_rows), (new, new_rows)])
    if high - low < (_NOTICEABLE if high >= 2 * low else _FAR):
        return False
    # The chance that one sample gets this many of the two samples' cases, if each row is alike.
    few, many = round(low * low_rows), round(high * high_rows)
    return bool(bdtrc(many - 1, few + many, high_rows / (low_rows + high_rows)) < chance)


def _shares(old: float, new: float) -> str:
    return f"in {new:.0%} of the rows, against {old:.0%} in the run"
