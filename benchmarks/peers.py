"""What a practitioner would use instead: PU classifiers, and estimators of the prior.

Each classifier maps (unlabeled, positives, prior, seed) to labels. It is given the true prior,
and its round(prior * n) best rows get label 1. Those that train do so on as many unlabeled rows as
`refine` does, drawn at random.
"""

from functools import partial

import numpy as np
from pulearn import BaggingPuClassifier, ElkanotoPuClassifier
from pulearn.priors import HistogramMatchPriorEstimator, ScarEMPriorEstimator
from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier
from sklearn.metrics import pairwise_distances_argmin_min
from sklearn.model_selection import StratifiedKFold
from sklearn.tree import DecisionTreeClassifier

from scalable_pot._learning.refiner import sample_size

TREES = 200
FOLDS = 5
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
    sampled = _training_rows(unlabeled, seed)
    model = BaggingPuClassifier(
        DecisionTreeClassifier(),
        n_estimators=TREES,
        max_samples=min(len(positives), len(sampled)),
        random_state=seed,
    ).fit(*_one_table(unlabeled[sampled], positives))
    scores = model.predict_proba(unlabeled)[:, 1]
    scores[sampled] = model.oob_decision_function_[: len(sampled), 1]
    return cut_at_prior(scores, prior, seed)


def elkan_noto(unlabeled, positives, prior, seed):
    """pulearn's Elkan-Noto classifier around a random forest."""
    forest = RandomForestClassifier(TREES, min_samples_leaf=LEAF_ROWS, random_state=seed)
    table = _one_table(unlabeled[_training_rows(unlabeled, seed)], positives)
    model = ElkanotoPuClassifier(forest, random_state=seed).fit(*table)
    return cut_at_prior(model.predict_proba(unlabeled)[:, 1], prior, seed)


def extra_trees(unlabeled, positives, prior, seed):
    """Extra trees that tell P from U, cross-fitted in five folds. Each scores a fifth of U."""
    sampled = _training_rows(unlabeled, seed)
    others = np.array_split(np.setdiff1d(np.arange(len(unlabeled)), sampled), FOLDS)
    table, known = _one_table(unlabeled[sampled], positives)
    folds = StratifiedKFold(FOLDS, shuffle=True, random_state=seed).split(table, known)
    scores = np.empty(len(unlabeled))
    for (train, test), unsampled in zip(folds, others, strict=True):
        forest = ExtraTreesClassifier(TREES, min_samples_leaf=LEAF_ROWS, random_state=seed)
        rows = np.concatenate([sampled[test[test < len(sampled)]], unsampled])
        scores[rows] = forest.fit(table[train], known[train]).predict_proba(unlabeled[rows])[:, 1]
    return cut_at_prior(scores, prior, seed)


def nearest_positive(unlabeled, positives, prior, seed):
    """The rows closest to any known positive."""
    _, distances = pairwise_distances_argmin_min(unlabeled, positives)
    return cut_at_prior(-distances, prior, seed)


def pulearn_prior(estimator_class, unlabeled, positives) -> float:
    """pulearn's estimate, which counts the known positives too, as a share of U alone."""
    n, m = len(unlabeled), len(positives)
    share_of_all = estimator_class().estimate(*_one_table(unlabeled, positives)).pi
    return float(np.clip((share_of_all * (n + m) - m) / n, 0, 1))


def _training_rows(unlabeled, seed) -> np.ndarray:
    n, columns = unlabeled.shape
    return np.sort(np.random.default_rng(seed).permutation(n)[: sample_size(columns)])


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
