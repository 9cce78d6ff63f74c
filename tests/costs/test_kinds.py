"""Every kind of cost against its definition."""

from functools import partial

import numpy as np
import pytest
import scipy.sparse
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import cosine_distances

from scalable_pot._costs import METRICS, LowRankCosts, StoredCosts, point_costs, with_row_costs
from scalable_pot._data.scaling import Scaling

KINDS = [*METRICS, *(f"sparse {m}" for m in METRICS), "low-rank", "stored", "holes", "listed"]
KINDS += ["euclidean + row", "sparse cosine + row", "holes + row"]


def clusters(rng, n):
    """Tight and far apart, where a float32 product cannot tell neighbours from each other."""
    centres = 100 * np.random.default_rng(0).normal(size=(3, 7))
    return centres[rng.integers(3, size=n)] + 1e-3 * rng.normal(size=(n, 7))


SHAPES = {
    "clusters": clusters,
    "gaussian": lambda rng, n: rng.normal(size=(n, 19)).astype(np.float32),
    "heavy tails": lambda rng, n: rng.standard_cauchy(size=(n, 2)) ** 3,
    "ties and zeros": lambda rng, n: rng.binomial(2, 0.2, size=(n, 5)).astype(np.uint8),
    "tiny": lambda rng, n: 1e-60 * rng.normal(size=(n, 3)),
    "huge outliers": lambda rng, n: rng.normal(size=(n, 3)) * 1e45 ** (rng.random((n, 1)) < 0.1),
}


def problem(kind, rows, positives, rng):
    """A block, its costs, and their matrix by the definition."""
    if kind.endswith(" + row"):
        block, costs, matrix = problem(kind.removesuffix(" + row"), rows, positives, rng)
        own = np.median(np.abs(matrix[matrix < np.inf])) * rng.choice([0, 0.1, 2], (len(rows), 1))
        join = (
            np.hstack
            if isinstance(block, np.ndarray)
            else partial(scipy.sparse.hstack, format="csr")
        )
        return join([block, own]), with_row_costs(costs), matrix + own
    x, y, metric = rows.astype(float), positives.astype(float), kind.removeprefix("sparse ")
    if metric in METRICS:
        matrix = cosine(x, y) if metric == "cosine" else cdist(x, y, metric)
        form = np.asarray if kind == metric else scipy.sparse.csr_array
        return form(rows), point_costs(form(positives), metric, Scaling()), matrix
    if kind == "low-rank":
        return rows, LowRankCosts(Scaling(), y), x @ y.T
    matrix = cdist(x, y) - np.abs(y).min()
    if kind != "stored":
        matrix[rng.random(matrix.shape) < rng.random((len(x), 1)) * 1.1] = np.inf
    allowed = np.nonzero(matrix < np.inf)
    listed = scipy.sparse.csr_array((matrix[allowed], allowed), matrix.shape)
    return listed if kind == "listed" else matrix, StoredCosts(len(y)), matrix


def cosine(x, y):
    x, y = (each / np.abs(each).max(axis=1, keepdims=True).clip(1e-300) for each in (x, y))
    return cosine_distances(x, y)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("kind", KINDS)
def test_costs_are_those_of_the_definition(kind, shape):
    rng = np.random.default_rng(0)
    block, costs, matrix = problem(kind, SHAPES[shape](rng, 70), SHAPES[shape](rng, 20), rng)
    close = {"rtol": 1e-10, "atol": 1e-15 * ("cosine" in kind)}
    row, column = rng.integers(70, size=200), rng.integers(20, size=200)
    np.testing.assert_allclose(costs.dense(block), matrix, **close)
    np.testing.assert_allclose(costs.pairs(block, row, column), matrix[row, column], **close)
    np.testing.assert_allclose(costs.take(column).dense(block), matrix[:, column], **close)
    np.testing.assert_allclose(costs.margins(block, np.zeros(20)), -matrix.min(axis=1), **close)
    merged, group = costs.distinct()
    np.testing.assert_allclose(merged.dense(block)[:, group], matrix, **close)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("kind", KINDS)
def test_lists_hold_every_possible_choice_and_bounds_hold_for_the_rest(kind, shape):
    rng, n = np.random.default_rng(1), 150
    for m, room, shift in (
        (1, 1, 0),
        (40, 0, 0),
        (43, 3, 0),
        (43, 43, 1e6),
        (43, 43, -9),
        (400, 400, 0),
    ):
        block, costs, _ = problem(kind, SHAPES[shape](rng, n), SHAPES[shape](rng, m), rng)
        matrix = costs.dense(block)
        nearest, next_nearest = np.nan_to_num(np.sort(matrix, axis=0)[[0, 3]], posinf=0)
        windows = np.abs(next_nearest - nearest) * rng.random(m) * (rng.random(m) < 0.8)
        prices = nearest + windows * rng.normal(size=m) + shift * np.median(windows)
        found = costs.shortlist(block, prices, windows, room, 1)

        row = np.repeat(np.arange(n), np.diff(found.start))
        np.testing.assert_allclose(found.cost, matrix[row, found.column], rtol=1e-10)
        matrix[row, found.column] = found.cost
        listed = np.zeros(matrix.shape, bool)
        listed[row, found.column] = True
        assert listed.sum() == len(row)
        assert listed.sum(axis=1).max() <= room + 1
        np.testing.assert_array_equal(listed.any(axis=1), (matrix < np.inf).any(axis=1))

        # Two ways to add up one cost differ in its last digits.
        raised = np.where(listed, matrix, matrix + 1e-14 * np.abs(matrix))
        left_out = np.where(listed, np.inf, raised - (prices + windows)).min(axis=1)
        assert (found.unlisted <= left_out).all()
        best = (raised - prices).min(axis=1)
        assert (np.where(listed, matrix - prices, np.inf).min(axis=1) <= best)[best < 0].all()
        if room == m:
            threshold = np.minimum((matrix - (prices - windows)).min(axis=1), 0)
            round_off = (
                1e-14 * np.abs([*prices, *block[:, [-1]].sum(axis=1)]).max() if "+" in kind else 0
            )
            assert (found.unlisted >= threshold - round_off).all()
            passes = matrix - (prices + windows) <= threshold[:, None]
            assert (listed & ~passes).sum(axis=1).max() <= 1


def test_a_crowded_list_is_a_sample_that_reaches_every_column():
    found = StoredCosts(50).shortlist(np.ones((200, 50)), np.full(50, 2.0), 0.1, 4, 7)
    assert (np.diff(found.start) == 5).all()
    assert np.bincount(found.column).min() >= 5


def test_forbidden_pairs_cost_one_and_an_explicit_zero_is_allowed():
    listed = scipy.sparse.csr_array(([0.0, np.inf, 3.0], ([0, 0, 1], [0, 1, 1])), (2, 3))
    forbidden = StoredCosts(3).forbidden()
    assert forbidden.dense(listed).tolist() == [[0, 1, 1], [1, 0, 1]]
    assert forbidden.best(listed, np.zeros(3)).column.tolist() == [0, 1]


def test_equal_sparse_rows_are_found():
    rows = np.random.default_rng(0).integers(2, size=(60, 3))
    first, group = StoredCosts.distinct_rows(scipy.sparse.csr_array(rows))
    assert len(first) == 8
    np.testing.assert_array_equal(rows[first][group], rows)
