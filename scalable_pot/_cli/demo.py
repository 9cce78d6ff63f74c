"""`scalable-pot demo`."""

import time
from typing import Any

import click

import scalable_pot
from scalable_pot._cli import flags
from scalable_pot._cli.program import log
from scalable_pot._cli.summary import describe, print_summary

_KNOWN = 200
_WORKERS = 2


@click.command()
@click.option("--out", default="demo.zarr", metavar="STORE", help="By default, demo.zarr.")
@click.option("--overwrite", is_flag=True, help="Replace an earlier store.")
@flags.json_flag
@flags.cluster_flags
def demo(out: str, overwrite: bool, as_json: bool, cluster: flags.ClusterFlags) -> None:
    """Find the even digits among handwritten ones, from 200 examples.

    The data ships with scikit-learn, so nothing is downloaded.
    """
    from scalable_pot._cli.cluster import connect

    started = time.monotonic()
    unlabeled, positives, truth = _even_digits()
    log.info(
        "Looking for the even digits among %d images, given %d examples. "
        "The first run compiles the kernels, which takes a while.",
        len(unlabeled),
        len(positives),
    )
    with connect(cluster, default_workers=_WORKERS) as client:
        result = scalable_pot.solve_pu(
            unlabeled, positives, truth.mean(), out=out, overwrite=overwrite, client=client
        )
        accuracy = float((result.labels == truth).mean())
    print_summary({**describe(result), "accuracy": accuracy, "out": out}, as_json, started)


def _even_digits() -> tuple[Any, Any, Any]:
    """The unlabeled images, the known positives, and the truth that only the score sees."""
    import numpy as np
    from sklearn.datasets import load_digits

    images, digits = load_digits(return_X_y=True)
    is_even = digits % 2 == 0
    known = np.random.default_rng(0).choice(np.flatnonzero(is_even), _KNOWN, replace=False)
    return np.delete(images, known, axis=0), images[known], np.delete(is_even, known)
