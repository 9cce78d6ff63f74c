"""A run's summary in plain words, for the report and for the terminal."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from scalable_pot._learning.quality import Quality
from scalable_pot._learning.verdicts import VerdictCounts
from scalable_pot._results.drift import FEWEST_ROWS
from scalable_pot._results.summary import Summary

NEAR_CHANCE = (
    "This list is little better than chance: held-out known positives fall in it hardly more "
    "often than other rows do."
)

_ROUND_OFF = 1e-9
_NEGLIGIBLE = 1e-4
_EVEN = 0.9  # the least coverage that draws no warning
_SHORT_LIST = 0.75  # of the hidden positives: a list with room for fewer cannot have a high recall


class Headline(NamedTuple):
    """One figure at the top of the page."""

    value: str
    meaning: str
    note: str


def headlines(summary: Summary, quality: Quality | None, coverage: float | None) -> list[Headline]:
    """The figure that matters most comes first: precision, or without a prior the lift."""
    meanings = {
        "precision": "of the list is positive",
        "lift": "as many positives as in a random list",
        "recall": "of the hidden positives are in the list",
    }
    found = []
    for name, value, interval in _estimates(summary, quality) if quality else ():
        note = f"estimated {name}, {interval}" + (_room(quality) if name == "recall" else "")
        found.append(Headline(value, meanings[name], note))
    verdicts = summary.verdicts
    if verdicts.precision is not None and verdicts.interval is not None:
        low, high = map(_rough_percent, verdicts.interval)
        meaning = f"of {verdicts.confirmed + verdicts.rejected:,} reviewed rows were confirmed"
        note = f"measured precision, {low} to {high}"
        found.insert(1, Headline(_rough_percent(verdicts.precision), meaning, note))
    if coverage is not None:
        meaning = "of the known positives have a pick near them"
        found.append(Headline(_rough_percent(coverage), meaning, "coverage"))
    return found


def verdict(summary: Summary, quality: Quality | None) -> list[str]:
    """How good the list is, or why that is unknown, in sentences."""
    if quality is None:
        return [*cautions(summary, quality), *reviewed(summary.verdicts)]
    figures = ", ".join(f"{n} {value} ({ends})" for n, value, ends in _estimates(summary, quality))
    return [
        *cautions(summary, quality),
        f"Estimated quality: {figures}.",
        *reviewed(summary.verdicts),
        *assumptions(summary, quality),
    ]


def cautions(summary: Summary, quality: Quality | None) -> list[str]:
    """What a reader must know before the figures."""
    if quality is not None:  # its caveat names any columns that were left out
        return [*filter(None, [quality.caveat, NEAR_CHANCE if quality.near_chance else None])]
    dropped = "The column {!r} is left out, since it gives the known positives away."
    return [*map(dropped.format, summary.dropped_columns), _no_quality(summary)]


def reviewed(verdicts: VerdictCounts) -> list[str]:
    if not any(verdicts):
        return []
    outcomes = [f"{verdicts.confirmed:,} confirmed", f"{verdicts.rejected:,} rejected"]
    outcomes += [f"{verdicts.skipped:,} with no outcome"] * bool(verdicts.skipped)
    sentences = [f"Reviewed rows are left out: {', '.join(outcomes)}."]
    if verdicts.precision is not None and verdicts.interval is not None:
        value, low, high = map(_rough_percent, [verdicts.precision, *verdicts.interval])
        sentences.append(f"Their measured precision is {value} ({low} to {high}).")
    return sentences


def assumptions(summary: Summary, quality: Quality) -> list[str]:
    """What the figures rest on, and what else they imply."""
    basis = f"{quality.known:,} held-out known positives"
    basis += f" and {quality.verdicts:,} verdicts" * bool(quality.verdicts)
    if not quality.upper_bounds:
        basis += ", and assume that the known ones are typical of all positives"
    sentences = [f"The figures and their 95% intervals come from {basis}."]
    if summary.prior is None:
        sentences.append("Precision needs a prior.")
    elif summary.prior_is_estimated:
        sentences.append("Precision and probabilities are upper bounds, as the prior is.")
    else:
        sentences.append("Precision assumes that the prior is right.")
    if quality.largest_prior is not None:
        share = _rough_percent(quality.largest_prior)
        sentences.append(f"This lift implies that at most {share} of the rows are positive.")
    if quality.leading_column is not None:
        sentences.append(
            f"The column {quality.leading_column!r} carries most of the ranking: check that its "
            "value was known before the outcome."
        )
    return sentences


def _estimates(summary: Summary, quality: Quality) -> list[tuple[str, str, str]]:
    """Each figure's name, value and interval. A bound on the prior bounds only the precision."""
    found = []
    for name in filter(quality.intervals.__contains__, ("precision", "lift", "recall")):
        show = _times if name == "lift" else _rough_percent
        value, low, high = map(show, [getattr(quality, name), *quality.intervals[name]])
        if quality.upper_bounds:
            found.append((name, f"at most {value}", f"{low} to {high}"))
        elif name == "precision" and summary.prior_is_estimated:
            found.append((name, f"at most {value}", f"{high} with sampling error"))
        else:
            found.append((name, value, f"{low} to {high}"))
    return found


def _room(quality: Quality | None) -> str:
    """A short list has a low recall however good it is."""
    if not (quality and quality.precision) or quality.recall > _SHORT_LIST * quality.precision:
        return ""
    return f"; it has room for {_rough_percent(quality.recall / quality.precision)}"


def uneven(summary: Summary, coverage: float | None) -> list[str]:
    """A warning if the list leaves out whole kinds of known positives."""
    if coverage is None or coverage >= _EVEN or summary.cover:
        return []
    return [
        f"{_rough_percent(1 - coverage)} of the known positives have no pick near them. If the "
        "list should hold every kind of positive, use --cover (cover=True)."
    ]


def mislabelled(summary: Summary, suspects: int, *, are_listed: bool) -> str:
    where = "far from the others" if summary.method == "gromov" else "among rows with label 0"
    return (
        f"Of the known positives, {suspects:,} {'lies' if suspects == 1 else 'lie'} {where}, and "
        f"may be mislabelled{'' if are_listed else '; --rows (rows=True) shows which'}."
    )


def shares(prediction: Mapping[str, Any]) -> list[Headline]:
    """The share of label 1 in a prediction, beside that in its run."""
    counts = {"of the new rows are labelled positive": (prediction["labelled"], prediction["rows"])}
    if "run_rows" in prediction:
        counts["of the run's rows were"] = prediction["run_labelled"], prediction["run_rows"]
    return [
        Headline(percent(labelled / rows), meaning, f"{labelled:,} of {rows:,}")
        for meaning, (labelled, rows) in counts.items()
    ]


def drift_verdict(has_moved: bool, *, was_compared: bool, rows: int) -> str:
    if has_moved:
        return (
            "The model was made for rows like the run's, so these labels may be wrong. If a change "
            "is a fault in the file, mend it. If it is real, solve again on the new rows."
        )
    if not was_compared:
        return (
            "The columns were not compared with the run's, since the store has no record of them."
        )
    if rows < FEWEST_ROWS:
        return "These are too few rows to compare their columns with the run's."
    return "No column has moved far from the run's."


def _no_quality(summary: Summary) -> str:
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


def making(summary: Summary) -> list[str]:
    matched = f"The rows were matched against {summary.positives:,} known positives"
    if summary.cover:
        matched += ", with a learned score as a cost for each row"
    elif summary.refine:
        matched += ", and classifiers then ranked them again"
    return [f"{matched}.", _certificate(summary)]


def _certificate(summary: Summary) -> str:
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
    if summary.prior_interval is None and summary.count is not None:
        return f"The list's length was given as a count, and the prior as {share}."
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
            name: getattr(summary, name)
            for name in ("scale", "noise", "refine", "cover", "seed", "version")
        },
    }
    return {name.replace("_", " "): _plain(value) for name, value in chosen.items()}


def _plain(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return f"{value:g}" if isinstance(value, float) else str(value).replace("None", "none")
