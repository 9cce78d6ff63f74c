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

    from scalable_pot._results.export import Exported, RowTable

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
    top: int | None
    per: str | None
    extra: list[str]
    overwrite: bool = False
    workdir: str | None = None
    keep_edited: bool = False

    def __post_init__(self) -> None:
        given = {"--only-positives": self.only_positives, "--top": self.top, "--with": self.extra}
        for flag, value in {**given, "--per": self.per}.items():
            if value and self.destination is None:
                raise click.UsageError(f"{flag} needs --export")

    def beside(self, output: OutputFlags) -> "ExportFlags":
        """A run's --overwrite is mostly meant for its store, so it spares a filled-in export."""
        return dataclasses.replace(
            self, overwrite=output.overwrite, workdir=output.workdir, keep_edited=True
        )

    def check(
        self, table: str | None, columns: Any, *others: object, is_prediction: bool = False
    ) -> None:
        """Before the run, so that hours of work do not end in a typing error."""
        if self.destination is None:
            return
        from scalable_pot._results.export import check_columns, check_export

        check_export(self.destination, [table, *others], **self._keywords())
        if table is not None:
            names = [*self.extra, *filter(None, [self.per])]
            check_columns(names, table, columns, is_prediction=is_prediction)

    def write(self, rows: "RowTable", client: "Client | None") -> "Exported | None":
        if self.destination is None:
            return None
        return rows.export(
            self.destination,
            extra=self.extra,
            only_positives=self.only_positives,
            workdir=self.workdir,
            client=client,
            **self._keywords(),
        )

    def _keywords(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("top", "per", "overwrite", "keep_edited")}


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

metric_flag = click.option(
    "--metric", metavar="NAME", help="euclidean (the default), sqeuclidean, cosine or cityblock."
)
reviewed_flag = click.option(
    "--reviewed",
    metavar="FILE",
    multiple=True,
    callback=lambda _, __, files: list(files) or None,
    help="Ids and outcomes of rows to leave out, such as a filled-in export. Repeat it for each "
    "week, oldest first.",
)
scale_flag = click.option(
    "--scale",
    type=click.Choice(["auto", "minmax", "standard", "rank", "none"]),
    help="Put the features on one scale. By default, auto for a table that has text, dates or "
    "a column that drowns the others, else none.",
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
    categorical=_names_option("--categorical", help="Codes that only look like numbers."),
    missing=click.option(
        "--missing",
        type=click.Choice(["error", "mean", "indicate"]),
        help="Refuse gaps, fill them with their column's mean, or fill and mark them. "
        "By default, indicate for a table with text or dates, else error.",
    ),
    skip_known=click.option(
        "--skip-known/--keep-known",
        default=None,
        help="Leave out all rows that have a known positive's id, or none. By default, label "
        "leaves out those that have its values too, and predict leaves out all.",
    ),
    date_order=click.option(
        "--date-order",
        type=click.Choice(["dmy", "mdy", "ymd"]),
        help="Of dates like 01/02/2024, if no date tells.",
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


def _export_flags(destination: Decorator, **more: Decorator) -> Decorator:
    return _group(
        "export",
        ExportFlags,
        destination=destination,
        only_positives=_flag("--only-positives", help="Export only the rows labelled 1."),
        top=click.option(
            "--top", type=click.IntRange(min=1), metavar="K", help="Export the K best, best first."
        ),
        per=click.option("--per", metavar="COLUMN", help="Count --top within each of its values."),
        extra=_names_option(
            "--with",
            "extra",
            help="Add columns of the input, or all of them; reasons, probability, match or mass.",
        ),
        **more,
    )


export_argument = _export_flags(
    click.argument("destination"),
    overwrite=_flag("--overwrite", help="Replace a file that is no untouched earlier export."),
    workdir=click.option(
        "--workdir", metavar="FOLDER", help="For scratch data. All workers must see it."
    ),
)
export_flags = _export_flags(
    click.option(
        "--export",
        "destination",
        metavar="FILE",
        help="Also write the labels to a .csv, .tsv, .jsonl or .parquet file, or to a folder/.",
    )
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
