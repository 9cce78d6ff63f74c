"""The paper's data beyond `draws`: the Office-Caltech pairs, and the other sets from OpenML."""

from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.datasets import fetch_openml
from sklearn.decomposition import PCA

from benchmarks import draws

OFFICE_PRIOR, OFFICE_ROWS = 0.1, 100
OFFICE_TARGETS = (
    *("surf_caltech", "surf_amazon", "surf_webcam", "surf_dslr"),
    *("decaf_caltech", "decaf_amazon", "decaf_webcam", "decaf_dslr"),
)

# name: (OpenML id, rows, positives). Copies name their classes differently, so the positive class
# is recognised by its size.
OPENML = {
    "mushrooms": (24, 8_124, 4_208),
    "shuttle": (40685, 58_000, 45_586),
    "pageblocks": (30, 5_473, 4_913),
    "usps": (41082, 9_298, 1_553),
    "connect4": (40668, 67_557, 44_473),
    "spambase": (44, 4_601, 1_813),
    "mnist": (554, 70_000, 7_877),
}


def fetch(name: str, folder: Path) -> None:
    """Store one set from OpenML in the form that `draws` reads, unless it is there already."""
    path = folder / f"{name}.npz"
    if path.exists():
        return
    data_id, rows, positives = OPENML[name]
    table, classes = fetch_openml(data_id=data_id, return_X_y=True, as_frame=True)
    sizes = classes.value_counts()
    matching = sizes.index[sizes == positives]
    if len(table) != rows or len(matching) != 1:
        raise ValueError(
            f"OpenML set {data_id} is not {name}: expected {rows} rows and one class of {positives}"
        )
    # As in LIBSVM's copy of mushrooms, a column with missing values is left out.
    features = pd.get_dummies(table.dropna(axis=1)).to_numpy(np.float32)
    positive_class, _ = draws.SETS[name]
    folder.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(".draft.npz")
    np.savez_compressed(draft, X=features, y=np.where(classes == matching[0], positive_class, -1))
    draft.replace(path)


def office_domain(data: Path, name: str) -> tuple[np.ndarray, np.ndarray]:
    """One domain's rows on its own principal axes, and which of them are positive."""
    features, classes = draws.load(data, name)
    features = features.astype(np.float64)
    is_surf = name.startswith("surf")
    if is_surf:
        features /= features.sum(axis=1, keepdims=True)
        features = (features - features.mean(axis=0)) / np.maximum(features.std(axis=0), 1e-12)
    return PCA(10 if is_surf else 40, svd_solver="full").fit_transform(features), classes == 1


def office_draw(source: tuple, target: tuple, seed: int) -> draws.Draw:
    """Known positives from one domain and unlabeled rows from another, or from the same one."""
    if source is target:
        return draws.split(*target, OFFICE_PRIOR, OFFICE_ROWS, OFFICE_ROWS, seed)
    features, is_positive = source
    known = np.random.default_rng([seed, 1]).permutation(features[is_positive])[:OFFICE_ROWS]
    hidden = draws.split(*target, OFFICE_PRIOR, OFFICE_ROWS, 0, seed)
    return draws.Draw(hidden.unlabeled, known, OFFICE_PRIOR, hidden.truth)
