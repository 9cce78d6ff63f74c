"""The commands that start from a finished store: `predict`, `export` and `report`."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING

import click

import scalable_pot
from scalable_pot._cli import flags
from scalable_pot._cli.summary import judge, print_summary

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
    export = export.beside(output)
    export.check(new_rows, columns, result, output.out, reviewed, is_prediction=True)
    _check_extra(export.extra, result)
    with connect(cluster) as client:
        rows, figures = predict_to_store(
            result, new_rows, columns=columns, reviewed=reviewed, client=client, **output.keywords()
        )
        export.write(rows, client)
    places = {"out": output.out, "export": export.destination}
    print_summary({**figures, **places}, output.as_json, started)


def _check_extra(extra: list[str], result: str) -> None:
    if not {"probability", "reasons"} & set(extra):
        return
    run = scalable_pot.open_result(result)
    if "probability" in extra and run.probabilities is None:
        raise click.UsageError("--with probability needs a result from --refine and --prior")
    if "reasons" in extra and run.importances is None:
        raise click.UsageError("--with reasons needs a result from --refine")


@click.command()
@click.argument("store")
@flags.export_argument
@flags.json_flag
@flags.cluster_flags
def export(
    store: str, export: flags.ExportFlags, as_json: bool, cluster: flags.ClusterFlags
) -> None:
    """Write the labels of a result or a prediction as a table.

    DESTINATION is a .csv, .tsv, .csv.gz, .jsonl or .parquet file, or a folder/ for Parquet parts.
    Without a cluster flag, this command runs on threads.

    \b
      scalable-pot export run.zarr best.csv --top 1000 --with probability,match
      scalable-pot export run.zarr calls.csv --top 5 --per region --with region,phone,reasons
    """
    from scalable_pot._cli.cluster import connect
    from scalable_pot._results.result import open_rows

    started = time.monotonic()
    rows = open_rows(store)
    with connect(cluster, default_workers=0) as client:
        exported = export.write(rows, client)
    assert exported is not None
    summary = {"rows": exported.rows, "export": export.destination}
    if rows.contents.fields("quality").get(""):  # a refined result
        summary = {**judge(scalable_pot.Result(rows), exported, export.per), **summary}
    print_summary(summary, as_json, started)


@click.command()
@click.argument("store")
@click.option("--out", default="report.html", metavar="FILE", help="By default, report.html.")
@click.option("--rows", is_flag=True, help="Also show single rows, with their ids and reasons.")
@click.option("--overwrite", is_flag=True, help="Replace a file that is no earlier report.")
@flags.json_flag
def report(store: str, out: str, rows: bool, overwrite: bool, as_json: bool) -> None:
    """Write one HTML page that describes the list of a result or a prediction."""
    started = time.monotonic()
    scalable_pot.write_report(store, out, rows=rows, overwrite=overwrite)
    print_summary({"report": out}, as_json, started)
