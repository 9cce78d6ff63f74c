"""Choosing training data from embeddings, so that every wanted kind of row is in it.

The rows are the handwritten digits that scikit-learn ships, so nothing is downloaded.
"""

from importlib.util import find_spec

import numpy as np
import pandas as pd
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression

from scalable_pot import solve_pu

WANTED, EXAMPLES, BUDGET = [0, 3, 6, 8], [18, 8, 16, 6], 96

images, digits = load_digits(return_X_y=True)
embeddings = PCA(20, svd_solver="full").fit_transform(images)  # any model's embeddings would do

# A few examples say what is wanted. The first 1,200 rows are the pool, and the rest test the model.
order = np.random.default_rng(0).permutation(len(digits))
pool, rest = order[:1_200], order[1_200:]
examples = np.concatenate(
    [rest[digits[rest] == digit][:count] for digit, count in zip(WANTED, EXAMPLES, strict=True)]
)
test = np.setdiff1d(rest[np.isin(digits[rest], WANTED)], examples)

figures = {}
for name, settings in ("plain", {}), ("refine", {"refine": True}), ("cover", {"cover": True}):
    result = solve_pu(embeddings[pool], embeddings[examples], count=BUDGET, **settings)

    # Only now are the picks labelled, as you would pay someone to do.
    picks = pool[result.labels == 1]
    model = LogisticRegression(max_iter=2_000).fit(embeddings[picks], digits[picks])
    figures[name] = {
        **{f"{digit}s": np.sum(digits[picks] == digit) for digit in WANTED},
        "others": np.sum(~np.isin(digits[picks], WANTED)),
        "coverage": result.coverage,
        "accuracy": model.score(embeddings[test], digits[test]),
    }

table = pd.DataFrame.from_dict(figures, orient="index")
print(table.round(2))

if find_spec("matplotlib"):
    picked = table.drop(columns=["coverage", "accuracy"])
    axes = picked.plot.barh(stacked=True, figsize=(7, 2.4), xlabel="rows picked")
    axes.invert_yaxis()
    axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
    axes.figure.savefig("picks.png", bbox_inches="tight")
