"""Made tables whose positives follow a few thresholds, which is where boosted trees do best."""

import numpy as np
import pandas as pd

from benchmarks.draws import Draw

UNLABELED, POPULATION, REGIONS = 12_000, 40_000, 6


def one_rule(t: pd.DataFrame) -> np.ndarray:
    return 1.0 * ((t.age > 45) & (t.spend > 1.3) & (t.visits <= 3))


def three_rules(t: pd.DataFrame) -> np.ndarray:
    holds = (
        ((t.age < 28) & (t.balance > 0.7))
        | ((t.spend > 4) & (t.region <= 1))
        | ((t.visits >= 6) & (t.tenure < 1) & (t.member == 0))
    )
    return np.where(holds, 0.85, 0.005)


def narrow_band(t: pd.DataFrame) -> np.ndarray:
    return np.where(t.balance.between(0.2, 0.45) & (t.tenure > 1.5), 0.9, 0.002)


def four_of_five(t: pd.DataFrame) -> np.ndarray:
    signs = [t.age > 55, t.spend < 0.7, t.visits >= 4, t.balance < -0.3, t.tenure > 2]
    return 1.0 * (np.sum(signs, axis=0) >= 4)


def decision_tree(t: pd.DataFrame) -> np.ndarray:
    of_members = np.where(t.tenure < 0.4, np.where(t.spend > 1, 0.9, 0.3), 0.01)
    of_others = np.where(t.age > 68, np.where(t.visits <= 2, 0.7, 0.1), 0.02 * (t.region == 3))
    return np.where(t.member == 1, of_members, of_others)


# name: (each row's chance to be positive, known positives, columns that say nothing)
RULES = {
    "one rule, few known": (one_rule, 40, 10),
    "three rules": (three_rules, 300, 10),
    "three rules, wide": (three_rules, 150, 60),
    "narrow band": (narrow_band, 300, 10),
    "four of five": (four_of_five, 100, 30),
    "decision tree": (decision_tree, 300, 10),
}


def table(name: str, seed: int) -> Draw:
    """Standardised and one-hot, as the real tables are. Most columns say nothing."""
    rng = np.random.default_rng(seed)
    rule, count, noise_columns = RULES[name]
    frame = _customers(noise_columns, rng)
    is_positive = rng.random(POPULATION) < rule(frame)
    known = np.flatnonzero(is_positive[UNLABELED:])[:count] + UNLABELED
    regions = pd.get_dummies(frame.pop("region"), dtype=float)
    features = np.hstack([(frame - frame.mean()) / frame.std(), regions])
    truth = is_positive[:UNLABELED]
    return Draw(features[:UNLABELED], features[known], float(truth.mean()), truth)


def _customers(noise_columns: int, rng: np.random.Generator) -> pd.DataFrame:
    wealth = rng.normal(size=POPULATION)  # which several columns share, as in real tables

    def related() -> np.ndarray:
        return 0.5 * wealth + np.sqrt(0.75) * rng.normal(size=POPULATION)

    return pd.DataFrame(
        {
            "age": rng.integers(18, 80, POPULATION),
            "spend": np.exp(related()),
            "visits": rng.poisson(3, POPULATION),
            "balance": related(),
            "tenure": rng.exponential(2, POPULATION),
            "member": rng.integers(2, size=POPULATION),
            "region": rng.integers(REGIONS, size=POPULATION),
            **{f"other {index}": related() for index in range(noise_columns)},
        }
    )
