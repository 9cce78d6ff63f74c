import json
import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.sparse import csr_array, issparse
from scipy.stats import mannwhitneyu
from threadpoolctl import threadpool_limits

from scalable_pot._errors import InputError
from scalable_pot._learning.evidence import Evidence
from scalable_pot._learning.refine import load_scorer
from scalable_pot._learning.refiner import EXPECTED_WEIGHTS, fit_refiner, implied_prior
from scalable_pot._learning.sampling import sample_size
from scalable_pot._learning.training import TrainingRows

PRIOR = 0.4


def blobs(n, seed, gap=4.0, prior=PRIOR):
    """Rows whose first column tells the classes apart, and their true labels."""
    rng = np.random.default_rng(seed)
    truth = rng.permutation(n) < prior * n
    return rng.normal(size=(n, 4)) + np.outer(truth, [gap, 0, 0, 0]), truth


def texts(n, seed, prior=PRIOR):
    """Counts of six words out of 2^24, of which positives take three from a topic's ten."""
    rng = np.random.default_rng(seed)
    truth = rng.permutation(n) < prior * n
    words = rng.integers(10, 500, (n, 6))
    words[truth, :3] = rng.integers(10, size=(truth.sum(), 3))
    at = np.repeat(np.arange(n), 6), words.ravel() * 33_000
    return csr_array((np.ones(6 * n), at), (n, 2**24)), truth


def fit(unlabeled, positives, share=PRIOR, **options):
    sample = TrainingRows(unlabeled, np.ones(unlabeled.shape[0]), positives)
    return fit_refiner(sample, share, seed=0, **options)


def accuracy(scores, truth):
    return np.mean((scores > np.quantile(scores, 1 - PRIOR)) == truth)


@pytest.fixture(scope="module", params=[blobs, texts])
def fitted(request):
    draw = request.param
    return draw, *fit(draw(200, seed=0)[0], draw(80, seed=1, prior=1)[0])


def test_one_cut_serves_training_rows_and_new_rows(fitted):
    draw, refiner, held_out = fitted
    assert accuracy(held_out.unlabeled, draw(200, seed=0)[1]) > 0.94
    rows, truth = draw(2000, seed=2)
    assert np.mean((refiner(rows) > np.quantile(held_out.unlabeled, 1 - PRIOR)) == truth) > 0.94


def test_a_score_does_not_depend_on_the_block(fitted):
    draw, refiner, _ = fitted
    rows, _ = draw(700, seed=3)
    pieces = [refiner(rows[a:b]) for a, b in [(0, 1), (1, 8), (8, 301), (301, 700)]]
    assert_array_equal(np.concatenate(pieces), refiner(rows))


def test_the_model_is_plain_data_that_gives_the_same_scores(fitted):
    draw, refiner, _ = fitted
    fields = {
        path: value
        if issparse(value) or isinstance(value, np.ndarray)
        else json.loads(json.dumps(value))
        for path, value in refiner._asdict().items()
    }
    assert all(value.dtype.kind in "iuf" for value in fields.values() if hasattr(value, "dtype"))
    rows, _ = draw(50, seed=3)
    for copy in load_scorer(**fields), pickle.loads(pickle.dumps(refiner)):
        assert_array_equal(copy(rows), refiner(rows))


def test_threads_do_not_change_the_fit(fitted):
    draw, _, held_out = fitted
    with threadpool_limits(2):
        _, again = fit(draw(200, seed=0)[0], draw(80, seed=1, prior=1)[0])
    assert_array_equal(again.unlabeled, held_out.unlabeled)


@pytest.mark.parametrize("learner", EXPECTED_WEIGHTS)
def test_each_learner_scores_new_rows_as_it_does_held_out_ones(learner):
    rows, truth = blobs(150, seed=0)
    refiner, held_out = fit(rows, blobs(60, seed=1, prior=1)[0], learners=[learner])
    new_rows, new_truth = blobs(500, seed=2)
    assert accuracy(held_out.unlabeled, truth) > 0.85
    cut = np.quantile(held_out.unlabeled, 1 - PRIOR)
    assert np.mean((refiner(new_rows) > cut) == new_truth) > 0.85


def test_known_positives_that_are_random_rows_score_as_the_others_do():
    in_order, near_chance = [], []
    for seed in range(6):
        rows = np.random.default_rng(seed).normal(size=(400, 30))
        _, held_out = fit(rows[:300], rows[300:], share=0.1)
        in_order.append(np.mean(held_out.positives[:, None] > held_out.unlabeled))
        near_chance.append(Evidence.of(held_out, 0.1).quality(30).near_chance)
    assert np.mean(in_order) == pytest.approx(0.5, abs=0.04)
    assert sum(near_chance) >= 5


def test_weights_undo_a_biased_sample():
    """Half of the sample lies where the positives do, but stands for few rows."""
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(300, 1)) + np.repeat([[0], [10]], 150, axis=0)
    positives = rng.normal(size=(90, 1)) + np.repeat([[0], [10]], [60, 30], axis=0)
    refiner, _ = fit_refiner(
        TrainingRows(rows, np.repeat([20.0, 1.0], 150), positives), 0.05, seed=0
    )
    assert np.diff(refiner(np.array([[0.0], [10.0]]))) > 0


def test_lengths_do_not_count_by_direction():
    rows, positives = blobs(60, seed=0)[0], blobs(20, seed=1, prior=1)[0]
    refiner, _ = fit(rows, positives, by_direction=True)
    assert_array_equal(refiner(8 * rows), refiner(rows))


@pytest.mark.parametrize(("scale", "offset"), [(1e-200, 0), (1e200, 0), (1, 1e12)])
def test_units_and_offsets_do_not_matter(scale, offset):
    (rows, truth), (positives, _) = blobs(200, seed=0), blobs(80, seed=1, prior=1)
    _, held_out = fit(rows * scale + offset, positives * scale + offset)
    assert accuracy(held_out.unlabeled, truth) > 0.94


def test_a_wild_row_does_not_flatten_the_others():
    rows, truth = blobs(200, seed=0)
    rows[0, 0] = -1e30
    assert accuracy(fit(rows, blobs(80, seed=1, prior=1)[0])[1].unlabeled, truth) > 0.94


def test_one_known_positive_is_enough():
    rows, truth = blobs(200, seed=0)
    assert accuracy(fit(rows, np.array([[4.0, 0, 0, 0]]))[1].unlabeled, truth) > 0.85


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("form", [np.asarray, csr_array])
@pytest.mark.parametrize(
    ("n", "m", "spread", "share"),
    [(1, 1, 1, 1.0), (3, 1, 1, 0.01), (5, 5, 1, 1.0), (20, 6, 0, 0.5)],
)
def test_degenerate_samples_get_finite_scores(form, n, m, spread, share):
    rows = form(spread * np.random.default_rng(0).normal(size=(n + m, 600)))
    refiner, held_out = fit(rows[:n], rows[n:], share)
    assert np.isfinite([*refiner(rows), *held_out.unlabeled, *held_out.positives]).all()


def test_other_columns_are_refused():
    with pytest.raises(InputError, match="same columns"):
        fit(np.zeros((5, 4)), np.zeros((2, 3)))


def test_wide_samples_are_bounded_in_bytes():
    assert all(8 * width * sample_size(width, width) < 64e6 for width in (1, 784, 50_000))
    assert sample_size(2**24, cells=40) == sample_size(40, cells=40)


@pytest.mark.parametrize("draw", [blobs, texts])
def test_known_positives_that_are_listed_twice_count_once(draw):
    unlabeled, positives = draw(100, seed=0)[0], draw(20, seed=1, prior=1)[0]
    _, once = fit(unlabeled, positives)
    _, twice = fit(unlabeled, positives[np.repeat(np.arange(20), 2)])
    assert_array_equal(twice.positives, once.positives)


def test_known_positives_all_count_where_the_unlabeled_rows_repeat_too():
    unlabeled, positives = np.repeat([[0.0], [1.0]], 30, 0), np.repeat([[0.0], [1.0]], [3, 17], 0)
    assert len(fit(unlabeled, positives)[1].positives) == 20


def test_natural_repeats_count_even_where_few_hidden_positives_share_them():
    unlabeled = np.repeat(np.arange(4.0), [60, 2, 1, 0])[:, None]
    positives = np.repeat(np.arange(4.0), [1, 7, 6, 6])[:, None]
    assert len(fit(unlabeled, positives)[1].positives) == 20


@pytest.mark.parametrize("form", [np.asarray, csr_array])
def test_noise_among_many_categories_is_not_flattered_even_if_listed_twice(form):
    rows = np.random.default_rng(0).integers(10, size=(2100, 2))
    rows = form(np.pad(rows.astype(float), [(0, 0), (0, 600)]))
    _, held_out = fit(rows[:2000], rows[np.tile(np.arange(2000, 2100), 2)], share=0.2)
    quality = Evidence.of(held_out, 0.2).quality(400)
    assert quality.known == 100
    assert quality.near_chance


def test_repeats_of_continuous_rows_are_dropped_beside_natural_ones():
    rng = np.random.default_rng(0)
    unlabeled = np.vstack([rng.normal(size=(100, 2)), rng.integers(2, size=(100, 2))])
    listed = np.vstack([rng.normal(size=(8, 2)), rng.integers(2, size=(12, 2))])
    positives = np.vstack([listed, listed, rng.normal(size=(1, 2))])
    assert len(fit(unlabeled, positives)[1].positives) == 8 + 2 * 12 + 1


def two_crowds(seed):
    """Two crowds of rows, with as many known positives in each, beside plain negatives."""
    rng = np.random.default_rng(seed)
    crowd = np.repeat([0, -1, 1], [800, 100, 100])
    centres = np.column_stack([4 * np.abs(crowd), crowd, 0 * crowd])
    spread = [1, 0.4, 1]
    return rng.normal(centres, spread), crowd, rng.normal(centres[800::10], spread)


@pytest.mark.parametrize("side", [-1, 1])
@pytest.mark.parametrize("outcome", [False, True])
def test_each_kind_of_verdict_moves_the_scores_of_rows_like_it(side, outcome):
    rows, crowd, positives = two_crowds(0)
    judged = np.flatnonzero(crowd == side)[:30]
    rest, crowd = np.delete(rows, judged, 0), np.delete(crowd, judged)
    verdicts = rows[judged], np.full(30, outcome)
    refiner, held_out = fit_refiner(TrainingRows(rest, np.ones(970), positives, *verdicts), 0.1, 0)
    for scores in held_out.unlabeled, refiner(rest):
        lead = mannwhitneyu(scores[crowd == side], scores[crowd == -side]).statistic / 7000
        assert lead > 0.7 if outcome else lead < 0.3
    assert (len(held_out.positives), len(held_out.reviewed)) == (20, 30)


@pytest.mark.parametrize("prior", [0.05, 0.3])
def test_verdicts_imply_a_prior(prior):
    (rows, truth), (positives, _) = blobs(1500, 0, 2.5, prior), blobs(120, 1, 2.5, prior=1)
    judged, rest = np.split(np.argsort(-rows[:, 0]), [40])
    sample = TrainingRows(rows[rest], np.ones(1460), positives, rows[judged], truth[judged])
    hidden = 1460 * implied_prior(sample, 0.001, 0, False)
    assert 0.5 < (hidden + truth[judged].sum()) / truth.sum() < 2


def test_verdicts_that_are_noise_are_held_out_as_noise():
    rng = np.random.default_rng(0)
    rows, confirmed = rng.normal(size=(700, 20)), rng.random(200) < 0.5
    sample = TrainingRows(rows[:450], np.ones(450), rows[450:500], rows[500:], confirmed)
    scores = fit_refiner(sample, 0.5, seed=0)[1].reviewed
    assert mannwhitneyu(scores[confirmed], scores[~confirmed], alternative="greater").pvalue > 0.01


@pytest.mark.parametrize("learner", EXPECTED_WEIGHTS)
def test_rows_of_one_id_are_held_out_together(learner):
    rng = np.random.default_rng(0)
    ids = np.repeat(np.arange(140), 5)
    rows = rng.normal(size=(140, 30))[ids] + 0.4 * rng.normal(size=(700, 30))

    def share_of_pairs_in_order(ids):
        sample = TrainingRows(rows[:500], np.ones(500), rows[500:], ids=ids)
        _, held_out = fit_refiner(sample, 0.1, seed=0, learners=[learner])
        return np.mean(held_out.positives[:, None] > held_out.unlabeled)

    assert share_of_pairs_in_order(ids) < 0.65
    assert share_of_pairs_in_order(None) > 0.7


def test_an_id_that_most_rows_share_is_no_reason_to_hold_them_out():
    (rows, truth), (positives, _) = blobs(200, seed=0), blobs(80, seed=1, prior=1)
    sample = TrainingRows(rows, np.ones(200), positives, ids=np.full(280, "unknown"))
    assert accuracy(fit_refiner(sample, PRIOR, seed=0)[1].unlabeled, truth) > 0.94


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("ids", [np.zeros(70, int), np.repeat([1, 0], [50, 20])])
def test_a_small_table_of_one_or_two_ids_gets_finite_scores(ids):
    rows, positives = blobs(50, seed=0)[0], blobs(20, seed=1, prior=1)[0]
    refiner, held_out = fit_refiner(TrainingRows(rows, np.ones(50), positives, ids=ids), PRIOR, 0)
    assert np.isfinite([*refiner(rows), *held_out.unlabeled, *held_out.positives]).all()
