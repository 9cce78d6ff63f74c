"""The two baselines of Chapel, Alaya and Gasso: PU (du Plessis et al.) and PUSB (Kato et al.).

Both fit g(x) = w . k(x), with Gaussian kernels k on sampled rows and a constant, by minimising
the unbiased PU estimate of the logistic risk:

    mean_U log(1 + exp(g)) - prior * mean_P g + penalty * |w|^2 / 2

They differ in where they cut g. No true label takes part in choosing bandwidth and penalty.
"""

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit
from sklearn.metrics.pairwise import euclidean_distances

from benchmarks.peers import cut_at_prior

CENTRES = 300
BANDWIDTHS = (0.125, 0.25, 0.5, 1.0, 2.0)  # times the median distance
PENALTIES = (1e-1, 1e-2, 1e-3, 1e-4)
FOLDS = 5


def pu(unlabeled, positives, prior, seed):
    """Label 1 where g is positive, however many rows that makes."""
    return (_scores(unlabeled, positives, prior, seed) > 0).astype(np.int8)


def pusb(unlabeled, positives, prior, seed):
    """Cut g at the prior's quantile, since selection bias may shift g and keep its order."""
    return cut_at_prior(_scores(unlabeled, positives, prior, seed), prior, seed)


def _scores(unlabeled, positives, prior, seed) -> np.ndarray:
    rng = np.random.default_rng(seed)
    rows = np.vstack([unlabeled, positives])
    squared = euclidean_distances(rows, rng.permutation(rows)[:CENTRES], squared=True)
    squared /= np.median(squared[squared > 0])
    folds = rng.permutation(len(unlabeled)) % FOLDS, rng.permutation(len(positives)) % FOLDS

    def bases(bandwidth):
        basis = np.column_stack([np.exp(-squared / (2 * bandwidth**2)), np.ones(len(rows))])
        return basis[: len(unlabeled)], basis[len(unlabeled) :]

    _, bandwidth, penalty = min(
        (_cross_validated_risk(*bases(bandwidth), prior, penalty, folds), bandwidth, penalty)
        for bandwidth in BANDWIDTHS
        for penalty in PENALTIES
    )
    u, p = bases(bandwidth)
    return u @ fit_weights(u, p, prior, penalty)


def _cross_validated_risk(u, p, prior, penalty, folds) -> float:
    """The unbiased PU estimate of the error rate, on held-out rows."""
    g_u, g_p = np.empty(len(u)), np.empty(len(p))
    for fold in range(FOLDS):
        held_u, held_p = folds[0] == fold, folds[1] == fold
        w = fit_weights(u[~held_u], p[~held_p], prior, penalty)
        g_u[held_u], g_p[held_p] = u[held_u] @ w, p[held_p] @ w
    return 2 * prior * np.mean(g_p <= 0) + np.mean(g_u > 0) - prior


def fit_weights(u, p, prior, penalty) -> np.ndarray:
    """Minimise the risk above, given the basis functions' values on U and on P."""
    pull = prior * p.mean(axis=0)

    def risk_and_gradient(w):
        g = u @ w
        risk = np.logaddexp(0, g).mean() - pull @ w + penalty * w @ w / 2
        return risk, expit(g) @ u / len(u) - pull + penalty * w

    return minimize(risk_and_gradient, np.zeros(u.shape[1]), jac=True, method="L-BFGS-B").x
