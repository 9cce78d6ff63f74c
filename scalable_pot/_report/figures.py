"""The report's figures, as images that the page embeds."""

import base64
import io
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import matplotlib.figure
import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from scalable_pot._learning.quality import Quality
from scalable_pot._report.geometry import projection
from scalable_pot._results.sample import Sample
from scalable_pot._results.summary import Summary
from scalable_pot._types import Floats, Ints

_LABEL_COLOURS = "#9aa5b1", "#0072b2"
_LABEL_NAMES = "other rows", "the list"
_KNOWN_COLOUR = "#e69f00"
_BINS = 50
_STAGES = 8
_FEWEST_KNOWN = 10  # in a list, below which its precision is mostly noise
_SMALLEST_GAP = 1e-16  # a logarithmic axis has no zero


class Figure(NamedTuple):
    title: str
    caption: str
    png: str  # in base 64


def list_figures(summary: Summary, sample: Sample, quality: Quality | None) -> list[Figure]:
    totals = summary.rows - summary.labelled, summary.labelled
    return [
        *(_drawn("Shorter and longer lists", _gains, quality) if quality else []),
        *score_figures(sample.scores, sample.labels, summary.cut, totals),
        *_drawn("Rows and known positives", _map, summary, sample),
    ]


def score_figures(
    scores: Floats, labels: Ints, cut: float, totals: tuple[int, int]
) -> list[Figure]:
    """From a sample of each label, of which there are `totals` rows."""
    return _drawn("Scores", _scores, scores, labels, cut, totals)


def solver_figures(summary: Summary) -> list[Figure]:
    return _drawn("Convergence", _convergence, summary) + _drawn("Time per stage", _time, summary)


def _drawn(title: str, plot: Callable[..., str | None], *arguments: object) -> list[Figure]:
    """A plot draws on its axes and returns its caption, or None if it has nothing to show."""
    canvas = matplotlib.figure.Figure(figsize=(5.2, 3), layout="constrained")
    axes = canvas.add_subplot()
    axes.spines[["top", "right"]].set_visible(False)
    if not (caption := plot(axes, *arguments)):
        return []
    image = io.BytesIO()
    canvas.savefig(image, format="png", dpi=150, metadata={"Software": None})
    return [Figure(title, caption, base64.b64encode(image.getvalue()).decode())]


def _gains(axes: Axes, quality: Quality) -> str:
    shares, recalls, _, precisions = np.array(quality.gains, float).T
    axes.plot([0, *shares], [0, *recalls], color=_LABEL_COLOURS[1], label="recall")
    if quality.precision is not None:
        sure = recalls * quality.known >= _FEWEST_KNOWN
        axes.plot(shares[sure], precisions[sure], color=_KNOWN_COLOUR, label="precision")
    axes.plot([0, 1], [0, 1], ":", color=_LABEL_COLOURS[0], label="recall by chance")
    axes.axvline(quality.share, color="black", linestyle="--", linewidth=1, label="this list")
    axes.set(xlabel="share of the rows, best first", ylim=(0, 1.03))
    axes.set_xlim(0, min(1, max(10 * quality.share, 0.05)))
    for axis in axes.xaxis, axes.yaxis:
        axis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.legend(
        frameon=False, ncols=4, columnspacing=1, loc="lower center", bbox_to_anchor=(0.5, 1)
    )
    bound = ", at most" if quality.upper_bounds else ""
    return f"What the best rows by score would achieve{bound}, by the same estimate."


def _scores(axes: Axes, scores: Floats, labels: Ints, cut: float, totals: tuple[int, int]) -> str:
    low, high = np.quantile(scores, [0.005, 0.995], method="nearest")
    low, high = min(low, cut), max(high, cut)
    width = max(high - low, 1e-9 * abs(cut)) / _BINS or 1.0
    # One edge lies on the cut, so that only ties put both labels in one bar.
    edges = cut + width * np.arange((low - cut) // width - 1, (high - cut) // width + 2)
    below = np.zeros(len(edges) - 1)
    for label, total in enumerate(totals):
        own = scores[labels == label].clip(low, high)
        rows = np.histogram(own, edges)[0] * total / max(len(own), 1)
        colour, name = _LABEL_COLOURS[label], _LABEL_NAMES[label]
        axes.stairs(below + rows, edges, baseline=below, fill=True, color=colour, label=name)
        below = below + rows
    axes.axvline(cut, color="black", linestyle="--", linewidth=1, label="cut")
    axes.set(xlabel="score", ylabel="rows")
    axes.legend(frameon=False, ncols=3, loc="lower center", bbox_to_anchor=(0.5, 1))
    return f"From a sample of {len(scores):,} rows. A valley at the cut means two clear classes."


def _map(axes: Axes, summary: Summary, sample: Sample) -> str:
    rows, positives = projection(summary, sample)
    for label, colour in enumerate(_LABEL_COLOURS):
        x, y = rows[sample.labels == label].T
        axes.scatter(x, y, s=7, color=colour, linewidths=0, alpha=0.8, label=_LABEL_NAMES[label])
    x, y = positives.T
    axes.scatter(x, y, s=12, marker="+", color=_KNOWN_COLOUR, linewidths=0.7, label="known")
    axes.set(xticks=[], yticks=[])
    axes.legend(frameon=False, ncols=3, markerscale=2, loc="upper center", bbox_to_anchor=(0.5, 0))
    if summary.method == "gromov":
        return "Each input on its own two principal axes. The list should have the known shape."
    if summary.metric is None:
        return "Rows of costs on two principal axes. A known positive is shown at its cheapest row."
    return "Two principal axes of the sample. The list should lie among the known positives."


def _convergence(axes: Axes, summary: Summary) -> str | None:
    history = summary.history
    measure = next((key for key in _MEASURES if any(key in entry for entry in history)), None)
    steps = [step for step, entry in enumerate(history, 1) if measure in entry]
    if measure is None or len(steps) == 1:
        return None
    values = np.array([history[step - 1][measure] for step in steps], float)
    if measure == "gap":
        values = values.clip(_SMALLEST_GAP)
        axes.set(yscale="log", ylim=(_SMALLEST_GAP / 10, 10))
    for step, entry in enumerate(history, 1):
        if entry.get("rows", summary.rows) < summary.rows:
            shade = axes.axvspan(step - 0.5, step + 0.5, color="#eef2f6", linewidth=0)
            axes.legend([shade], ["warm-up on samples"], frameon=False, loc="upper right")
    axes.plot(steps, values, "o-", color=_LABEL_COLOURS[1], markersize=4)
    axes.set(xlabel="step", ylabel=measure, xlim=(0.5, len(history) + 0.5))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return _MEASURES[measure]


def _time(axes: Axes, summary: Summary) -> str:
    names, seconds = zip(*Counter(summary.seconds).most_common(_STAGES)[::-1], strict=True)
    axes.barh(names, seconds, color=_LABEL_COLOURS[1])
    axes.set(xlabel="seconds")
    total = sum(summary.seconds.values())
    return f"The longest stages, of {total:,.2f} s in all."


_MEASURES = {
    "gap": "The most by which the plan could miss the optimum, after each pass over all rows.",
    "cost": "The cost of the plan, or for Gromov its loss, at each step.",
}
