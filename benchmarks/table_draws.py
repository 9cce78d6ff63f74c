"""Problems with few positives, drawn from mixed tables and from Banking77."""

from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.sparse import csr_array
from scipy.special import expit
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.decomposition import PCA
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from benchmarks.draws import Draw

# name: (file, class column, positive class)
TABLES = {
    "adult": ("adult.csv.gz", "income", ">50K"),
    "telco": ("telco.csv.gz", "Churn", "Yes"),
    "flights": ("flights.parquet", "late", 1),
    "diamonds": ("diamonds.csv.gz", "cut", "Fair"),
    "lending": ("lending.csv.gz", "Class", "bad"),
}
# name: (features, categories that are positive, known positives)
BANKING = {
    f"{features}, {known} of {categories}": (features, categories, known)
    for features in ("embedding", "TF-IDF")
    for categories, known in ((1, 10), (1, 40), (6, 60))
}
KNOWN, UNLABELED, RARE_PRIOR = 300, 12_000, 0.01
WEEKLY_KNOWN, WEEKLY_UNLABELED, BIASED_KNOWN = 60, 8_000, 150
MOST_LEVELS = 50


def table(
    data: Path, name: str, seed: int, rare: bool = False, known: int = KNOWN, rows: int = UNLABELED
) -> Draw:
    """Standardised and one-hot. A rare draw thins the hidden positives to 1 % of the rows."""
    is_positive = _read_table(data, name)[1]
    rng = np.random.default_rng(seed)
    chosen = rng.permutation(np.flatnonzero(is_positive))[: min(known, is_positive.sum() // 3)]
    others = rng.permutation(np.setdiff1d(np.arange(len(is_positive)), chosen))[:rows]
    if rare:
        hidden = is_positive[others]
        most = (~hidden).sum() * RARE_PRIOR / (1 - RARE_PRIOR)
        others = others[~hidden | (hidden.cumsum() <= most)]
    return _table_draw(data, name, others, chosen)


def weekly(data: Path, name: str, seed: int) -> Draw:
    """A small draw, whose true labels stand in for a reviewer's verdicts."""
    return table(data, name, seed, known=WEEKLY_KNOWN, rows=WEEKLY_UNLABELED)


def fair(data: Path, name: str, seed: int) -> Draw:
    """As many known positives as a biased draw has, but typical ones."""
    return table(data, name, seed, known=BIASED_KNOWN)


def biased(data: Path, name: str, seed: int) -> Draw:
    """Known positives from one end of the positives' first principal axis. Seeds alternate ends."""
    frame, is_positive = _read_table(data, name)
    rng = np.random.default_rng(seed)
    places = PCA(1, svd_solver="covariance_eigh").fit_transform(_encoded(frame[is_positive]))[:, 0]
    chances = expit(4 * (-1) ** seed * places / places.std() - 2)
    chosen = rng.choice(np.flatnonzero(is_positive), BIASED_KNOWN, False, chances / chances.sum())
    others = rng.permutation(np.setdiff1d(np.arange(len(frame)), chosen))[:UNLABELED]
    return _table_draw(data, name, others, chosen)


def banking(data: Path, name: str, seed: int) -> Draw:
    """Known positives from random categories, and all other rows unlabeled."""
    kind, categories, count = BANKING[name]
    features, category = _read_banking(data, kind)
    rng = np.random.default_rng([seed, count])
    is_positive = np.isin(category, rng.choice(np.unique(category), categories, replace=False))
    known = rng.permutation(np.flatnonzero(is_positive))[:count]
    rows = rng.permutation(np.setdiff1d(np.arange(len(category)), known))
    truth = is_positive[rows]
    return Draw(features[rows], features[known], float(truth.mean()), truth)


def _table_draw(data: Path, name: str, unlabeled: np.ndarray, known: np.ndarray) -> Draw:
    frame, is_positive = _read_table(data, name)
    features = _encoded(frame.iloc[np.concatenate([unlabeled, known])])
    truth, n = is_positive[unlabeled], len(unlabeled)
    return Draw(features[:n], features[n:], float(truth.mean()), truth)


def _encoded(frame: pd.DataFrame) -> np.ndarray:
    one_hot = OneHotEncoder(max_categories=MOST_LEVELS, sparse_output=False)
    numbers = StandardScaler(), make_column_selector(dtype_include="number")
    return make_column_transformer(numbers, remainder=one_hot).fit_transform(frame)


@cache
def _read_table(data: Path, name: str) -> tuple[pd.DataFrame, np.ndarray]:
    file, column, positive = TABLES[name]
    path = Path(data) / "tables" / file
    frame = pd.read_parquet(path) if name == "flights" else pd.read_csv(path, na_values=" ")
    is_positive = (frame.pop(column) == positive).to_numpy()
    for date in frame.select_dtypes("datetimetz"):
        frame[date] = frame[date].astype("int64")
    return frame.drop(columns="customerID", errors="ignore").fillna(0), is_positive


@cache
def _read_banking(data: Path, kind: str) -> tuple[np.ndarray | csr_array, np.ndarray]:
    frame = pd.read_parquet(Path(data) / "tables" / "banking77.parquet")
    category = frame["category"].to_numpy(str)
    if kind == "TF-IDF":
        return csr_array(TfidfVectorizer(ngram_range=(1, 2)).fit_transform(frame["text"])), category
    vectors = np.stack(frame["embedding"]).astype(np.float64)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True), category
