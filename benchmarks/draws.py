"""Positive-unlabeled problems drawn from public data sets and from a Gaussian mixture."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

# name: (positive class, prior)
SETS = {
    "mushrooms": (1, 0.518),
    "shuttle": (1, 0.786),
    "pageblocks": (1, 0.898),
    "usps": (0, 0.167),
    "connect4": (1, 0.658),
    "spambase": (1, 0.394),
    "mnist": (1, 0.1),
    "skin": (1, 0.2),
    "kddcup99": (11, 0.2),
}
PAPER_SETS = (*list(SETS)[:7], "coloured-mnist")
LARGE_ROWS = {
    "shuttle": 50_000,
    "connect4": 60_000,
    "mnist-even": 55_000,
    "skin": 230_000,
    "kddcup99": 400_000,
}
MIXTURE_PRIOR = 0.3


@dataclass(frozen=True)
class Draw:
    unlabeled: np.ndarray
    positives: np.ndarray
    prior: float
    truth: np.ndarray  # for scoring only: no solver sees it

    def accuracy(self, labels) -> float:
        """The share of right labels, in percent."""
        return 100 * float(np.mean(np.asarray(labels) == self.truth))


def load(data: Path, name: str) -> tuple[np.ndarray, np.ndarray]:
    with np.load(Path(data) / f"{name}.npz") as stored:
        return stored["X"], stored["y"]


def unit_columns(features: np.ndarray) -> np.ndarray:
    features = features.astype(np.float64)
    features -= features.min(axis=0)
    features /= np.where(features.max(axis=0) > 0, features.max(axis=0), 1)
    return features


def split(
    features: np.ndarray, is_positive: np.ndarray, prior: float, n: int, m: int, seed: int
) -> Draw:
    """Take m known positives, then n shuffled rows of which floor(prior * n) are positive."""
    rng = np.random.default_rng(seed)
    positive = rng.permutation(np.flatnonzero(is_positive))
    negative = rng.permutation(np.flatnonzero(~is_positive))
    hidden = int(prior * n)
    if m + hidden > len(positive) or n - hidden > len(negative):
        raise ValueError(f"the set is too small for n={n}, m={m} at prior {prior}")
    rows = rng.permutation(np.concatenate([positive[m : m + hidden], negative[: n - hidden]]))
    return Draw(features[rows], features[positive[:m]], prior, is_positive[rows])


def real(data: Path, name: str, n: int, m: int, seed: int = 0) -> Draw:
    if name == "coloured-mnist":
        return _coloured(real(data, "mnist", n, m, seed), seed)
    features, classes = load(data, name.removesuffix("-even"))
    if name.startswith("mnist"):
        features = features.reshape(-1, 28, 28)[:, ::2, ::2].reshape(-1, 14 * 14)
    if name == "mnist-even":
        return split(unit_columns(features), classes % 2 == 0, 0.4, n, m, seed)
    if name == "mnist":
        features, classes = features[:60_000:2], classes[:60_000:2]
    positive_class, prior = SETS[name]
    return split(unit_columns(features), classes == positive_class, prior, n, m, seed)


def paper(data: Path, name: str, seed: int) -> Draw:
    return real(data, name, n=800, m=400, seed=seed)


def large(data: Path, name: str, seed: int = 0) -> Draw:
    return real(data, name, n=LARGE_ROWS[name], m=1_000, seed=seed)


def _coloured(grey: Draw, seed: int) -> Draw:
    """Selection bias: every unlabeled image is red, and nine known positives in ten are green."""
    green = np.random.default_rng([seed, 1]).random((len(grey.positives), 1)) < 0.9
    return Draw(
        np.hstack([grey.unlabeled, np.zeros_like(grey.unlabeled)]),
        np.hstack([grey.positives * ~green, grey.positives * green]),
        grey.prior,
        grey.truth,
    )


def _mixture_rows(
    rows: int, d: int, seed: int, stream: int, prior: float = MIXTURE_PRIOR
) -> tuple[np.ndarray, np.ndarray]:
    centres = np.random.default_rng(seed).normal(0, 0.8, (16, d)).astype(np.float32)
    rng = np.random.default_rng([seed, 1, stream])
    is_positive = rng.permutation(rows) < int(prior * rows)
    features = rng.standard_normal((rows, d), dtype=np.float32)
    features += centres[rng.integers(0, 8, rows) + 8 * ~is_positive]
    return features, is_positive


def helix_and_cube(n: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Two turns of a noisy helix, and a uniform cube around it. Neither is in any order."""
    rng = np.random.default_rng(seed)
    angle = rng.uniform(0, 4 * np.pi, n)
    helix = np.column_stack([np.cos(angle), np.sin(angle), angle / (2 * np.pi) - 1])
    return helix + 0.1 * rng.normal(size=(n, 3)), rng.uniform(-1, 1, (n, 3))


def mixture_positives(m: int = 1_000, d: int = 32, seed: int = 0) -> np.ndarray:
    return _mixture_rows(m, d, seed, stream=0, prior=1.0)[0]


def mixture(n: int, m: int = 1_000, d: int = 32, seed: int = 0) -> Draw:
    """Unit Gaussians around 8 positive and 8 negative centres."""
    features, truth = _mixture_rows(n, d, seed, stream=1)
    return Draw(features, mixture_positives(m, d, seed), MIXTURE_PRIOR, truth)
