"""The scaling tables as one picture."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from scalable_pot._benchmark.scaling import AXES, STRONG, WEAK, against

_LABELS = {"n": "unlabeled rows, n", "m": "positives, m", "d": "columns, d", "workers": "workers"}
_COLOURS = "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00"  # safe for the colour-blind


def plot_scaling(tables: Mapping[str, Any], path: Path) -> None:
    figure = Figure(figsize=(10, 7.5), layout="constrained")
    times, memories, (strong, weak, idle) = figure.subplots(3, 3)
    for axis, time, memory in zip(AXES, times, memories, strict=True):
        rows = tables[against(axis)]["rows"]
        _draw(time, rows, axis, "seconds")
        _draw(memory, rows, axis, "worker GB")
    _draw(strong, tables[STRONG]["rows"], "workers", "speed-up", STRONG)
    _draw(weak, tables[WEAK]["rows"], "workers", "efficiency", WEAK)
    _draw(idle, tables[against("n")]["rows"], "n", "no task running, %", "Serial time")
    times[0].legend()
    figure.savefig(path, dpi=110)


def _draw(panel: Axes, rows: list[dict[str, Any]], x: str, y: str, title: str = "") -> None:
    panel.set_prop_cycle(color=_COLOURS)
    for method in dict.fromkeys(row["method"] for row in rows):
        points = [(row[x], row[y]) for row in rows if row["method"] == method]
        panel.semilogx(*zip(*points, strict=True), marker="o", label=method)
    ticks = sorted({row[x] for row in rows})
    panel.set_xticks(ticks, [f"{tick:,}" for tick in ticks])
    panel.set(xlabel=_LABELS[x], ylabel=y, title=title, ylim=(0, 1.1 * max(r[y] for r in rows)))
    panel.minorticks_off()
    panel.grid(alpha=0.3)
