"""Time and peak memory against each dimension of the problem."""

from pathlib import Path

AXES = {"n": "unlabeled rows, n", "m": "positives, m", "d": "columns, d"}
COLOURS = {"exact": "#0072b2", "minibatch": "#d55e00", "sliced": "#009e73"}


def plot_curves(tables: dict, path: Path) -> None:
    from matplotlib.figure import Figure  # here, so that measured processes do not carry it

    figure = Figure(figsize=(10, 5.5), layout="constrained")
    panels = figure.subplots(2, len(AXES), sharex="col", sharey="row")
    for (axis, label), (time, memory) in zip(AXES.items(), panels.T, strict=True):
        for method, colour in COLOURS.items():
            rows = tables.get(f"Against {axis}, {method}", {}).get("rows", [])
            if rows := [row for row in rows if isinstance(row["seconds"], float)]:
                x, style = [row[axis] for row in rows], {"color": colour, "marker": "o"}
                time.loglog(x, [row["seconds"] for row in rows], label=method, **style)
                peaks = [max(row["coordinator GB"], row["worker GB"]) for row in rows]
                memory.semilogx(x, peaks, **style)
                memory.set_xticks(x, [f"{point:,}" for point in x])
                memory.set_xticks([], minor=True)
        memory.set_xlabel(label)
    for panel in panels.flat:
        panel.grid(alpha=0.3)
    panels[0, 0].set_ylabel("seconds")
    panels[0, 0].legend()
    panels[1, 0].set(ylabel="largest process, GB", ylim=(0, None))
    figure.savefig(path, dpi=130)
