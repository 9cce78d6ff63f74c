"""A run's summary in plain words."""

from typing import NamedTuple

from scalable_pot._learning.quality import Quality
from scalable_pot._results.summary import Summary

NEAR_CHANCE = (
    "This list is little better than chance: held-out known positives fall in it hardly more "
    "often than other rows do."
)

_ROUND_OFF = 1e-9
_NEGLIGIBLE = 1e-4


class Estimate(NamedTuple):
    name: str
    value: str
    interval: str
    meaning: str


def headline(summary: Summary, quality: Quality) -> list[Estimate]:
    """Precision, recall and lift. An upper bound on the prior bounds only the precision."""
    meanings = {
        "precision": "of the list is positive",
        "recall": "of the hidden positives are in it",
        "lift": "as many positives as in a random list",
    }
    figures = []
    for name, meaning in meanings.items():
        if name in quality.intervals:
            show = _times if name == "lift" else _rough_percent
            value, low, high = map(show, [getattr(quality, name), *quality.intervals[name]])
            interval = f"{low} to {high}"
            if name == "precision" and summary.prior_is_estimated:
                value, interval = f"at most {value}", f"{high} with sampling error"
            figures.append(Estimate(name, value, interval, meaning))
    return figures


def verdict(summary: Summary, quality: Quality | None) -> list[str]:
    """How good the list is, or why that is unknown, in sentences."""
    if quality is None:
        return [no_quality(summary)]
    figures = ", ".join(
        f"{figure.name} {figure.value} ({figure.interval})" for figure in headline(summary, quality)
    )
    warning = [NEAR_CHANCE] if quality.near_chance else []
    return [*warning, f"Estimated quality: {figures}.", assumption(summary, quality)]


def assumption(summary: Summary, quality: Quality) -> str:
    if summary.prior is None:
        precision = "Precision needs a prior."
    elif summary.prior_is_estimated:
        precision = "Precision and probabilities are upper bounds, as the prior is."
    else:
        precision = "Precision also assumes that the prior is right."
    return (
        f"The figures and their 95% intervals come from {quality.known:,} held-out known "
        f"positives, and assume that these are typical of all positives. {precision}"
    )


def no_quality(summary: Summary) -> str:
    if summary.labelled == 0:
        return "No row is labelled positive, so there is no list to judge."
    unknown = "The quality of this list is not estimated"
    if summary.refine:
        return f"{unknown}: an earlier release made it. Solve again, with --overwrite."
    if summary.metric is None or summary.method == "gromov":
        return f"{unknown}: --refine gives it, but only from features that both inputs share."
    return f"{unknown}: --refine (refine=True) gives it, and usually a better list."


def percent(share: float) -> str:
    return f"{100 * share:.3g}%"


def _rough_percent(share: float) -> str:
    return f"{100 * share:.0f}%" if share >= 0.1 else f"{100 * share:.2g}%"


def _times(factor: float) -> str:
    return f"{factor:,.0f}x" if factor >= 10 else f"{factor:.1f}x"


def certificate(summary: Summary) -> str:
    cost, gap = summary.cost, summary.gap
    if gap is None:
        measure = "has a loss of" if summary.method == "gromov" else "costs"
        return (
            f"The transport plan is feasible and {measure} {cost:.6g}. This method gives no "
            "certificate, so a better plan may exist."
        )
    if gap <= _ROUND_OFF:
        verdict = "is optimal, up to round-off"
    elif gap <= _NEGLIGIBLE:
        verdict = f"is all but optimal, with a gap of {gap:.1e}"
    else:
        verdict = f"may be up to {100 * gap:.2g}% from the optimum"
    return (
        f"The transport plan {verdict}: it costs {cost:.6g}, and no plan can cost less than "
        f"{summary.lower_bound:.6g}. That vouches for the plan, not for the labels being right."
    )


def prior(summary: Summary) -> str:
    if summary.prior is None:
        return "How many rows get label 1 was given as a count, so no prior is assumed."
    share = percent(summary.prior)
    if summary.prior_interval is None:
        return f"The prior was given as {share}, and it alone decides how many rows get label 1."
    low, high = map(percent, summary.prior_interval)
    caveat = summary.prior_caveat or "it is the prior only if some kind of row is always positive"
    return (
        f"The prior is at most {share}, an estimated upper bound ({low} to {high}). "
        f"Take care: {caveat}."
    )


def settings(summary: Summary) -> dict[str, str]:
    chosen = {
        "method": summary.method,
        **summary.options,
        "metric": summary.metric or "stored costs",
        **{
            name: getattr(summary, name) for name in ("scale", "noise", "refine", "seed", "version")
        },
    }
    return {name.replace("_", " "): _plain(value) for name, value in chosen.items()}


def _plain(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return f"{value:g}" if isinstance(value, float) else str(value).replace("None", "none")
