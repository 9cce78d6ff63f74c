"""`scalable-pot costs`."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING

import click

import scalable_pot
from scalable_pot._cli import flags
from scalable_pot._cli.summary import print_summary

if TYPE_CHECKING:
    from scalable_pot import Columns


@click.command()
@click.argument("unlabeled")
@click.argument("positives", required=False)
@flags.output_flags
@click.option(
    "--metric",
    default="euclidean",
    metavar="NAME",
    help="euclidean (the default), or any metric of SciPy's cdist.",
)
@flags.scale_flag
@click.option(
    "--dtype",
    type=click.Choice(["float32", "float64"]),
    default="float32",
    help="By default, float32.",
)
@flags.table_flags
@flags.cluster_flags
def costs(
    unlabeled: str,
    positives: str | None,
    metric: str,
    scale: str | None,
    dtype: str,
    columns: Columns | None,
    output: flags.OutputFlags,
    cluster: flags.ClusterFlags,
) -> None:
    """Store the cost matrix, to solve from it with `label --costs`."""
    from scalable_pot._cli.cluster import connect

    started = time.monotonic()
    with connect(cluster) as client:
        matrix = scalable_pot.cost_matrix(
            unlabeled,
            positives,
            metric=metric,
            scale=scale,
            dtype=dtype,
            columns=columns,
            client=client,
            **output.keywords(),
        )
    rows, width = matrix.shape
    summary = {"rows": rows, "positives": width, "metric": metric, "dtype": dtype}
    print_summary({**summary, "out": output.out}, output.as_json, started)
