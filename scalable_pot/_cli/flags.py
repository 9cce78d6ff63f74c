"""Flags that several commands share, each group arriving as one argument."""

import csv
import dataclasses
import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from distributed import Client

Command = Callable[..., None]
Decorator = Callable[[Command], Command]


@dataclass(frozen=True)
class ClusterFlags:
    workers: int | None
    scheduler: str | None
    scheduler_file: str | None
    wait: float | None
    dashboard: bool
    verbose: bool

    def __post_init__(self) -> None:
        if sum(flag is not None for flag in dataclasses.astuple(self)[:3]) > 1:
            raise click.UsageError("give only one of --workers, --scheduler and --scheduler-file")


@dataclass(frozen=True)
class OutputFlags:
    out: str
    workdir: str | None
    overwrite: bool
    as_json: bool

    def keywords(self) -> dict[str, Any]:
        return {"out": self.out, "workdir": self.workdir, "overwrite": self.overwrite}


@dataclass(frozen=True)
class ExportFlags:
    destination: str | None
    only_positives: bool

    def __post_init__(self) -> None:
        if self.only_positives and self.destination is None:
            raise click.UsageError("--only-positives needs --export")

    def check(self, *spared: str | None) -> None:
        """Before the run, so that hours of work do not end in a typing error."""
        if self.destination is None:
            return
        from scalable_pot._data.export import check_destination
        from scalable_pot._stores.output import absolute, lies_in

        for path in filter(None, spared):
            if lies_in(absolute(self.destination), absolute(path)):
                raise click.UsageError(f"exporting to {self.destination} would write into {path}")
        check_destination(self.destination)

    def write(self, store: str, client: "Client | None") -> int:
        if self.destination is None:
            return 0
        from scalable_pot._api.export import export_store

        return export_store(
            store, self.destination, only_positives=self.only_positives, client=client
        )


def _group(argument: str, build: Callable[..., object], **options: Decorator) -> Decorator:
    """Add the options to a command, and pass it `build(**their values)` as `argument`."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def bundled(**values: Any) -> None:
            bundle = build(**{name: values.pop(name) for name in options})
            command(**values, **{argument: bundle})

        decorated: Command = bundled
        for option in reversed(options.values()):
            decorated = option(decorated)
        return decorated

    return decorate


def _names(_: object, __: object, values: tuple[str, ...]) -> list[str]:
    return [name for row in csv.reader(values, skipinitialspace=True) for name in row]


def _columns(columns: list[str], **fields: Any) -> object:
    from scalable_pot import Columns

    chosen = Columns(columns=columns or None, **fields)
    return None if chosen == Columns() else chosen


_names_option = functools.partial(click.option, metavar="A,B", multiple=True, callback=_names)
_flag = functools.partial(click.option, is_flag=True)

json_flag = _flag("--json", "as_json", help="Print the summary as one JSON object.")
only_positives_flag = _flag("--only-positives", help="Export only the rows labelled 1.")

metric_flag = click.option(
    "--metric", metavar="NAME", help="euclidean (the default), sqeuclidean, cosine or cityblock."
)
scale_flag = click.option(
    "--scale",
    type=click.Choice(["minmax", "standard", "rank"]),
    help="Put the features on one scale. Use it where their units differ.",
)

table_flags = _group(
    "columns",
    _columns,
    id_column=click.option("--id-column", metavar="NAME", help="Names each row in exports."),
    label_column=click.option(
        "--label-column", metavar="NAME", help="Marks the known positives of a single table."
    ),
    columns=_names_option("--columns", help="The feature columns. By default, all."),
    exclude=_names_option("--exclude", help="Columns to leave out."),
    missing=click.option(
        "--missing",
        type=click.Choice(["error", "mean"]),
        default="error",
        help="Refuse empty cells (the default), or fill them with their column's mean.",
    ),
    encoding=click.option("--encoding", metavar="NAME", help="Of text files, if not detected."),
    delimiter=click.option("--delimiter", metavar="CHAR", help="Between cells, or 'tab'."),
    decimal=click.option("--decimal", metavar="CHAR", help="The decimal mark: '.' or ','."),
    header=click.option("--header", type=int, metavar="LINE", help="The header's line; 0 if none."),
)

output_flags = _group(
    "output",
    OutputFlags,
    out=click.option("--out", required=True, metavar="STORE", help="The Zarr store to write."),
    overwrite=_flag("--overwrite", help="Replace an earlier store, once the new one is complete."),
    workdir=click.option(
        "--workdir", metavar="FOLDER", help="For scratch data. By default, beside the store."
    ),
    as_json=json_flag,
)

export_flags = _group(
    "export",
    ExportFlags,
    destination=click.option(
        "--export",
        "destination",
        metavar="FILE",
        help="Also write the labels to a .csv, .tsv or .parquet file, or to a folder/.",
    ),
    only_positives=only_positives_flag,
)

cluster_flags = _group(
    "cluster",
    ClusterFlags,
    workers=click.option(
        "--workers",
        type=click.IntRange(min=0),
        metavar="N",
        help="Local worker processes. By default, one per core; 0 runs on threads.",
    ),
    scheduler=click.option(
        "--scheduler", metavar="ADDRESS", help="Your Dask cluster. Or set DASK_SCHEDULER_ADDRESS."
    ),
    scheduler_file=click.option(
        "--scheduler-file", metavar="FILE", help="The file in which a scheduler gives its address."
    ),
    wait=click.option(
        "--wait",
        type=click.FloatRange(min=0, min_open=True),
        metavar="SECONDS",
        help="How long to wait for the scheduler, and for a worker. By default, 60.",
    ),
    dashboard=_flag("--dashboard", help="Serve the local cluster's dashboard, on loopback."),
    verbose=_flag("--verbose", help="Show Dask's own warnings."),
)
