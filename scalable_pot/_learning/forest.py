"""Extra trees that tell known positives from unlabeled rows."""

from dataclasses import dataclass

import numpy as np
from sklearn.ensemble import ExtraTreesRegressor

from scalable_pot._learning.embedding import ranks_of
from scalable_pot._types import Floats

_TREES = 120


@dataclass(frozen=True)
class Forest:
    """Predicts the share of known positives among the training rows around a point."""

    trees: ExtraTreesRegressor

    def predict(self, points: Floats) -> Floats:
        return np.asarray(self.trees.predict(ranks_of(points)))


def fit_forest(points: Floats, known: Floats, rng: np.random.Generator) -> tuple[Forest, Floats]:
    """Return the forest, and for each point the mean of the trees that never saw it."""
    # Hidden positives have target 0, so pure leaves would learn noise. A leaf is large enough to
    # expect a known positive, unless they are so few that the trees could hardly split.
    leaf_rows = min(1 / known.mean(), np.sqrt(len(known)) / 2)
    trees = ExtraTreesRegressor(
        _TREES,
        min_samples_leaf=int(np.ceil(leaf_rows)),
        max_features="sqrt",
        bootstrap=True,
        oob_score=True,
        n_jobs=1,
        random_state=int(rng.integers(2**32)),
    ).fit(ranks_of(points), known)
    return Forest(trees), trees.oob_prediction_
