"""`scalable-pot label`."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING, Any

import click

import scalable_pot
from scalable_pot._cli import flags
from scalable_pot._cli.methods import METHODS, build_method
from scalable_pot._cli.summary import describe, print_summary

if TYPE_CHECKING:
    from scalable_pot import Columns


def _parse_prior(_: object, __: object, text: str | None) -> float | str | None:
    try:
        return text if text is None or text == "auto" else float(text)
    except ValueError:
        raise click.BadParameter(f"give a share such as 0.3, or 'auto', not {text!r}") from None


@click.command()
@click.argument("unlabeled", required=False)
@click.argument("positives", required=False)
@click.option(
    "--prior",
    metavar="SHARE",
    callback=_parse_prior,
    help="The share of unlabeled rows that is positive, or 'auto' for an upper bound on it.",
)
@click.option(
    "--count", type=click.IntRange(min=1), metavar="N", help="Label N rows, in place of a prior."
)
@flags.output_flags
@flags.export_flags
@click.option("--costs", metavar="STORE", help="Solve from stored costs, in place of features.")
@click.option("--method", type=click.Choice(METHODS), default="exact", help="By default, exact.")
@click.option(
    "--option", "options", metavar="KEY=VALUE", multiple=True, help="A setting of the method."
)
@click.option("--noise", type=float, default=0.0, metavar="SHARE", help="From 0 to 1 - prior.")
@flags.metric_flag
@flags.scale_flag
@click.option(
    "--refine",
    is_flag=True,
    default=None,
    help="Rank the rows again with classifiers, and estimate how good the list is.",
)
@click.option("--seed", type=int, default=0, metavar="N", help="Decides samples and ties.")
@flags.table_flags
@flags.cluster_flags
def label(
    unlabeled: str | None,
    positives: str | None,
    costs: str | None,
    method: str,
    options: tuple[str, ...],
    columns: Columns | None,
    output: flags.OutputFlags,
    export: flags.ExportFlags,
    cluster: flags.ClusterFlags,
    **settings: Any,
) -> None:
    """Label each unlabeled row as positive or not.

    Inputs are CSV, TSV or Parquet tables, .npy or .npz files or Zarr arrays, as paths or URLs. If
    a run is interrupted, the same command resumes it.

    \b
      scalable-pot label all.csv known.csv --prior 0.3 --out run.zarr --export labels.csv
      scalable-pot label all.csv --label-column known --count 500 --refine --out run.zarr
      scalable-pot label --costs costs.zarr --prior 0.3 --out run.zarr
    """
    started = time.monotonic()
    settings = {name: value for name, value in settings.items() if value is not None}
    _check_amount(settings, export.extra)
    if costs is None:
        _check_features(unlabeled, positives, columns)
        settings |= {"unlabeled": unlabeled, "positives": positives, "columns": columns}
    else:
        _check_costs(unlabeled, columns, settings)
    settings |= {"method": build_method(method, options), **output.keywords()}
    export.check(unlabeled, positives, costs, output.out)

    from scalable_pot._cli.cluster import connect

    with connect(cluster) as client:
        if costs is None:
            result = scalable_pot.solve_pu(**settings, client=client)
        else:
            result = scalable_pot.solve_pu_from_costs(costs, **settings, client=client)
        export.write(output.out, client)
    places = {"out": output.out, "export": export.destination}
    print_summary({**describe(result), **places}, output.as_json, started)


def _check_amount(settings: dict[str, Any], extra: list[str]) -> None:
    if ("prior" in settings) == ("count" in settings):
        raise click.UsageError("give either --prior SHARE or --count N")
    if "probability" in extra and not {"prior", "refine"} <= settings.keys():
        raise click.UsageError("--with probability needs --refine and --prior")


def _check_features(unlabeled: str | None, positives: str | None, columns: Columns | None) -> None:
    is_marked = columns is not None and columns.label_column is not None
    if unlabeled is None or (positives is not None) == is_marked:
        raise click.UsageError(
            "give either UNLABELED and POSITIVES, or one table and --label-column, or --costs"
        )


def _check_costs(unlabeled: str | None, columns: Columns | None, settings: dict[str, Any]) -> None:
    if unlabeled is not None or columns is not None:
        raise click.UsageError("--costs takes the place of the inputs and of their column flags")
    for name in "metric", "scale", "refine":
        if settings.pop(name, None):
            raise click.UsageError(f"--{name} needs features, so it cannot go with --costs")
    if settings.get("prior") == "auto":
        raise click.UsageError("--prior auto needs features, so it cannot go with --costs")
