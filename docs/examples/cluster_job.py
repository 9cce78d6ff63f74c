"""A cluster job: Zarr to Zarr, an interruption and its resume, and the certificate checked by hand.

The rows are made up here. Run it in an empty folder, with about 300 MB free.
"""

import subprocess
import sys
import time
from pathlib import Path

import dask.array as da
import numpy as np
from dask.distributed import Client, LocalCluster
from scipy.spatial.distance import cdist

from scalable_pot import open_result

ROWS, COLUMNS, KNOWN, PRIOR = 2_000_000, 16, 200, 0.2


def make_inputs() -> np.ndarray:
    """Every fifth row is positive, and lies a little to one side. Returns the known positives."""
    rows = da.random.default_rng(0).normal(size=(ROWS, COLUMNS), chunks=(2**16, -1))
    is_positive = da.arange(ROWS, chunks=2**16) % 5 == 0
    (rows + is_positive[:, None]).astype(np.float32).to_zarr("rows.zarr")
    known = np.random.default_rng(1).normal(1, 1, (KNOWN, COLUMNS))
    np.save("known.npy", known)
    return known


def start(line: str) -> subprocess.Popen:
    print(f"\n$ scalable-pot {line}", flush=True)
    return subprocess.Popen([sys.executable, "-m", "scalable_pot", *line.split()])


def gains(block: np.ndarray, known: np.ndarray, prices: np.ndarray) -> np.ndarray:
    """What each row gains by moving to its best known positive, or by staying."""
    return (prices - cdist(block, known)).max(axis=1).clip(min=0)


def main() -> None:
    # On a real cluster, leave this out and give --scheduler your own scheduler's address.
    cluster = LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    )
    with cluster, Client(cluster):
        known, scheduler = make_inputs(), f"--scheduler {cluster.scheduler_address}"
        label = f"label rows.zarr known.npy --prior {PRIOR} --out run.zarr {scheduler}"

        # Stop the job as a batch queue would, once it has saved some work. Then repeat it.
        job = start(label)
        while job.poll() is None and not any(Path("run.zarr.unfinished").glob("**/*.npz")):
            time.sleep(0.02)
        job.terminate()
        print("exit status", job.wait())
        assert start(label).wait() == 0

        # Any prices give a cost that no plan can beat. This uses none of the solver's code.
        result, rows = open_result("run.zarr"), da.from_zarr("rows.zarr")
        gain = rows.map_blocks(gains, known, result.prices, drop_axis=1, dtype=float).mean()
        bound = PRIOR * result.prices.mean() - gain.compute()
        print(f"\nthe plan costs {result.cost:.8f}, and none can cost under {bound:.8f}")
        print(f"{result.labels[::5].mean().compute():.1%} of the hidden positives were found")
        assert result.cost - bound <= 1e-6 * result.cost

        assert start(f"benchmark --toy --method exact --out scaling {scheduler}").wait() == 0


if __name__ == "__main__":  # the workers import this file too
    main()
