"""What a practitioner would use instead: PU classifiers, and estimators of the prior.

Each classifier maps (unlabeled, positives, prior, seed) to labels. It is given the true prior,
and its round(prior * n) best rows get label 1.
"""

from functools import partial

import numpy as np
from pulearn import BaggingPuClassifier, ElkanotoPuClassifier
from pulearn.priors import HistogramMatchPriorEstimator, ScarEMPriorEstimator
from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier
from sklearn.metrics import pairwise_distances_argmin_min
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.tree import DecisionTreeClassifier

TREES = 200
# A leaf of one row repeats that row's label, and hidden positives are labelled 0. Larger leaves
# than scikit-learn's default make the forests stronger rivals.
LEAF_ROWS = 5


def cut_at_prior(scores: np.ndarray, prior: float, seed: int) -> np.ndarray:
    """Label the round(prior * n) highest scores 1, breaking ties at random."""
    ties = np.random.default_rng(seed).random(len(scores))
    labels = np.zeros(len(scores), np.int8)
    labels[np.lexsort((ties, -scores))[: round(prior * len(scores))]] = 1
    return labels


def bagging(unlabeled, positives, prior, seed):
    """pulearn's bagging: each tree sees P and as many unlabeled rows; scores are out of bag."""
    model = BaggingPuClassifier(
        DecisionTreeClassifier(),
        n_estimators=TREES,
        max_samples=min(len(positives), len(unlabeled)),
        random_state=seed,
    ).fit(*_one_table(unlabeled, positives))
    return cut_at_prior(model.oob_decision_function_[: len(unlabeled), 1], prior, seed)


def elkan_noto(unlabeled, positives, prior, seed):
    """pulearn's Elkan-Noto classifier around a random forest."""
    forest = RandomForestClassifier(TREES, min_samples_leaf=LEAF_ROWS, random_state=seed)
    model = ElkanotoPuClassifier(forest, random_state=seed).fit(*_one_table(unlabeled, positives))
    return cut_at_prior(model.predict_proba(unlabeled)[:, 1], prior, seed)


def extra_trees(unlabeled, positives, prior, seed):
    """Extra trees that tell P from U, cross-fitted in five folds."""
    scores = cross_val_predict(
        ExtraTreesClassifier(TREES, min_samples_leaf=LEAF_ROWS, random_state=seed),
        *_one_table(unlabeled, positives),
        cv=StratifiedKFold(5, shuffle=True, random_state=seed),
        method="predict_proba",
    )
    return cut_at_prior(scores[: len(unlabeled), 1], prior, seed)


def nearest_positive(unlabeled, positives, prior, seed):
    """The rows closest to any known positive."""
    _, distances = pairwise_distances_argmin_min(unlabeled, positives)
    return cut_at_prior(-distances, prior, seed)


def pulearn_prior(estimator_class, unlabeled, positives) -> float:
    """pulearn's estimate, which counts the known positives too, as a share of U alone."""
    n, m = len(unlabeled), len(positives)
    share_of_all = estimator_class().estimate(*_one_table(unlabeled, positives)).pi
    return float(np.clip((share_of_all * (n + m) - m) / n, 0, 1))


def _one_table(unlabeled, positives) -> tuple[np.ndarray, np.ndarray]:
    return np.vstack([unlabeled, positives]), np.repeat([0, 1], [len(unlabeled), len(positives)])


CLASSIFIERS = {
    "bagging": bagging,
    "Elkan-Noto": elkan_noto,
    "extra trees": extra_trees,
    "nearest positive": nearest_positive,
}
# Each maps (unlabeled, positives) to a prior.
PRIOR_ESTIMATORS = {
    "histogram match": partial(pulearn_prior, HistogramMatchPriorEstimator),
    "SCAR EM": partial(pulearn_prior, ScarEMPriorEstimator),
}
