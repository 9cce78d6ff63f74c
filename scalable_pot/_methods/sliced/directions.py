"""Which lines to project onto."""

import numpy as np

from scalable_pot._types import Floats


def choose_directions(
    sample: Floats, positives: Floats, count: int, rng: np.random.Generator
) -> Floats:
    """Unit vectors: half of them uniform, and half from a positive to an unlabeled row.

    The second kind follows the data, which matters where it fills few of its dimensions.
    """
    directions = rng.standard_normal((count, sample.shape[1]))
    chords = rng.choice(sample, count // 2) - rng.choice(positives, count // 2)
    usable = np.flatnonzero(chords.any(axis=1))
    directions[usable] = chords[usable]
    directions /= np.abs(directions).max(axis=1, keepdims=True)  # so that no square underflows
    return np.asarray(directions / np.linalg.norm(directions, axis=1, keepdims=True))
