"""Accuracy with and without `refine` beside PU classifiers, and the error of the prior estimate."""

import warnings
from collections.abc import Iterable

import numpy as np

from benchmarks import draws, peers
from benchmarks.harness import Report, arguments, verdict
from scalable_pot import estimate_prior, solve_pu

SEEDS = 10
RIVALS = ("bagging", "Elkan-Noto", "extra trees")
MOST_POINTS_BEHIND = 1.5
MOST_PRIOR_ERROR = 0.03
UNIDENTIFIABLE = ("connect4", "coloured-mnist")  # overlapping classes, and selection bias
# The best of PU, PUSB and partial Wasserstein in M. Alaya's 2022 SIAM talk on the paper.
PUBLISHED = {
    "mushrooms": 96.4,
    "shuttle": 95.8,
    "pageblocks": 92.2,
    "usps": 98.3,
    "connect4": 65.6,
    "spambase": 84.3,
    "mnist": 98.8,
    "coloured-mnist": 91.5,
}

Sets = Iterable[tuple[str, list[draws.Draw]]]  # a draw's place in its list is its seed
Table = dict[str, dict[str, float]]


def accuracies(draw: draws.Draw, seed: int) -> dict[str, float]:
    problem = draw.unlabeled, draw.positives, draw.prior
    result = solve_pu(*problem, refine=True, seed=seed)
    labels = {"refined": result.labels, "transport": result.transport.labels}
    labels |= {name: classify(*problem, seed) for name, classify in peers.CLASSIFIERS.items()}
    return {name: draw.accuracy(found) for name, found in labels.items()}


def prior_errors(draw: draws.Draw, seed: int) -> dict[str, float]:
    with warnings.catch_warnings(action="ignore"):  # caveats are counted instead
        ours = estimate_prior(draw.unlabeled, draw.positives, seed=seed)
        theirs = {
            name: estimate(draw.unlabeled, draw.positives)
            for name, estimate in peers.PRIOR_ESTIMATORS.items()
        }
    return {
        "prior": draw.prior,
        "mean estimate": ours.prior,
        "error": abs(ours.prior - draw.prior),
        **{f"error of {name}": abs(prior - draw.prior) for name, prior in theirs.items()},
        "share covered": ours.interval[0] <= draw.prior <= ours.interval[1],
        "share warned": ours.caveat is not None,
    }


def compare_accuracy(report: Report, title: str, sets: Sets, published: dict[str, float]) -> None:
    table: Table = {}
    for name, seeds in sets:
        table[name] = _mean(accuracies(draw, seed) for seed, draw in enumerate(seeds))
        best = {"best published": published[name]} if published else {}
        report.add(title, {"set": name, **_digits(table[name], 2), **best})
    mean = _mean(table.values())
    note = "Percent. All are given the true prior, and train on samples of the same bounded size."
    report.add(title, {"set": "mean", **_digits(mean, 2)}, note)

    def target(text: str, figure: str, met: bool) -> None:
        report.add(f"{title}: targets", {"target": text, "figure": figure, "verdict": verdict(met)})

    lead = _lead(mean)
    target("mean above every classifier's", f"{lead:+.2f}", lead > 0)
    lead, worst = min((_lead(row), name) for name, row in table.items())
    text = f"no set over {MOST_POINTS_BEHIND} below its best classifier"
    target(text, f"{lead:+.2f} on {worst}", lead >= -MOST_POINTS_BEHIND)
    if published:
        wins = sum(table[name]["refined"] > best for name, best in published.items())
        target("above the best published figure on 7 of 8", f"{wins} of 8", wins >= 7)


def compare_priors(report: Report, sets: Sets) -> None:
    table: Table = {}
    for name, seeds in sets:
        table[name] = _mean(prior_errors(draw, seed) for seed, draw in enumerate(seeds))
        report.add("Prior", {"set": name, **_digits(table[name], 3)})
    mean = _mean(row for name, row in table.items() if name not in UNIDENTIFIABLE)
    errors = {column: value for column, value in mean.items() if column.startswith("error")}
    note = (
        f"Mean absolute errors. The last row leaves out {' and '.join(UNIDENTIFIABLE)}; its "
        f"target of at most {MOST_PRIOR_ERROR} is {verdict(mean['error'] <= MOST_PRIOR_ERROR)}."
    )
    report.add("Prior", {"set": "mean", **_digits(errors, 3)}, note)


def _lead(row: dict[str, float]) -> float:
    return row["refined"] - max(row[name] for name in RIVALS)


def _mean(rows: Iterable[dict[str, float]]) -> dict[str, float]:
    rows = list(rows)
    return {column: float(np.mean([row[column] for row in rows])) for column in rows[0]}


def _digits(row: dict[str, float], places: int) -> dict[str, str]:
    return {column: f"{value:.{places}f}" for column, value in row.items()}


def main(argv: list[str] | None = None) -> None:
    parser = arguments(__doc__, ("paper", "prior", "large"))
    args = parser.parse_args(argv)
    if not (args.toy or args.data):
        parser.error("give --data or --toy")
    report = Report("accuracy", args.out)
    if args.toy:
        toy = [("mixture", [draws.mixture(200, m=100, d=64)])]
        compare_accuracy(report, "Toy", toy, {})
        compare_priors(report, toy)
        return

    def paper_sets() -> Sets:
        for name in draws.PAPER_SETS:
            yield name, [draws.paper(args.data, name, seed) for seed in range(SEEDS)]

    if "paper" in args.only:
        compare_accuracy(report, f"The paper's draws, {SEEDS} seeds", paper_sets(), PUBLISHED)
    if "prior" in args.only:
        compare_priors(report, paper_sets())
    if "large" in args.only:
        large_sets = ((name, [draws.large(args.data, name)]) for name in draws.LARGE_ROWS)
        compare_accuracy(report, "The large draws, one seed", large_sets, {})


if __name__ == "__main__":
    main()
