"""Mixed tables from their files: accuracy beside encoding by hand, and ten million flights."""

import tempfile
import time
from argparse import Namespace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import csv
from sklearn.metrics import average_precision_score

from benchmarks import harness
from scalable_pot import Columns, solve_pu

# name: (file, class column, positive class, id column)
TABLES = {
    "adult": ("adult.csv.gz", "income", ">50K", None),
    "telco": ("telco.csv.gz", "Churn", "Yes", "customerID"),
    "flights": ("flights.parquet", "late", 1, None),
    "diamonds": ("diamonds.csv.gz", "cut", "Fair", None),
    "lending": ("lending.csv.gz", "Class", "bad", None),
}
KNOWN, UNLABELED, SEEDS = 300, 12_000, 5
SIZES = 1_000_000, 10_000_000
STAGING = (
    "Reading the header",
    "Sampling the table",
    "Checking the files",
    "Reading the table",
    "Fitting columns",
)


def accuracy(flags: Namespace, report: harness.Report, folder: Path) -> None:
    for name in ["flights"] if flags.toy else TABLES:
        file, target, positive, id_column = TABLES[name]
        frame, columns = load(flags, name), Columns(id_column=id_column, exclude=[target])
        truth, figures = (frame[target] == positive).to_numpy(), []
        for seed in range(1 if flags.toy else SEEDS):
            rows, known = draw(truth, seed)
            paths = [folder / f"{part}-{file}" for part in ("rows", "known")]
            for path, chosen in zip(paths, (rows, known), strict=True):
                save(frame.iloc[chosen], path)
            prior = truth[rows].mean()
            result = solve_pu(paths[0], paths[1], prior, columns=columns)
            features = frame.drop(columns=[target, id_column], errors="ignore")
            hand = solve_pu(*by_hand(features.iloc[rows], features.iloc[known]), prior)
            figures.append(
                [
                    prior,
                    average_precision_score(truth[rows], hand.scores),
                    average_precision_score(truth[rows], result.scores),
                    predicted(frame, truth, rows, known, columns, folder / file),
                ]
            )
        prior, hand, ours, half = np.mean(figures, axis=0)
        row = {"table": name, "prior": prior, "by hand": hand, "from the file": ours}
        row |= {"other half": half, "no lower": harness.verdict(ours >= hand)}
        report.add("Mean average precision", row, "Other half: predicted by a run on one half.")


def predicted(frame, truth, rows, known, columns: Columns, path: Path) -> float:
    first, second = np.array_split(rows, 2)
    result = solve_pu(frame.iloc[first], frame.iloc[known], truth[first].mean(), columns=columns)
    save(frame.iloc[second], path)
    return average_precision_score(truth[second], result.decision_function(path))


def by_hand(rows: pd.DataFrame, known: pd.DataFrame) -> list[np.ndarray]:
    """Standardised and one-hot. Levels that no positive has share a column: no cost changes."""
    features = []
    for name, cells in pd.concat([rows, known]).items():
        if cells.dtype.kind in "fiM":
            values = cells.astype("int64") if cells.dtype.kind == "M" else cells
            features.append(((values - values.mean()) / (values.std() or 1)).fillna(0))
        else:
            features.append(pd.get_dummies(cells.where(cells.isin(known[name])), dummy_na=True))
    return np.split(np.column_stack(features).astype(np.float64), [len(rows)])


def flights(flags: Namespace, report: harness.Report, folder: Path) -> None:
    table, known, prior = draw_flights(flags)
    with harness.cluster(2) as client:

        def run(path: Path, out: str):
            options = {"columns": Columns(exclude=["late"]), "client": client}
            return solve_pu(path, known, prior, out=folder / out, **options)

        if not flags.toy:  # Kernels are compiled or loaded by each worker's first task.
            run(repeat(table, 200_000, folder / "warm.parquet"), "warm.zarr")
        for suffix in "parquet", "csv":
            seconds = []
            for rows in (300, 900) if flags.toy else SIZES:
                path = repeat(table, rows, folder / f"flights.{suffix}")
                with harness.peak_memory(client) as peaks:
                    start = time.perf_counter()
                    result = run(path, f"{suffix}-{rows}.zarr")
                    seconds.append(time.perf_counter() - start)
                met = peaks.largest <= 1.5 and seconds[-1] <= 12 * seconds[0]
                row = {
                    "file": suffix,
                    "rows": rows,
                    "seconds": seconds[-1],
                    "times the first": seconds[-1] / seconds[0],
                    "staging": staging_seconds(result),
                    "Arrow's read": bare_read_seconds(path),
                    "largest process, GB": peaks.largest,
                    "gap": result.gap,
                    "1.5 GB, 12 times": harness.verdict(met),
                }
                report.add("Flights, repeated", row, "Two workers. Arrow reads on one thread.")


def draw_flights(flags: Namespace) -> tuple[pa.Table, pd.DataFrame, float]:
    """The unlabeled rows, the known positives and the prior."""
    frame = load(flags, "flights")
    known = draw(frame["late"].to_numpy() == 1, seed=0)[1]
    table = pa.Table.from_pandas(frame.drop(known), preserve_index=False)
    return table, frame.iloc[known], frame["late"].mean()


def staging_seconds(result) -> float:
    return sum(result._summary.seconds.get(stage, 0) for stage in STAGING)


def bare_read_seconds(path: Path) -> float:
    start = time.perf_counter()
    if path.suffix == ".csv":
        batches = csv.open_csv(path, csv.ReadOptions(use_threads=False))
    else:
        batches = pq.ParquetFile(path).iter_batches(use_threads=False)
    sum(map(len, batches))
    return time.perf_counter() - start


def repeat(table: pa.Table, rows: int, path: Path) -> Path:
    with (csv.CSVWriter if path.suffix == ".csv" else pq.ParquetWriter)(path, table.schema) as file:
        for start in range(0, rows, len(table)):
            file.write_table(table[: rows - start])
    return path


def draw(truth: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The numbers of the unlabeled rows, and of the known positives."""
    rng = np.random.default_rng(seed)
    known = rng.permutation(np.flatnonzero(truth))[: min(KNOWN, truth.sum() // 3)]
    return rng.permutation(np.setdiff1d(np.arange(len(truth)), known))[:UNLABELED], known


def load(flags: Namespace, name: str) -> pd.DataFrame:
    if not flags.toy:
        path = flags.data / "tables" / TABLES[name][0]
        return pd.read_parquet(path) if name == "flights" else pd.read_csv(path, na_values=" ")
    rng = np.random.default_rng(0)
    delays, hours = rng.exponential(60, 400), pd.to_timedelta(rng.integers(0, 8760, 400), "h")
    return pd.DataFrame(
        {
            "time_hour": pd.Timestamp("2013-01-01") + hours,
            "origin": rng.choice(["EWR", "JFK", "LGA"], 400),
            "dep_delay": delays,
            "late": (delays > 120).astype(int),
        }
    )


def save(frame: pd.DataFrame, path: Path) -> None:
    (frame.to_parquet if path.suffix == ".parquet" else frame.to_csv)(path, index=False)


def main(argv: list[str] | None = None) -> None:
    sections = {"accuracy": accuracy, "flights": flights}
    parser = harness.arguments(__doc__, list(sections))
    flags = parser.parse_args(argv)
    if not (flags.toy or flags.data):
        parser.error("give --data, or --toy")
    report = harness.Report("tables", flags.out)
    for name in flags.only:
        with tempfile.TemporaryDirectory(dir=flags.out) as folder:
            sections[name](flags, report, Path(folder).absolute())


if __name__ == "__main__":
    main()
