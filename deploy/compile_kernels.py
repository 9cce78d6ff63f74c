"""Fills Numba's cache by solving small problems, so that no worker compiles during a run.

The image's build runs it. Elsewhere, run it once after installing, on the workers' kind of CPU.
"""

import numpy as np
import scipy.sparse
from scipy.spatial.distance import cdist

from scalable_pot import solve_pu, solve_pu_from_costs

ROWS = 70_000  # more than the exact method solves directly


def main() -> None:
    random = np.random.default_rng(0)
    for dtype in np.float32, np.float64:
        unlabeled = random.normal(size=(ROWS, 8)).astype(dtype)
        positives = random.normal(1, size=(50, 8)).astype(dtype)
        new = unlabeled[-200:]
        for metric in "euclidean", "sqeuclidean", "cosine", "cityblock":
            solve_pu(unlabeled, positives, 0.1, metric=metric).predict(new)
        for method in "minibatch", "sliced", "tree-sliced", "gromov":
            solve_pu(unlabeled[:5000], positives, 0.1, method=method).predict(new)
        solve_pu(unlabeled[:5000], positives, 0.1, scale="rank", refine=True).predict(new)
        solve_pu(unlabeled, positives, count=20)  # a short list has its own start
        solve_pu(unlabeled[:3000], unlabeled[3000:6000] + 1, 0.5)  # as have many positives
        solve_pu(unlabeled[:5000], positives, count=100, cover=True)
        solve_pu(scipy.sparse.csr_array(unlabeled), scipy.sparse.csr_array(positives), 0.1)
        solve_pu_from_costs(cdist(unlabeled, positives).astype(dtype), 0.1)


if __name__ == "__main__":
    main()
