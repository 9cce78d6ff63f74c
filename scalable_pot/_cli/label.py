"""The commands that start from rows: `label`, `costs` and `demo`."""

from __future__ import annotations

import dataclasses
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click

import scalable_pot
from scalable_pot._cli import flags
from scalable_pot._cli.program import log
from scalable_pot._cli.summary import describe, print_summary
from scalable_pot._solvers.registry import METHODS

if TYPE_CHECKING:
    from scalable_pot import Columns

_WORDS = {"true": True, "false": False, "none": None, "null": None}
_DEMO_KNOWN, _DEMO_WORKERS = 200, 2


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
    "--count",
    type=click.IntRange(min=1),
    metavar="N",
    help="Label N rows. A prior is then optional.",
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
@click.option(
    "--cover",
    is_flag=True,
    default=None,
    help="Refine, and give each known positive its share of the list.",
)
@flags.reviewed_flag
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

    Inputs are tables (CSV, TSV, Parquet, JSON Lines, Arrow) or arrays (.npy, .npz, Zarr), as
    paths or URLs. If a run is interrupted, the same command resumes it.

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
    settings |= {"method": _build_method(method, options), **output.keywords()}
    export = export.beside(output)
    export.check(unlabeled, columns, positives, costs, output.out, settings.get("reviewed"))

    from scalable_pot._cli.cluster import connect

    with connect(cluster) as client:
        if costs is None:
            result = scalable_pot.solve_pu(**settings, client=client)
        else:
            result = scalable_pot.solve_pu_from_costs(costs, **settings, client=client)
        exported = export.write(result._rows, client)
    places = {"out": output.out, "export": export.destination}
    print_summary({**describe(result, exported, export.per), **places}, output.as_json, started)


def _check_amount(settings: dict[str, Any], extra: list[str]) -> None:
    if not {"prior", "count"} & settings.keys():
        raise click.UsageError("give --prior SHARE, --count N or both")
    is_refined = bool({"refine", "cover"} & settings.keys())
    if "probability" in extra and not (is_refined and "prior" in settings):
        raise click.UsageError("--with probability needs --refine and --prior")
    if "reasons" in extra and not is_refined:
        raise click.UsageError("--with reasons needs --refine")


def _check_features(unlabeled: str | None, positives: str | None, columns: Columns | None) -> None:
    is_marked = columns is not None and columns.label_column is not None
    if unlabeled is None or (positives is not None) == is_marked:
        raise click.UsageError(
            "give either UNLABELED and POSITIVES, or one table and --label-column, or --costs"
        )


def _check_costs(unlabeled: str | None, columns: Columns | None, settings: dict[str, Any]) -> None:
    if unlabeled is not None or columns is not None:
        raise click.UsageError("--costs takes the place of the inputs and of their column flags")
    for name in "metric", "scale", "refine", "cover":
        if settings.pop(name, None):
            raise click.UsageError(f"--{name} needs features, so it cannot go with --costs")
    if settings.get("prior") == "auto":
        raise click.UsageError("--prior auto needs features, so it cannot go with --costs")


def _build_method(name: str, options: Sequence[str]) -> Any:
    method = METHODS[name].options
    allowed = [field.name for field in dataclasses.fields(method)]
    values = {}
    for option in options:
        key, equals, text = option.partition("=")
        key = key.strip().replace("-", "_")
        if not equals or key not in allowed:
            raise click.UsageError(
                f"--option takes KEY=VALUE, where the {name} method's keys are "
                f"{', '.join(allowed)}; not {option!r}"
            )
        values[key] = _parse(text.strip())
    return method(**values)


def _parse(text: str) -> object:
    """The method checks its own values, so whatever is no number goes to it as it is."""
    for number in int, float:
        try:
            return number(text)
        except ValueError:
            continue
    return _WORDS.get(text.lower(), text)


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
    with connect(cluster, default_workers=_DEMO_WORKERS) as client:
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
    known = np.random.default_rng(0).choice(np.flatnonzero(is_even), _DEMO_KNOWN, replace=False)
    return np.delete(images, known, axis=0), images[known], np.delete(is_even, known)
