"""Picks exactly the k highest scores, with no sort and no n scores in one place.

Ties are broken by each row's ticket, a seeded hash of its number. A row's key is the complex number
score + i * ticket, which NumPy orders by score and then by ticket. Each pass counts the keys above
an interval and samples those inside it, and the sample gives a narrower interval around the k-th
key. Two passes serve twenty million rows, and three serve two billion. A short list needs one.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from scalable_pot._execute.blocks import Blocks
from scalable_pot._execute.runner import Runner
from scalable_pot._numerics.hashing import lottery
from scalable_pot._types import Array, Floats

_SAMPLE_KEYS = 2**18
_TIE_STREAM, _SAMPLE_STREAM = 2, 3
_BOTTOM, _TOP = complex(-math.inf), complex(math.inf)


class Cut(NamedTuple):
    """The key of the lowest row that gets label 1."""

    score: float
    ticket: float
    seed: int

    def labels(self, scores: Floats, span: range) -> Array:
        labels = scores > self.score
        tied = np.flatnonzero(scores == self.score)
        labels[tied] = lottery(tied + span.start, self.seed, _TIE_STREAM) >= self.ticket
        return labels.astype(np.int8)


class BestKeys(NamedTuple):
    """The keys of the best k among some rows. They fold, which serves a short list in one pass."""

    keys: Array
    k: int

    @staticmethod
    def of(scores: Floats, numbers: Array, k: int, seed: int) -> "BestKeys":
        rank = max(k, 1)
        if len(scores) > rank:
            best = np.flatnonzero(scores >= np.partition(scores, -rank)[-rank])
            scores, numbers = scores[best], numbers[best]
        return BestKeys(np.sort(scores + 1j * lottery(numbers, seed, _TIE_STREAM))[-rank:], k)

    def merge(self, other: "BestKeys") -> "BestKeys":
        keys = np.sort(np.concatenate([self.keys, other.keys]), kind="stable")
        return BestKeys(keys[-max(self.k, 1) :], self.k)

    def cut(self, seed: int) -> Cut:
        key = self.keys[0]
        return Cut(float(key.real if self.k else np.nextafter(key.real, math.inf)), key.imag, seed)


def find_cut(
    scores: Blocks[Floats],
    spans: Sequence[range],
    k: int,
    seed: int,
    runner: Runner,
    sample: int = _SAMPLE_KEYS,
) -> Cut:
    """The cut that the best k rows pass. Each pass gathers about `sample` keys."""
    if k <= sample // 16:  # so few that every block can offer its own best k
        best = scores.map(_best_keys, Blocks.of(spans), k, seed)
        return runner.fold("Choosing labels", best, BestKeys.merge).cut(seed)
    low, high, expected = _BOTTOM, _TOP, float(spans[-1].stop)
    for attempt in range(100):
        rate = 1.0 if expected <= 2 * sample else sample / expected
        counts = scores.map(_count_keys, Blocks.of(spans), low, high, rate, seed, attempt)
        above, inside, keys = runner.fold("Choosing labels", counts, _Bracketed.merge)
        keys = np.sort(keys)[::-1]
        if k <= above:  # the sample misled us, which is rare
            low, high, expected = high, _TOP, above
        elif k > above + inside:
            low, high, expected = _BOTTOM, low, spans[-1].stop - above - inside
        elif len(keys) == inside:
            key = keys[k - above - 1]
            return Cut(float(key.real), key.imag, seed)
        else:
            place, margin = (k - above) * len(keys) / inside, 2.5 * math.sqrt(len(keys)) + 1
            first, last = int(place - margin), int(place + margin)
            high = keys[first] if first > 0 else high
            low = keys[last] if last < len(keys) else low
            expected = inside * min(2 * margin / max(len(keys), 1), 1.0)
    raise AssertionError("the scores changed between passes")


class _Bracketed(NamedTuple):
    above: int
    inside: int
    keys: Array

    def merge(self, other: "_Bracketed") -> "_Bracketed":
        keys = np.concatenate([self.keys, other.keys])
        return _Bracketed(self.above + other.above, self.inside + other.inside, keys)


def _count_keys(
    scores: Floats, span: range, low: complex, high: complex, rate: float, seed: int, attempt: int
) -> _Bracketed:
    """Count the keys above (low, high] and inside it, and draw the share `rate` of those inside."""
    _check_finite(scores, span)
    above, above_low = (_exceeds(scores, span, key, seed) for key in (high, low))
    inside = np.flatnonzero(above_low & ~above)
    drawn = inside[lottery(inside + span.start, seed + attempt, _SAMPLE_STREAM) < rate]
    keys = scores[drawn] + 1j * lottery(drawn + span.start, seed, _TIE_STREAM)
    return _Bracketed(int(np.count_nonzero(above)), len(inside), keys)


def _exceeds(scores: Floats, span: range, key: complex, seed: int) -> Array:
    """Only rows that tie with the key's score need their tickets."""
    exceeds = scores > key.real
    tied = np.flatnonzero(scores == key.real)
    exceeds[tied] = lottery(tied + span.start, seed, _TIE_STREAM) > key.imag
    return exceeds


def _best_keys(scores: Floats, span: range, k: int, seed: int) -> BestKeys:
    _check_finite(scores, span)
    return BestKeys.of(scores, np.arange(span.start, span.stop), k, seed)


def _check_finite(scores: Floats, span: range) -> None:
    if not np.isfinite(scores).all():
        raise FloatingPointError(f"a score in rows {span.start} to {span.stop} is not finite")
