"""The accuracy tables of Chapel, Alaya and Gasso (NeurIPS 2020), beside the published figures."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from sklearn.datasets import get_data_home

from benchmarks import draws, paper_baselines, paper_data
from benchmarks.harness import Report, arguments, verdict
from scalable_pot import solve_pu


def transport(**settings) -> Callable:
    def labels(unlabeled, positives, prior, seed):
        return solve_pu(unlabeled, positives, prior, seed=seed, **settings).labels

    return labels


METHODS = {
    "PU": paper_baselines.pu,
    "PUSB": paper_baselines.pusb,
    "P-W 0": transport(),
    "P-W 0.025": transport(noise=0.025),
    "P-GW": transport(method="gromov"),
}

# PU, PUSB, P-W 0 and P-W 0.025, from Alaya's 2022 SIAM talk on the paper.
PUBLISHED = {
    "mushrooms": (91.1, 90.8, 96.3, 96.4),
    "shuttle": (90.8, 90.3, 95.8, 94.0),
    "pageblocks": (92.1, 90.9, 92.2, 91.6),
    "usps": (95.4, 95.1, 98.3, 98.1),
    "connect4": (65.6, 58.3, 55.6, 61.7),
    "spambase": (84.3, 84.1, 78.0, 76.4),
    "mnist": (97.9, 97.8, 98.8, 98.6),
    "coloured-mnist": (87.0, 80.0, 91.5, 91.5),
}
# P-W 0 and P-W 0.025, from an independent run of `ot.emd` under the same protocol.
RERUN = {
    "mushrooms": (95.6, 96.4),
    "shuttle": (95.4, 95.0),
    "pageblocks": (92.6, 92.9),
    "usps": (97.9, 98.0),
    "connect4": (61.1, 61.3),
    "spambase": (77.8, 77.1),
    "mnist": (98.7, 98.8),
    "coloured-mnist": (91.4, 91.4),
}
RERUN_POINTS, GROMOV_ON_MNIST = 1.5, 95.0

NOTE = (
    "Accuracy in % as mean ± standard error over {seeds} draws, with the published figure in "
    "brackets where there is one. Chance gives label 1 to the prior's share of the rows, at random."
)


def main(argv: Sequence[str] | None = None) -> None:
    parser = arguments(__doc__, sections=(*draws.PAPER_SETS, "office"))
    parser.add_argument("--seeds", type=int, default=10, help="how many draws of each set")
    args = parser.parse_args(argv)
    if args.seeds < 2:
        parser.error("a standard error needs --seeds of at least 2")
    report, seeds = Report("paper", args.out), range(2 if args.toy else args.seeds)
    if args.toy:
        toys = [draws.mixture(40, m=12, d=4, seed=seed) for seed in seeds]
        add_row(report, "Toy", "mixture", toys)
        return
    for name in filter(args.only.__contains__, draws.PAPER_SETS):
        data = args.data or from_openml(name.removeprefix("coloured-"))
        problems = [draws.paper(data, name, seed) for seed in seeds]
        check_targets(report, name, add_row(report, "UCI sets and MNIST", name, problems))
    if args.data and "office" in args.only:
        office_caltech(report, args.data, seeds)


def from_openml(name: str) -> Path:
    folder = Path(get_data_home()) / "scalable_pot"
    paper_data.fetch(name, folder)
    return folder


def office_caltech(report: Report, data: Path, seeds: range) -> None:
    """Every pair that the folder allows. The known positives are always Caltech's SURF rows."""
    present = [name for name in paper_data.OFFICE_TARGETS if (data / f"{name}.npz").exists()]
    domains = {name: paper_data.office_domain(data, name) for name in present}
    if source := domains.get("surf_caltech"):
        for name, target in domains.items():
            problems = [paper_data.office_draw(source, target, seed) for seed in seeds]
            add_row(report, "Office-Caltech", f"surf_caltech to {name}", problems)


def add_row(report: Report, table: str, name: str, problems: list[draws.Draw]) -> dict[str, float]:
    """Report every method that applies, and return their mean accuracies."""
    first = problems[0]
    same_space = first.unlabeled.shape[1] == first.positives.shape[1]
    published = dict(zip(METHODS, PUBLISHED.get(name, ()), strict=False))
    row, means = {"set": name, "prior": first.prior}, {}
    for column in METHODS if same_space else ["P-GW"]:
        accuracies = [
            draw.accuracy(METHODS[column](draw.unlabeled, draw.positives, draw.prior, seed))
            for seed, draw in enumerate(problems)
        ]
        means[column] = float(np.mean(accuracies))
        error = np.std(accuracies, ddof=1) / np.sqrt(len(accuracies))
        row[column] = f"{means[column]:.1f} ± {error:.1f}"
        row[column] += f" ({published[column]})" if column in published else ""
    report.add(table, {**row, "chance": f"{chance(first):.1f}"}, NOTE.format(seeds=len(problems)))
    return means


def chance(draw: draws.Draw) -> float:
    n = len(draw.truth)
    true, labelled = draw.truth.mean(), round(draw.prior * n) / n
    return 100 * (true * labelled + (1 - true) * (1 - labelled))


def check_targets(report: Report, name: str, means: dict[str, float]) -> None:
    def add(column: str, target: str, met: bool) -> None:
        row = {"set": name, "method": column, "accuracy": f"{means[column]:.2f}", "target": target}
        report.add("Targets", {**row, "verdict": verdict(met)})

    for column, rerun in zip(("P-W 0", "P-W 0.025"), RERUN[name], strict=True):
        add(column, f"{rerun} ± {RERUN_POINTS}", abs(means[column] - rerun) <= RERUN_POINTS)
    if name.endswith("mnist"):
        add("P-GW", f"at least {GROMOV_ON_MNIST:g}", means["P-GW"] >= GROMOV_ON_MNIST)


if __name__ == "__main__":
    main()
