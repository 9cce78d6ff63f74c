import numpy as np
import pytest
from scipy.special import logsumexp, softmax

from scalable_pot._numerics.arcs import Arcs
from scalable_pot._numerics.smooth import Model, smooth_sums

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
