"""What a practitioner would use instead: PU classifiers, and estimators of the prior.

Each classifier maps (unlabeled, positives, seed) to a score for every unlabeled row, from models
that never saw that row. It trains on as many unlabeled rows as `refine` does, drawn at random, and
takes the setting under which held-out known positives rank best.
"""

from functools import partial

import numpy as np
from pulearn import BaggingPuClassifier
from pulearn.priors import HistogramMatchPriorEstimator, ScarEMPriorEstimator
from scipy import sparse
from scipy.stats import rankdata
from sklearn.base import clone
from sklearn.ensemble import ExtraTreesClassifier, HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import pairwise_distances_argmin_min
from sklearn.model_selection import StratifiedKFold
from sklearn.tree import DecisionTreeClassifier

from scalable_pot._data.matrices import cells_per_row
from scalable_pot._learning.sampling import sample_size

TREES = 200
FOLDS = 5
BOOSTED_COLUMNS = 300  # of a sparse matrix, which scikit-learn's booster does not take


def cut_at_prior(scores: np.ndarray, prior: float, seed: int) -> np.ndarray:
    """Label the round(prior * n) highest scores 1, breaking ties at random."""
    ties = np.random.default_rng(seed).random(len(scores))
    labels = np.zeros(len(scores), np.int8)
    labels[np.lexsort((ties, -scores))[: round(prior * len(scores))]] = 1
    return labels


def boosted_trees(unlabeled, positives, seed):
    """Histogram boosting, with its depth and its number of rounds chosen over five folds."""
    if sparse.issparse(unlabeled):
        used = np.argsort(-(positives != 0).sum(axis=0) - (unlabeled != 0).mean(axis=0))
        used = used[:BOOSTED_COLUMNS]
        unlabeled, positives = unlabeled[:, used].toarray(), positives[:, used].toarray()
    booster = partial(
        HistGradientBoostingClassifier,
        max_iter=80,
        learning_rate=0.08,
        l2_regularization=10,
        max_features=0.3,
        max_bins=63,
        early_stopping=False,
        random_state=seed,
    )

    models = [booster(max_depth=2, learning_rate=0.2), booster(max_leaf_nodes=16)]
    return _cross_fitted(models, unlabeled, positives, seed, _every_tenth_stage)


def tuned_trees(unlabeled, positives, seed):
    """Boosting for sharp rules: fine bins, all columns, and three depths to choose from."""
    booster = partial(
        HistGradientBoostingClassifier,
        l2_regularization=10,
        early_stopping=False,
        random_state=seed,
    )
    models = [booster(max_depth=depth, learning_rate=0.4 / depth) for depth in (2, 3, 5)]
    return _cross_fitted(models, unlabeled, positives, seed, _every_tenth_stage)


def logistic_regression(unlabeled, positives, seed):
    """With balanced classes, and the penalty chosen over five folds."""
    models = [
        LogisticRegression(C=strength, class_weight="balanced", max_iter=300)
        for strength in (0.001, 0.01, 0.1, 1, 10)
    ]
    return _cross_fitted(models, unlabeled, positives, seed)


def extra_trees(unlabeled, positives, seed):
    """Scored out of bag, with the size of the leaves chosen from two."""
    sampled, table, known = _training_rows(unlabeled, positives, seed)
    forests = [
        ExtraTreesClassifier(
            TREES // 2, min_samples_leaf=leaf, bootstrap=True, oob_score=True, random_state=seed
        ).fit(table, known)
        for leaf in (3, int(np.clip(1 / known.mean(), 8, 20)))
    ]
    best = max(forests, key=lambda forest: _merit(forest.oob_decision_function_[:, 1], known))
    return _out_of_bag(best, unlabeled, sampled)


def bagging(unlabeled, positives, seed):
    """pulearn's bagging: each tree sees P and as many unlabeled rows; scores are out of bag."""
    sampled, table, known = _training_rows(unlabeled, positives, seed)
    if sparse.issparse(table):  # a tree can only use columns in which some positive has an entry
        used = np.unique(positives.indices)
        table, unlabeled = table[:, used].toarray(), unlabeled[:, used].toarray()
    model = BaggingPuClassifier(
        DecisionTreeClassifier(),
        n_estimators=TREES,
        max_samples=min(positives.shape[0], len(sampled)),
        random_state=seed,
    )
    return _out_of_bag(model.fit(table, known), unlabeled, sampled)


def nearest_positive(unlabeled, positives, seed):
    """The rows closest to any known positive."""
    return -pairwise_distances_argmin_min(unlabeled, positives)[1]


def pulearn_prior(estimator_class, unlabeled, positives) -> float:
    """pulearn's estimate, which counts the known positives too, as a share of U alone."""
    n, m = len(unlabeled), len(positives)
    share_of_all = estimator_class().estimate(*_one_table(unlabeled, positives)).pi
    return float(np.clip((share_of_all * (n + m) - m) / n, 0, 1))


def _every_tenth_stage(model, rows):
    return np.array([stage[:, 1] for stage in model.staged_predict_proba(rows)][9::10])


def _last_stage(model, rows):
    return model.predict_proba(rows)[:, 1:].T


def _cross_fitted(models, unlabeled, positives, seed, stages=_last_stage):
    """Rows outside the sample get the mean of the folds' models."""
    sampled, table, known = _training_rows(unlabeled, positives, seed)
    folds = list(StratifiedKFold(FOLDS, shuffle=True, random_state=seed).split(table, known))
    in_order = np.argsort(np.concatenate([test for _, test in folds]))
    trials = []
    for model in models:
        fits = [clone(model).fit(table[train], known[train]) for train, _ in folds]
        parts = [stages(fit, table[test]) for fit, (_, test) in zip(fits, folds, strict=True)]
        for stage, held_out in enumerate(np.hstack(parts)[:, in_order]):
            trials.append((_merit(held_out, known), held_out, fits, stage))
    _, held_out, fits, stage = max(trials, key=lambda trial: trial[0])
    scores = np.empty(unlabeled.shape[0])
    scores[sampled] = held_out[: len(sampled)]
    if len(others := np.setdiff1d(np.arange(len(scores)), sampled)):
        scores[others] = np.mean([stages(fit, unlabeled[others])[stage] for fit in fits], axis=0)
    return scores


def _out_of_bag(model, unlabeled, sampled):
    scores = np.empty(unlabeled.shape[0])
    scores[sampled] = model.oob_decision_function_[: len(sampled), 1]
    if len(others := np.setdiff1d(np.arange(len(scores)), sampled)):
        scores[others] = model.predict_proba(unlabeled[others])[:, 1]
    return scores


def _merit(scores, known) -> float:
    """The mean log rank of the known positives, negated: a steadier form of average precision."""
    return -float(np.mean(np.log(rankdata(-scores)[known == 1] + known.sum())))


def _training_rows(unlabeled, positives, seed):
    size = sample_size(positives.shape[1], cells_per_row(positives))
    sampled = np.sort(np.random.default_rng(seed).permutation(unlabeled.shape[0])[:size])
    return sampled, *_one_table(unlabeled[sampled], positives)


def _one_table(unlabeled, positives):
    stack = sparse.vstack if sparse.issparse(unlabeled) else np.vstack
    known = np.repeat([0, 1], [unlabeled.shape[0], positives.shape[0]])
    return stack([unlabeled, positives]).astype(np.float32), known


CLASSIFIERS = {
    "boosted trees": boosted_trees,
    "extra trees": extra_trees,
    "logistic regression": logistic_regression,
    "bagging": bagging,
    "nearest positive": nearest_positive,
}
# Each maps (unlabeled, positives) to a prior.
PRIOR_ESTIMATORS = {
    "histogram match": partial(pulearn_prior, HistogramMatchPriorEstimator),
    "SCAR EM": partial(pulearn_prior, ScarEMPriorEstimator),
}
