"""The top 1,000 of ten million flights, with all columns and reasons, beside staging the table."""

import tempfile
import time
from argparse import Namespace
from pathlib import Path

import pandas as pd

from benchmarks import harness, tables
from scalable_pot import Columns, open_result, solve_pu

ROWS, TOP, TOY_ROWS, TOY_TOP = 10_000_000, 1_000, 900, 10


def label(path: Path, known: pd.DataFrame, top: int, store: Path) -> float:
    """Returns the seconds of staging."""
    with harness.cluster(2) as client:
        options = {"columns": Columns(exclude=["late"]), "refine": True, "client": client}
        return tables.staging_seconds(solve_pu(path, known, count=top, out=store, **options))


def export(store: Path, top: int, destination: Path) -> dict:
    """On new workers, so that the peaks are the export's own."""
    with harness.cluster(2) as client:
        result, options = open_result(store), {"client": client, "overwrite": True}
        # Each worker loads its kernels, as it has by the time that `label --export` gets here.
        result.export(destination, top=min(top, 256), extra=["reasons"], **options)
        with harness.peak_memory(client) as peaks:
            seconds = {}
            for name, extra in ("all", ["all"]), ("all and reasons", ["all", "reasons"]):
                start = time.perf_counter()
                result.export(destination, top=top, extra=extra, **options)
                seconds[name] = time.perf_counter() - start
    return {**seconds, "largest process, GB": peaks.largest}


def measure(flags: Namespace, suffix: str, folder: Path) -> dict:
    rows, top = (TOY_ROWS, TOY_TOP) if flags.toy else (flags.rows, TOP)
    table, known, _ = tables.draw_flights(flags)
    path = tables.repeat(table, rows, folder / f"flights.{suffix}")
    store, destination = folder / "run.zarr", folder / "best.csv"
    staging = harness.isolated(label, path, known, top, store)
    figures = harness.isolated(export, store, top, destination)

    best, times = pd.read_csv(destination), figures["all and reasons"] / staging
    return {
        "file": suffix,
        "rows": rows,
        "staging": staging,
        **figures,
        "times staging": times,
        "exported": len(best),
        "with a reason": int(best["reasons"].notna().sum()),
        "late": best["late"].mean(),
        "1.5 GB, 2 times": harness.verdict(figures["largest process, GB"] <= 1.5 and times <= 2),
    }


def main(argv: list[str] | None = None) -> None:
    parser = harness.arguments(__doc__, ["parquet", "csv"])
    parser.add_argument("--rows", type=int, default=ROWS, help="the rows of the table")
    flags = parser.parse_args(argv)
    if not (flags.toy or flags.data):
        parser.error("give --data, or --toy")
    report = harness.Report("exports", flags.out)
    for suffix in flags.only:
        with tempfile.TemporaryDirectory(dir=flags.out) as folder:
            row = measure(flags, suffix, Path(folder).absolute())
        report.add("Exporting the top flights", row, "Two workers. Times are in seconds.")


if __name__ == "__main__":
    main()
