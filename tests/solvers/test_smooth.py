from functools import reduce

import numpy as np
import pytest
from scipy.special import logsumexp, softmax

from scalable_pot._solvers.exact.arcs import Arcs, pick
from scalable_pot._solvers.exact.smooth import Model, Sums, smooth_sums

rng = np.random.default_rng(0)
COSTS = np.column_stack([rng.random((200, 4)), np.zeros(200)])
WEIGHT, SPARE, TEMPERATURE = rng.uniform(0.5, 2, 200), 10.0, 0.3
CAPACITY = np.append(np.full(4, 30.0), WEIGHT.sum() + SPARE - 120)
BASE = np.append(np.full(4, 0.3), 0)
ARCS = Arcs(
    np.arange(0, 1001, 5),
    np.tile(np.arange(5, dtype=np.int32), 200),
    COSTS.ravel(),
    WEIGHT,
    np.arange(200, dtype=np.int32),
    np.zeros(5),
)


def model_at(prices):
    sums = smooth_sums(ARCS, BASE, prices, TEMPERATURE)
    return Model(sums, CAPACITY, SPARE, BASE, prices, TEMPERATURE)


def dual(prices):
    gains = WEIGHT @ logsumexp((prices - COSTS) / TEMPERATURE, axis=1)
    return CAPACITY @ prices - TEMPERATURE * (gains + SPARE * logsumexp(prices[:4] / TEMPERATURE))


def test_values_follow_the_definition():
    prices = BASE + np.array([0.1, -0.2, 0.05, 0.3, 0])
    assert model_at(prices).value - model_at(BASE).value == pytest.approx(dual(prices) - dual(BASE))


def test_a_few_steps_fill_every_column():
    prices = BASE
    for _ in range(6):
        prices = prices + model_at(prices).step(8 * TEMPERATURE, np.zeros(4, bool))
    load = WEIGHT @ softmax((prices - COSTS) / TEMPERATURE, axis=1)
    np.testing.assert_allclose(load[:4] + SPARE * softmax(prices[:4] / TEMPERATURE), 30, rtol=1e-6)


@pytest.mark.parametrize(("n", "m", "is_factored"), [(6, 300, True), (600, 12, False)])
def test_edges_are_the_product_of_the_shares_in_either_form(n, m, is_factored):
    rng = np.random.default_rng(0)
    column = rng.random((n, m)).argsort(axis=1)[:, :10].astype(np.int32)
    cost, weight, prices = rng.random((n, 10)), rng.uniform(1, 2, n), np.zeros(m)
    rows = np.arange(n, dtype=np.int32)
    arcs = Arcs(10 * np.arange(n + 1), column.ravel(), cost.ravel(), weight, rows, prices)
    parts = [smooth_sums(pick(arcs, some), prices, prices, 3.0) for some in np.split(rows, 3)]
    edges = reduce(Sums.merge, parts).edges
    assert bool(edges.left.nnz) == is_factored

    shares = np.zeros((n, m))
    shares[rows[:, None], column] = softmax(-cost / 3, axis=1)
    expected, x = shares.T @ (weight[:, None] * shares), rng.random(m)
    times, diagonal = edges.symmetrised()
    np.testing.assert_allclose(times(x), expected @ x, rtol=1e-5)
    np.testing.assert_allclose(diagonal, expected.diagonal(), rtol=1e-5)
