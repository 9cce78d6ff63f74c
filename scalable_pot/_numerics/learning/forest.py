"""Extra trees on ranks, with out-of-bag predictions."""

from dataclasses import dataclass

import numpy as np
from sklearn.ensemble import ExtraTreesRegressor

from scalable_pot._numerics.learning.embedding import ranks_of
from scalable_pot._types import Floats

_TREES = 100
_KNOWN_POSITIVES_PER_LEAF = 1.0


@dataclass(frozen=True)
class Forest:
    trees: ExtraTreesRegressor

    def predict(self, points: Floats) -> Floats:
        return np.asarray(self.trees.predict(ranks_of(points)))


def fit_forest(
    points: Floats, y: Floats, rng: np.random.Generator, leaf_rows: int = 1
) -> tuple[Forest, Floats]:
    """Return the forest, and each row's mean over the trees that never saw it."""
    trees = ExtraTreesRegressor(
        _TREES,
        min_samples_leaf=leaf_rows,
        max_features="sqrt",
        bootstrap=True,
        oob_score=True,
        n_jobs=1,
        random_state=int(rng.integers(2**32)),
    ).fit(ranks_of(points), y)
    return Forest(trees), trees.oob_prediction_


def known_positive_share(points: Floats, known: Floats, rng: np.random.Generator) -> Floats:
    """Estimate, out of bag, the share of known positives among the rows around each row.

    Hidden positives have target 0 here, so pure leaves would learn noise. Leaves are sized to
    expect a known positive each, however many unlabeled rows there are.
    """
    leaf_rows = int(np.ceil(_KNOWN_POSITIVES_PER_LEAF / known.mean()))
    return fit_forest(points, known, rng, leaf_rows)[1]
