"""What the testbed's processes load before they are forked: the modules, and the kernels."""

from importlib import import_module

import dask.config
import numpy as np

from scalable_pot import solve_pu

import_module("scalable_pot._cli.cluster")

_rows = np.random.default_rng(0).normal(size=(4000, 4))
with dask.config.set({"scalable-pot.block-rows": 1024}):
    for _method in "exact", "minibatch", "sliced", "tree-sliced":
        solve_pu(_rows, _rows[:20] + 1, 0.3, method=_method)
