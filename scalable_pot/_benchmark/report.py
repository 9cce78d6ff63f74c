"""Results as JSON and Markdown, beside the hardware and versions."""

import json
import math
import platform
import sys
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path
from typing import Any

import psutil

from scalable_pot._errors import InputError

PACKAGES = (
    *("scalable-pot", "numpy", "scipy", "numba", "dask", "distributed", "zarr"),
    *("pot", "ortools", "scikit-learn", "pulearn"),
)


class Report:
    """Named tables in `<name>.json` and `<name>.md`, saved after every row.

    Tables of an earlier run in the same folder stay, until this run adds a row to them.
    """

    def __init__(self, name: str, out: Path) -> None:
        out.mkdir(parents=True, exist_ok=True)
        self._json, self._markdown = out / f"{name}.json", out / f"{name}.md"
        self.tables = _read_tables(self._json) if self._json.exists() else {}
        self._started: set[str] = set()
        self._machine = machine()

    def add(self, table: str, row: Mapping[str, object], note: str = "") -> None:
        """Append a row, keyed by column title. `note` is printed under the table."""
        if table not in self._started:
            self._started.add(table)
            self.tables[table] = {"note": "", "rows": []}
        row = {column: _plain(value) for column, value in row.items()}
        self.tables[table]["rows"].append(row)
        self.tables[table]["note"] = note or self.tables[table]["note"]
        cells = ", ".join(f"{column} {_cell(value)}" for column, value in row.items())
        print(f"{table}: {cells}", file=sys.stderr, flush=True)
        everything = {"machine": self._machine, "tables": self.tables}
        self._json.write_text(json.dumps(everything, indent=1, default=lambda x: x.tolist()))
        self._markdown.write_text(self._as_markdown(), "utf-8")

    def _as_markdown(self) -> str:
        parts = ["; ".join(f"{name} {value}" for name, value in self._machine.items()) + "."]
        for title, table in self.tables.items():
            parts += [f"## {title}", _table(table["rows"]), table["note"]]
        return "\n\n".join(filter(None, parts)) + "\n"


def _read_tables(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_text())["tables"])
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is not a benchmark's report; choose another --out") from error


def verdict(met: bool) -> str:
    return "met" if met else "MISSED"


def machine() -> dict[str, str]:
    from dask.system import CPU_COUNT  # a peer's process should not carry Dask

    found = {
        "CPU": _processor(),
        "cores": str(CPU_COUNT),
        "memory": f"{psutil.virtual_memory().total / 1e9:.0f} GB",
        "system": f"{platform.system()} {platform.machine()}",
        "Python": platform.python_version(),
    }
    for package in PACKAGES:
        for distribution in metadata.distributions(name=package):
            found[package] = distribution.version
    return found


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.processor() or platform.machine())


def _table(rows: list[dict[str, object]]) -> str:
    columns = list(dict.fromkeys(column for row in rows for column in row))
    body = [[_cell(row.get(column)) for column in columns] for row in rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in [columns, ["---"] * len(columns), *body])


def _plain(value: object) -> object:
    """JSON has no NaN, so a figure that is missing becomes null."""
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _cell(value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int) or (isinstance(value, float) and abs(value) >= 100):
        return f"{value:,.0f}"
    return f"{value:.3g}" if isinstance(value, float) else str(value).replace("|", "/")
