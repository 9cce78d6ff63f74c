"""Learning from verdicts, and whether the estimated quality holds on fair and biased draws."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import average_precision_score
from sklearn.model_selection import StratifiedKFold

from benchmarks import draws, table_draws
from benchmarks.harness import Report, arguments, verdict
from scalable_pot import Result, solve_pu

WEEK, WEEKS = 200, 5  # the rows that are reviewed in a week, and the weeks that hits are counted in
REVIEWED_WEIGHT = 10  # of a reviewed row, against an unlabeled one, for the boosted trees
MOST_ERROR, MOST_WIDTH, MOST_CAVEATS = 0.08, 0.18, 0.1
LEAST_HELD = {"weekly": 0.8, "biased": 0.6, "fair": 0.9}

Figures = dict[str, float]


def refined(
    draw: draws.Draw, seed: int, reviewed: np.ndarray | None = None, count: int | None = None
) -> Result:
    """A run, in which the true labels of the `reviewed` rows are the verdicts."""
    options = {}
    if reviewed is not None:
        options["reviewed"] = pd.DataFrame({"row": reviewed, "outcome": draw.truth[reviewed]})
    return solve_pu(
        draw.unlabeled, draw.positives, draw.prior, count=count, refine=True, seed=seed, **options
    )


def best(scores: np.ndarray, count: int) -> np.ndarray:
    return np.argsort(-scores, kind="stable")[:count]


def estimate_errors(result: Result, truth: np.ndarray) -> Figures:
    """How the estimated precision and the probabilities compare with the result's true labels."""
    quality, precision = result.quality, truth[result.labels == 1].mean()
    low, high = quality.intervals["precision"]
    return {
        "precision": precision,
        "error": abs(quality.precision - precision),
        "held": float(low <= precision <= high),
        "width": high - low,
        "caveat": float(quality.caveat is not None),
        "error of probabilities": abs(result.probabilities[result.labels == 1].mean() - precision),
    }


def weighted_trees(draw: draws.Draw, reviewed: np.ndarray, seed: int) -> np.ndarray:
    """Held-out scores of boosted trees that take unlabeled and rejected rows as negatives."""
    n, m = len(draw.truth), len(draw.positives)
    rows, is_positive = np.vstack([draw.unlabeled, draw.positives]), np.arange(n + m) >= n
    is_positive[reviewed] = draw.truth[reviewed]
    weights = np.ones(n + m)
    weights[reviewed] = weights[n:] = REVIEWED_WEIGHT
    trees = HistGradientBoostingClassifier(
        max_iter=80,
        learning_rate=0.05,
        max_depth=4,
        l2_regularization=10,
        max_features=0.3,
        max_bins=63,
        early_stopping=False,
        random_state=seed,
    )
    scores = np.empty(n + m)
    for seen, held in StratifiedKFold(shuffle=True, random_state=seed).split(rows, is_positive):
        trees.fit(rows[seen], is_positive[seen], weights[seen])
        scores[held] = trees.decision_function(rows[held])
    return np.delete(scores[:n], reviewed)


def second_week(draw: draws.Draw, seed: int, week: int) -> Figures:
    """Average precisions on the rows that week one left, and the estimates for the next list.

    That list is as long as the first, or as long as the prior makes it.
    """
    first = refined(draw, seed, count=week).scores
    reviewed = best(first, week)
    second, truth = refined(draw, seed, reviewed, week), np.delete(draw.truth, reviewed)
    scores = {
        "verdicts": second.scores,
        "no feedback": np.delete(first, reviewed),
        "weighted trees": weighted_trees(draw, reviewed, seed),
    }
    precisions = {name: average_precision_score(truth, own) for name, own in scores.items()}
    by_prior = estimate_errors(refined(draw, seed, reviewed), truth)
    longer = {f"{name}, by prior": by_prior[name] for name in ("error", "held")}
    return precisions | estimate_errors(second, truth) | longer


def five_weeks(draw: draws.Draw, seed: int, week: int) -> Figures:
    """The positives found by refining anew each week, and by working down the first list."""
    first = refined(draw, seed, count=week).scores
    reviewed = best(first, week)
    for _ in range(WEEKS - 1):
        remaining = np.delete(np.arange(len(first)), reviewed)
        picked = refined(draw, seed, reviewed, week).labels == 1
        reviewed = np.concatenate([reviewed, remaining[picked]])
    return {
        "verdicts": draw.truth[reviewed].sum(),
        "no feedback": draw.truth[best(first, WEEKS * week)].sum(),
    }


def first_week(draw: draws.Draw, seed: int) -> Figures:
    return estimate_errors(refined(draw, seed), draw.truth)


def judge(report: Report, means: dict[str, pd.Series]) -> None:
    def target(text: str, figure: float, met: bool) -> None:
        report.add("Targets", {"target": text, "figure": float(figure), "verdict": verdict(met)})

    for section, mean in means.items():
        for rival in mean.index.intersection(["no feedback", "weighted trees"]):
            lead = mean["verdicts"] - mean[rival]
            target(f"{section}: verdicts lead {rival}", lead, lead > 0)
        if least := LEAST_HELD.get(section):
            target(f"{section}: the interval holds in {least:.0%}", mean.held, mean.held >= least)
        limits = {
            "weekly": {"error": MOST_ERROR, "error, by prior": MOST_ERROR},
            "fair": {"caveat": MOST_CAVEATS, "width": MOST_WIDTH},
        }
        for name, most in limits.get(section, {}).items():
            target(f"{section}: {name} of at most {most}", mean[name], mean[name] <= most)


def main(argv: list[str] | None = None) -> None:
    parser = arguments(__doc__, ("weekly", "hits", "biased", "fair"))
    parser.add_argument("--seeds", type=int, default=10, help="draws of each table")
    parser.add_argument("--first-seed", type=int, default=0)
    args = parser.parse_args(argv)
    if not (args.toy or args.data):
        parser.error("give --data or --toy")

    week = 20 if args.toy else WEEK
    sections: dict[str, tuple[Callable[..., draws.Draw], Callable[..., Figures]]] = {
        "weekly": (table_draws.weekly, partial(second_week, week=week)),
        "hits": (table_draws.weekly, partial(five_weeks, week=week)),
        "biased": (table_draws.biased, first_week),
        "fair": (table_draws.fair, first_week),
    }
    report, means = Report("verdicts", args.out), {}
    seeds = range(args.first_seed, args.first_seed + args.seeds)
    note = f"Means over seeds {seeds[0]} to {seeds[-1]}."
    for section in args.only:
        draw, measure = sections[section]
        sets = {name: partial(draw, args.data, name) for name in table_draws.TABLES}
        if args.toy:
            sets = {"mixture": partial(draws.mixture, 400, 30, 8)}
        rows = []
        for name, drawn in sets.items():
            rows.append(pd.DataFrame(measure(drawn(seed), seed) for seed in seeds).mean())
            report.add(section, {"set": name, **rows[-1]}, note)
        means[section] = pd.DataFrame(rows).mean()
        report.add(section, {"set": "mean", **means[section]})
    judge(report, means)


if __name__ == "__main__":
    main()
