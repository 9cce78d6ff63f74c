"""The commands that start from a finished store: `predict`, `export` and `report`."""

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
@click.argument("result")
@click.argument("new_rows")
@flags.output_flags
@flags.export_flags
@flags.reviewed_flag
@flags.table_flags
@flags.cluster_flags
def predict(
    result: str,
    new_rows: str,
    reviewed: list[str] | None,
    columns: Columns | None,
    output: flags.OutputFlags,
    export: flags.ExportFlags,
    cluster: flags.ClusterFlags,
) -> None:
    """Label new rows by a stored result, with no new solve.

    The share of positives among them is not forced to the prior. Known positives are left out by
    their ids, and each column that has moved far from the run's is named.
    """
    from scalable_pot._cli.cluster import connect
    from scalable_pot._pipeline.predict import predict_to_store

    started = time.monotonic()
    export.check(result, new_rows, output.out, reviewed)
    _check_extra(export.extra, result)
    with connect(cluster) as client:
        counts = predict_to_store(
            result, new_rows, columns=columns, reviewed=reviewed, client=client, **output.keywords()
        )
        export.write(output.out, client)
    places = {"out": output.out, "export": export.destination}
    print_summary({**counts, **places}, output.as_json, started)


def _check_extra(extra: list[str], result: str) -> None:
    if set(extra) - {"probability"}:
        raise click.UsageError("new rows are not transported, so --with takes only probability")
    if extra and scalable_pot.open_result(result).probabilities is None:
        raise click.UsageError("--with probability needs a result from --refine and --prior")


@click.command()
@click.argument("store")
@flags.export_argument
@flags.json_flag
@flags.cluster_flags
def export(
    store: str, export: flags.ExportFlags, as_json: bool, cluster: flags.ClusterFlags
) -> None:
    """Write the labels of a result or a prediction as a table.

    DESTINATION is a .csv, .tsv, .csv.gz or .parquet file, or a folder/ for Parquet parts. Without
    a cluster flag, this command runs on threads.

    \b
      scalable-pot export run.zarr best.csv --top 1000 --with probability,match
    """
    from scalable_pot._cli.cluster import connect

    started = time.monotonic()
    export.check(store)
    with connect(cluster, default_workers=0) as client:
        rows = export.write(store, client)
    print_summary({"rows": rows, "export": export.destination}, as_json, started)


@click.command()
@click.argument("result")
@click.option("--out", default="report.html", metavar="FILE", help="By default, report.html.")
@flags.json_flag
def report(result: str, out: str, as_json: bool) -> None:
    """Write one HTML page that shows how far to trust a result."""
    started = time.monotonic()
    opened = scalable_pot.open_result(result)

    from scalable_pot._report import write_report

    write_report(opened, out)
    print_summary({"report": out}, as_json, started)
