import json

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

from scalable_pot._data.tables.layout import WEEK, Encoding, Layout
from scalable_pot._data.tables.levels import level_codes
from scalable_pot._results.drift import drift
from scalable_pot._results.profile import Profile

ENCODINGS = {
    "tenure": Encoding(),
    "plan": Encoding("category", levels=("basic", "plus", "pro")),
    "bill": Encoding(marks_gaps=True),
    "gain": Encoding(),
    "town": Encoding("category", levels=tuple(f"t{i}" for i in range(60)), rare=True),
    "joined": Encoding("date", periods=(WEEK,)),
    "shop": Encoding("category", levels=("app", "web"), marks_gaps=True),
}


def customers(n, seed):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "tenure": rng.integers(1, 73, n).astype(float),
            "plan": rng.choice(["basic", "plus", "pro"], n, p=[0.6, 0.3, 0.1]),
            "bill": np.where(rng.random(n) < 0.1, np.nan, rng.lognormal(4, 0.5, n).round(1)),
            "gain": rng.lognormal(8, 1, n) * (rng.random(n) < 0.08),
            "town": [f"t{i}" for i in rng.integers(66, size=n)],
            "joined": rng.uniform(1.5e9, 1.7e9, n),
            "shop": rng.choice(["app", "web", ""], n, p=[0.5, 0.45, 0.05]),
        }
    )


def numbers(table):
    coded = {name: level_codes(table[name]) for name in ("plan", "town", "shop")}
    return table.assign(**coded).to_numpy(float)


RUN = customers(5000, 0)
LAYOUT = Layout(tuple(RUN), np.nanmean(numbers(RUN), axis=0), tuple(ENCODINGS.values()))


def profile(table, dtype=np.float64):
    return Profile.of(LAYOUT.encode(numbers(table)).astype(dtype), LAYOUT)


def test_a_profile_holds_the_users_own_values_levels_and_gaps():
    table = RUN[:900]
    fields = dict(profile(table).fields())
    fields["columns"] = json.loads(json.dumps(fields["columns"]))
    found = {column.name: column for column in Profile.from_fields(fields).columns}
    for name in "tenure", "bill", "gain", "joined":
        np.testing.assert_array_equal(found[name].values, np.sort(table[name]))
    for name in "plan", "town", "shop":
        levels = found[name].levels[:-1]
        expected = [(table[name] == level).mean() for level in levels]
        others = (~table[name].isin([*levels, ""])).mean()
        np.testing.assert_allclose(found[name].level_shares, [*expected, others])
        assert found[name].gaps == pytest.approx((table[name] == "").mean())
    assert found["joined"].show(1.7e9) == "2023-11-14"


@pytest.mark.parametrize(
    ("values", "shown"),
    [
        ([0, 29.85, 120], "29.9"),
        ([40.70, 40.71283, 40.73], "40.7128"),
        ([1990, 2004, 2020], "2004"),
        ([0, 52_300, 1e6], "52,300"),
    ],
)
def test_a_value_is_shown_with_the_digits_that_tell_it_from_the_others(values, shown):
    assert Profile.of(np.array(values)[:, None], Layout(None)).columns[0].median() == shown


def test_a_mean_that_cells_hold_is_no_gap():
    values = np.tile([1.0, 2, 3], 20)[:, None]
    assert Profile.of(values, Layout(("x",), values.mean(axis=0))).columns[0].gaps == 0


@pytest.mark.parametrize("n", [1, 5, 29, 30, 50, 200, 2000])
def test_fresh_rows_of_the_same_source_have_not_moved(n):
    run = profile(RUN)
    assert not any(drift(run, profile(customers(n, seed))) for seed in range(1, 21))


def test_the_same_rows_have_not_moved_in_any_precision_nor_has_a_small_batch():
    tied = RUN.assign(tenure=0.1 + RUN.tenure % 2)
    assert drift(profile(tied), profile(tied, np.float32)) == []
    assert drift(profile(RUN), profile(RUN.nlargest(10, "tenure"))) == []
    assert drift(profile(RUN), profile(RUN.assign(tenure=RUN.tenure + 1))) == []


@pytest.mark.parametrize(
    ("name", "change", "words"),
    [
        ("tenure", lambda x: x * 30, "in the run: its values are about 3"),
        ("tenure", lambda x: x * np.nan, "is empty in 100% of the rows, against 0%"),
        ("tenure", lambda x: x.where(x.index % 5 > 0), "is empty in 20%"),
        ("tenure", lambda x: x * 0, "has a median of 0, against 3"),
        ("bill", lambda x: x / 100, "times as large, as if in another unit"),
        ("bill", lambda x: x * np.nan, "is empty in 100% of the rows, against 10%"),
        ("gain", lambda x: x * 100, "has a mean of"),
        ("joined", lambda x: x + 2e8, "has a median of 2027-"),
        ("plan", lambda x: x.replace("pro", "premium"), "levels that the run never saw, in 1"),
        ("plan", lambda x: x.replace("basic", "pro"), "is 'pro' in 7"),
        ("town", lambda x: x.str.upper() + "x", "has rare or new levels in 100%"),
        ("town", lambda x: x.str[:0], "is empty in 100%"),
        ("shop", lambda x: x.replace("web", "site"), "has levels that the run never saw in 4"),
    ],
)
def test_a_change_names_its_column_and_no_other(name, change, words):
    new = customers(3000, 1)
    (sentence,) = drift(profile(RUN), profile(new.assign(**{name: change(new[name])})))
    assert sentence.startswith(repr(name))
    assert words in sentence


def test_a_vector_gets_one_sentence_and_an_array_a_bounded_number():
    old, new = np.random.default_rng(0).normal(size=(2, 300, 200))
    vector, array = Layout(tuple(f"e[{i}]" for i in range(200))), Layout(None)
    (sentence,) = drift(Profile.of(old, vector), Profile.of(new + 2, vector))
    assert "Another 199 of the entries of 'e'" in sentence
    assert len(drift(Profile.of(old, array), Profile.of(new + 2, array))) == 21
    assert drift(Profile.of(old, array), Profile.of(new, array)) == []


def test_a_wide_sparse_profile_is_bounded_and_keeps_the_columns_in_use():
    def rows(seed):
        rng = np.random.default_rng(seed)
        columns = np.c_[rng.integers(2**20 - 1, size=(500, 20)), np.full(500, 2**20 - 1)]
        at = np.repeat(np.arange(500), 21), columns.ravel()
        return scipy.sparse.csr_array((1 + rng.random(500 * 21), at), shape=(500, 2**20))

    run = Profile.of(rows(0), Layout(None))
    assert run.fields()["values"].size <= 2**18
    assert drift(run, Profile.of(rows(1), Layout(None), run.places)) == []
    (sentence,) = drift(run, Profile.of(rows(1) * 10, Layout(None), run.places))
    assert "column 1048575" in sentence
