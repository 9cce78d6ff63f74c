import numpy as np
import pytest

from scalable_pot._solvers.sliced.line import solve_line
from tests.oracles import lp_cost


@pytest.mark.parametrize("seed", range(60))
def test_equals_the_lp_with_ties_and_gaps(seed):
    rng = np.random.default_rng(seed)
    size = rng.integers(2, 25)
    positions = np.sort(rng.normal(size=size).round(seed % 3))
    supply, demand = (rng.random((2, size)).round(1 + seed % 4)) * (rng.random((2, size)) < 0.5)
    supply[rng.integers(size)] = demand[rng.integers(size)] = 0.5
    mass = min(supply.sum(), demand.sum()) * (1 if seed % 2 else rng.random())

    sent, received = solve_line(positions, supply, demand, mass)
    for moved, most in ((sent, supply), (received, demand)):
        assert ((moved >= 0) & (moved <= most)).all()
        assert moved.sum() == pytest.approx(mass)
    cost = np.abs(np.cumsum(sent - received)[:-1]) @ np.diff(positions)
    distances = np.abs(positions[:, None] - positions)
    assert cost == pytest.approx(lp_cost(distances, supply, demand, mass), abs=1e-9)
