"""Unscaled draws with heavy tails, near ties and tight clusters."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.draws import Draw, large, split


def _synthetic(sample, d: int, prior: float, n: int, m: int = 1_000, seed: int = 0) -> Draw:
    """`sample(rng, is_positive, d)` gives a row for each entry of the column `is_positive`."""
    rng = np.random.default_rng(seed)
    is_positive = np.arange(n + m) < m + int(prior * n)
    return split(sample(rng, is_positive[:, None], d), is_positive, prior, n, m, seed)


def _gaussian(rng, is_positive, d):
    return rng.normal(size=(len(is_positive), d)) + is_positive


def _log_normal(rng, is_positive, d):
    return np.exp(1.5 * rng.normal(size=(len(is_positive), d)) + is_positive)


def _cauchy(rng, is_positive, d):
    return rng.standard_cauchy((len(is_positive), d)) + is_positive


def _clusters(rng, is_positive, d):
    cluster = rng.integers(0, 10, len(is_positive)) + 10 * is_positive[:, 0]
    return rng.normal(size=(20, d))[cluster] + 1e-4 * rng.normal(size=(len(cluster), d))


gaussian = partial(_synthetic, _gaussian)
SYNTHETIC = {
    "log-normal": partial(_synthetic, _log_normal, 8, 0.1),
    "Cauchy": partial(_synthetic, _cauchy, 4, 0.3),
    "Gaussian, d = 1": partial(gaussian, 1, 0.3),
    "Gaussian, d = 2": partial(gaussian, 2, 0.3),
    "Gaussian, d = 3": partial(gaussian, 3, 0.3),
    "tight clusters": partial(_synthetic, _clusters, 8, 0.3),
}


def _table(features: pd.DataFrame, is_positive: pd.Series, n: int, m: int = 1_000) -> Draw:
    prior = (is_positive.sum() - m - 1) / (len(features) - m)
    n = min(n, len(features) - m - 2)
    return split(features.to_numpy(float), is_positive.to_numpy(), prior, n, m, 0)


def _adult(data: Path, n: int) -> Draw:
    table = pd.read_csv(Path(data) / "tables/adult.csv.gz")
    return _table(pd.get_dummies(table.drop(columns="income")), table.income == ">50K", n)


def _diamonds(data: Path, n: int) -> Draw:
    table = pd.read_csv(Path(data) / "tables/diamonds.csv.gz")
    return _table(table.select_dtypes("number"), table.cut == "Fair", n)


def _flights(data: Path, n: int) -> Draw:
    table = pd.read_parquet(Path(data) / "tables/flights.parquet")
    return _table(table.drop(columns="late").select_dtypes("number"), table.late == 1, n)


REAL = {
    "adult": _adult,
    "diamonds": _diamonds,
    "flights": _flights,
    "kddcup99": lambda data, _: large(data, "kddcup99"),
}
