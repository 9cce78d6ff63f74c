"""`scalable-pot benchmark`."""

import logging
from importlib.util import find_spec
from pathlib import Path

import click

from scalable_pot._cli import flags
from scalable_pot._cli.program import log

_NAME = "scaling"
_TOY_WORKERS = 2


@click.command()
@click.option(
    "--out",
    required=True,
    type=click.Path(file_okay=False, path_type=Path),
    metavar="FOLDER",
    help=f"For {_NAME}.json, {_NAME}.md and, if matplotlib is installed, {_NAME}.png.",
)
@click.option(
    "--method",
    "methods",
    multiple=True,
    metavar="NAME",
    help="A method to measure; repeat it for more. By default, all but gromov.",
)
@click.option(
    "--rows",
    type=click.IntRange(min=100),
    metavar="N",
    help="Rows per worker thread in the base case. By default, 1,000,000.",
)
@click.option("--toy", is_flag=True, help="Tiny sizes, to try the command.")
@click.option(
    "--workdir",
    metavar="FOLDER",
    help="A path or URL that every worker sees, for the runs' stores. By default, --out.",
)
@flags.cluster_flags
def benchmark(
    out: Path,
    methods: tuple[str, ...],
    rows: int | None,
    toy: bool,
    workdir: str | None,
    cluster: flags.ClusterFlags,
) -> None:
    """Measure time and memory as the data and the cluster grow.

    The workers generate the rows, so no data is needed. Strong and weak scaling use 1, 2, 4, ...
    of the workers that are there, and never stop or restart any.
    """
    if cluster.workers == 0:
        raise click.UsageError("the benchmark measures a cluster, so --workers must be at least 1")
    from dask.system import CPU_COUNT

    from scalable_pot._benchmark.report import Report
    from scalable_pot._benchmark.scaling import TOY, Sizes, measure_scaling, plot_scaling
    from scalable_pot._cli.cluster import connect
    from scalable_pot._solvers.registry import METHODS, choose_method

    chosen = [choose_method(name)[0] for name in dict.fromkeys(methods)]
    chosen = chosen or [name for name in METHODS if name != "gromov"]
    sizes = TOY if toy else Sizes()
    sizes = sizes._replace(rows=rows or sizes.rows)
    report = Report(_NAME, out)
    with connect(cluster, default_workers=_TOY_WORKERS if toy else CPU_COUNT) as client:
        assert client is not None
        log.setLevel(logging.ERROR)  # each run would repeat its stages and its advice
        measure_scaling(client, chosen, sizes, workdir or str(out.absolute()), report)
    written = [out / f"{_NAME}.{suffix}" for suffix in ("json", "md")]
    if find_spec("matplotlib"):
        written.append(out / f"{_NAME}.png")
        plot_scaling(report.tables, written[-1])
    else:
        click.echo("No plots were drawn; for them, pip install 'scalable-pot[plot]'", err=True)
    click.echo("\n".join(map(str, written)))
