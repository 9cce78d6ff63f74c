import json

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

from scalable_pot._data.tables import Layout
from scalable_pot._data.tables.layout import MAX_LEVELS
from scalable_pot._errors import InputError

FRAME = pd.DataFrame(
    {"size": [1, None, 5, 3], "colour": ["red", " Red", "blue", ""], "owner": [*["yes", "no"] * 2]}
)
# size, its gaps, blue, red, colour's gaps, no, yes
ENCODED = [
    [1, 0, 0, 1, 0, 0, 1],
    [3, 1, 0, 1, 0, 1, 0],
    [5, 0, 1, 0, 0, 0, 1],
    [3, 0, 0, 0, 1, 1, 0],
]


def test_mixed_table_from_a_frame_or_a_file(read, saved):
    for source in FRAME, FRAME.astype({"colour": "category"}), saved(FRAME.to_csv(index=False)):
        table = read(source)
        assert np.asarray(table.features).tolist() == ENCODED
    names, owners = table.layout.origins(7)
    assert (names, owners.tolist()) == (("size", "colour", "owner"), [0, 0, 1, 1, 1, 2, 2])
    assert table.layout.describe() == [
        "Numbers: size",
        "Categories: colour (2 levels), owner (2 levels)",
        "Gaps marked in: size, colour",
    ]


def test_stored_layout_reads_absent_and_new_levels(read):
    fields = read(FRAME).layout.fields()
    fill = fields.pop("fill")
    layout = Layout.from_fields({**json.loads(json.dumps(fields)), "fill": fill})
    later = pd.DataFrame({"OWNER": [True, None], "Colour": ["green", "red"], "size": [None, 2]})
    assert read(later, like=layout).features.tolist() == [
        [3, 1, 0, 0, 0, 0, 1],
        [2, 0, 0, 1, 0, 0, 0],
    ]


@pytest.mark.parametrize("owner", ["own", 2, ["own", "no"] * 2])
def test_levels_in_another_spelling_are_pointed_out(read, log, owner):
    read(FRAME.assign(owner=True), like=(layout := read(FRAME).layout))
    assert not log.text
    read(FRAME.assign(owner=owner), like=layout)
    assert "column 'owner'" in log.text
    assert "where the other data has 'no', 'yes'" in log.text


def test_negative_codes_match_however_they_are_saved(read, saved):
    layout = read(saved("code,x\n-1.0,1\n1.0,1\n"), categorical=["code"]).layout
    later = read(pd.DataFrame({"code": [-1, 1], "x": 1}), like=layout)
    assert later.features.tolist() == [[1, 1, 0], [1, 0, 1]]


def test_hive_key_is_a_feature_if_it_is_named_or_was_one(read, tmp_path):
    frame = pd.DataFrame({"x": [1, 2], "land": ["at", "de"]})
    frame.to_parquet(tmp_path / "t", partition_cols=["land"])
    for options in {"categorical": ["land"]}, {"like": read(frame).layout}:
        np.testing.assert_array_equal(
            read(tmp_path / "t", **options).features, read(frame).features
        )


@pytest.mark.parametrize("dtype", ["string", float, object])  # in pandas 2, str would write "nan"
def test_columns_that_are_all_empty_in_a_later_table(read, saved, dtype):
    first = read(FRAME.assign(at="2024-01-31"))
    later = pd.DataFrame({"id": [1, 2], **dict.fromkeys(first.layout.names, np.nan)}).astype(dtype)
    for source in later, saved(later.to_csv(index=False)):
        features = np.asarray(read(source, like=first.layout).features)
        assert features.tolist() == [[3, 1706659200, 1, 0, 0, 1, 0, 0, 0, 0, 0, 0]] * 2


def test_codes_match_however_they_are_saved(read, saved):
    layout = read(saved("code,x\n007,1\n12,1\n"), categorical=["code"]).layout
    later = read(pd.DataFrame({"code": [7.0, 12.0], "x": 1}), like=layout)
    assert later.features.tolist() == [[1, 1, 0], [1, 0, 1]]
    with pytest.raises(InputError, match="no column 'kode'"):
        read(saved("code,x\n007,1\n"), categorical=["kode"])


def test_gaps_by_default_and_on_request(read):
    numbers = FRAME[["size"]]
    for frame, options in (numbers, {}), (FRAME, {"missing": "error"}):
        with pytest.raises(InputError, match="row 2, column 'size': the cell is empty"):
            read(frame, **options)
    assert read(numbers, missing="indicate").features.tolist() == [row[:2] for row in ENCODED]
    assert read(FRAME, missing="mean").features.tolist() == [[row[0], *row[2:]] for row in ENCODED]
    vectors = pd.DataFrame({"v": [[1, 2], None]})
    assert read(vectors, missing="indicate").features.tolist() == [[1, 2, 0], [1, 2, 1]]


def test_dates_repeat_by_the_day_the_week_and_the_year(read):
    at = pd.to_datetime(["2020-03-02 08:00", "2024-03-02 08:00", "2020-03-09 20:00"])
    first, years_on, week_on = read(pd.DataFrame({"at": at})).features[:, 1:].reshape(3, 3, 2)
    np.testing.assert_allclose(first[[0, 2]], years_on[[0, 2]], atol=1e-3)
    np.testing.assert_allclose(first[0], -week_on[0], atol=1e-9)
    assert np.linalg.norm(first[1] - week_on[1]) < 0.25 < np.linalg.norm(first[1] - years_on[1])


@pytest.mark.parametrize("tail", [300, 3000])
def test_many_levels_give_few_features_however_the_table_is_cut(read, tail):
    rng = np.random.default_rng(0)
    codes = np.sort(np.r_[rng.integers(0, 100, 3000) ** 2 // 100, rng.integers(100, tail, 3000)])
    frame = pd.DataFrame({"shop": [f"s{code}" for code in codes]})
    whole = read(frame)
    cut = read(dd.from_pandas(frame, npartitions=10))
    assert cut.layout.encodings == whole.layout.encodings
    np.testing.assert_array_equal(cut.features, whole.features)

    counts, levels = frame["shop"].value_counts(), list(whole.layout.encodings[0].levels)
    assert 0 < len(levels) <= MAX_LEVELS
    assert counts[levels].min() >= counts.drop(levels).max()
    assert whole.features.sum(axis=0).tolist() == [*counts[levels], counts.drop(levels).sum()]


def test_category_with_no_common_level_is_named(read, log):
    frame = pd.DataFrame({"zip": [f"z{at % 2000}" for at in range(6000)], "x": 1})
    assert (read(frame).features == 1).all()
    assert "column 'zip': no level is common" in log.text
    for rows in frame, frame[:100]:
        with pytest.raises(InputError, match="column 'zip': no level is common"):
            read(rows, categorical=["zip"])


def test_features_decode_to_the_values_of_their_columns(read):
    table = read(FRAME.assign(at=pd.to_datetime([0, 60, None, 7200], unit="s")))
    decoded = [*table.layout.decode(table.features, np.arange(4))]
    expected = [[1, np.nan, 5, 3], [1, 1, 0, np.nan], [1, 0, 1, 0], [0, 60, np.nan, 7200]]
    np.testing.assert_array_equal(decoded, expected)
