"""Label from Python, on workers that dask-jobqueue submits to Slurm as separate jobs.

DASK_CONFIG=$PWD/tls/dask.yaml python jobqueue.py UNLABELED POSITIVES --prior 0.3 --out run.zarr
"""

import argparse

import dask
from dask_jobqueue import SLURMCluster
from distributed import Client, Security

from scalable_pot import solve_pu


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("unlabeled")
    parser.add_argument("positives")
    parser.add_argument("--prior", type=float, required=True)
    parser.add_argument("--out", required=True)
    parser.add_argument("--jobs", type=int, default=16)
    parser.add_argument("--interface", help="the network that the nodes share, such as ib0")
    options = parser.parse_args()

    loopback = "127.0.0.1:0"  # Dask serves plain HTTP even without a dashboard.
    cluster = SLURMCluster(
        n_workers=options.jobs,
        cores=1,
        memory="4GiB",
        walltime="04:00:00",
        interface=options.interface,
        security=Security(require_encryption=True),
        scheduler_options={"dashboard": False, "dashboard_address": loopback},
        worker_extra_args=["--no-dashboard", "--dashboard-address", loopback],
    )
    # Jobs may sit in the queue, so wait up to an hour for a worker.
    with cluster, Client(cluster) as client, dask.config.set({"scalable-pot.wait": 3600}):
        result = solve_pu(
            options.unlabeled, options.positives, options.prior, out=options.out, client=client
        )
        print(result)


if __name__ == "__main__":
    main()
