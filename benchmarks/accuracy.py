"""`refine` beside PU classifiers, and the errors of its quality, probabilities and prior."""

import warnings
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import pandas as pd
from sklearn.metrics import average_precision_score

from benchmarks import draws, peers, rule_tables, table_draws
from benchmarks.harness import Report, arguments, verdict
from scalable_pot import Result, estimate_prior, solve_pu

MOST_BEHIND, MOST_PRECISION_ERROR, LEAST_COVERED, MOST_PROBABILITY_ERROR = 0.03, 0.04, 0.9, 0.02
MOST_BEHIND_TREES = 0.01  # on made tables of rules
# The mean accuracy of version 0.1, over 10 seeds and one, less the 0.2 points that may be lost.
LEAST_ACCURACY = {"paper": 93.65 - 0.2, "large": 92.96 - 0.2}

Sets = dict[str, Callable[[int], draws.Draw]]  # each takes a seed
Figures = dict[str, float]


def refined(draw: draws.Draw, seed: int) -> Result:
    return solve_pu(draw.unlabeled, draw.positives, draw.prior, refine=True, seed=seed)


def rankings(draw: draws.Draw, seed: int, rivals: Sequence[str]) -> Figures:
    """Average precisions, and the errors of the estimates."""
    result = refined(draw, seed)
    scores = {
        "refined": result.scores,
        "transport": result.transport.scores,
        **{name: peers.CLASSIFIERS[name](draw.unlabeled, draw.positives, seed) for name in rivals},
    }
    precisions = {name: average_precision_score(draw.truth, own) for name, own in scores.items()}
    return precisions | estimate_errors(draw, result)


def against_trees(draw: draws.Draw, seed: int) -> Figures:
    scores = {
        "refined": refined(draw, seed).scores,
        "tuned trees": peers.tuned_trees(draw.unlabeled, draw.positives, seed),
    }
    return {name: average_precision_score(draw.truth, own) for name, own in scores.items()}


def accuracies(draw: draws.Draw, seed: int, rivals: Sequence[str]) -> Figures:
    result = refined(draw, seed)
    labels = {"refined": result.labels, "transport": result.transport.labels}
    for name in rivals:
        scores = peers.CLASSIFIERS[name](draw.unlabeled, draw.positives, seed)
        labels[name] = peers.cut_at_prior(scores, draw.prior, seed)
    return {name: draw.accuracy(own) for name, own in labels.items()} | estimate_errors(
        draw, result
    )


def estimate_errors(draw: draws.Draw, result: Result) -> Figures:
    precision = draw.truth[result.labels == 1].mean()
    low, high = result.quality.intervals["precision"]
    tenths = np.array_split((result.probabilities - draw.truth)[np.argsort(result.scores)], 10)
    errors = np.abs([tenth.mean() for tenth in tenths])
    return {
        "precision error": abs(result.quality.precision - precision),
        "covered": float(low <= precision <= high),
        "probability error": errors.mean(),
        "in the worst tenth": errors.max(),
    }


def prior_estimates(draw: draws.Draw, seed: int, rivals: Sequence[str]) -> Figures:
    with warnings.catch_warnings(record=True, action="always") as warned:
        ours = estimate_prior(draw.unlabeled, draw.positives, seed=seed)
    with warnings.catch_warnings(action="ignore"):
        theirs = {
            name: peers.PRIOR_ESTIMATORS[name](draw.unlabeled, draw.positives) for name in rivals
        }
    return {
        "prior": draw.prior,
        "estimate": ours.prior,
        "error": abs(ours.prior - draw.prior),
        **{f"error of {name}": abs(prior - draw.prior) for name, prior in theirs.items()},
        "covered": float(ours.interval[0] <= draw.prior <= ours.interval[1]),
        "warned": float(bool(warned)),
    }


def tabulate(
    report: Report, title: str, sets: Sets, seeds: int, measure: Callable[..., Figures]
) -> pd.DataFrame:
    """Report a row per set, as the mean over the seeds, and then the mean of the rows."""

    def add(name: str, row: pd.Series) -> None:
        cells = {column: f"{value:.{2 if value > 1 else 3}f}" for column, value in row.items()}
        report.add(title, {"set": name, **cells}, f"Seeds: {seeds}.")

    rows = {}
    for name, draw in sets.items():
        rows[name] = pd.DataFrame(measure(draw(seed), seed) for seed in range(seeds)).mean()
        add(name, rows[name])
    table = pd.DataFrame(rows).T
    add("mean", table.mean())
    return table


def add_target(report: Report, text: str, figure: float, met: bool) -> None:
    report.add("Targets", {"target": text, "figure": float(figure), "verdict": verdict(met)})


def judge_rules(report: Report, table: pd.DataFrame) -> None:
    leads = table.refined - table["tuned trees"]
    text = f"rules: no set over {MOST_BEHIND_TREES} below tuned trees ({leads.idxmin()})"
    add_target(report, text, leads.min(), leads.min() >= -MOST_BEHIND_TREES)


def judge(report: Report, tables: dict[str, pd.DataFrame], rivals: list[str]) -> None:
    target = partial(add_target, report)
    for group, table in tables.items():
        mean = table.mean()
        if least := LEAST_ACCURACY.get(group):
            target(f"{group}: accuracy of {least:.2f}", mean.refined, mean.refined >= least)
        elif rivals:
            lead = mean.refined - mean[rivals].max()
            target(f"{group}: mean above every peer's", lead, lead > 0)
            leads = table.refined - table[rivals].max(axis=1)
            text = f"{group}: no set over {MOST_BEHIND} below its best peer ({leads.idxmin()})"
            target(text, leads.min(), leads.min() >= -MOST_BEHIND)
    if ranked := [table for group, table in tables.items() if group not in LEAST_ACCURACY]:
        mean = pd.concat(ranked).mean()
        error, covered, off = mean[["precision error", "covered", "probability error"]]
        target(f"precision within {MOST_PRECISION_ERROR}", error, error <= MOST_PRECISION_ERROR)
        target(f"its interval right in {LEAST_COVERED:.0%}", covered, covered >= LEAST_COVERED)
        target(f"probabilities within {MOST_PROBABILITY_ERROR}", off, off <= MOST_PROBABILITY_ERROR)


def main(argv: list[str] | None = None) -> None:
    parser = arguments(__doc__, ("tables", "rare", "banking", "rules", "paper", "large", "prior"))
    parser.add_argument("--seeds", type=int, default=5, help="draws of each set but the large")
    parser.add_argument("--no-peers", action="store_true", help="peers take most of the time")
    args = parser.parse_args(argv)
    if not (args.toy or args.data):
        parser.error("give --data or --toy")

    def sets(draw: Callable[..., draws.Draw], names: Sequence[str]) -> Sets:
        if args.toy:
            return {"mixture": partial(draws.mixture, 200, 50, 16)}
        return {name: partial(draw, args.data, name) for name in names}

    groups = {
        "tables": sets(table_draws.table, table_draws.TABLES),
        "rare": sets(partial(table_draws.table, rare=True), table_draws.TABLES),
        "banking": sets(table_draws.banking, table_draws.BANKING),
        "paper": sets(draws.paper, draws.PAPER_SETS),
        "large": sets(draws.large, draws.LARGE_ROWS),
    }
    report, rivals = Report("accuracy", args.out), [] if args.no_peers else list(peers.CLASSIFIERS)
    tables = {}
    for group in (group for group in groups if group in args.only):
        is_accuracy = group in LEAST_ACCURACY
        title = f"{group}: {'accuracy, %' if is_accuracy else 'average precision'}"
        measure = partial(accuracies if is_accuracy else rankings, rivals=rivals)
        seeds = 1 if group == "large" else args.seeds
        tables[group] = tabulate(report, title, groups[group], seeds, measure)
    judge(report, tables, rivals)
    if "rules" in args.only:
        made = {name: partial(rule_tables.table, name) for name in rule_tables.RULES}
        made = groups["tables"] if args.toy else made
        title = "rules: average precision"
        judge_rules(report, tabulate(report, title, made, args.seeds, against_trees))
    if "prior" in args.only:
        measure = partial(prior_estimates, rivals=[] if args.no_peers else peers.PRIOR_ESTIMATORS)
        for group in "paper", "tables", "rare":
            tabulate(report, f"{group}: the estimated prior", groups[group], args.seeds, measure)


if __name__ == "__main__":
    main()
