import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

from scalable_pot._data import limits
from scalable_pot._errors import InputError

VALUES = np.random.default_rng(0).normal(size=(12, 3))
FRAME = pd.DataFrame(VALUES, columns=["a", "b", "c"])


@pytest.mark.parametrize(
    "style", [{}, {"sep": ";", "decimal": ","}, {"header": False, "index": False}]
)
def test_csv_keeps_every_bit(read, tmp_path, style):
    FRAME.to_csv(tmp_path / "t.csv.gz", encoding="utf-16", **style)
    np.testing.assert_array_equal(read(tmp_path / "t.csv.gz").features, VALUES)


def test_frames_and_embeddings_keep_every_bit(read):
    with_empty_partition = dd.from_pandas(FRAME, npartitions=3).query("index >= 4")
    np.testing.assert_array_equal(read(with_empty_partition).features, VALUES[4:])
    np.testing.assert_array_equal(read(pd.DataFrame({"e": list(VALUES)})).features, VALUES)


def test_marked_parquet_folder_keeps_natural_order(read_both, tmp_path):
    marked = FRAME.assign(known=np.arange(12) % 3 == 0)
    marked[:5].to_parquet(tmp_path / "part-2.parquet")
    marked[5:][["known", "c", "a", "b"]].to_parquet(tmp_path / "part-10.parquet")
    table, positives = read_both(tmp_path, label_column="known")
    np.testing.assert_array_equal(table.ids, np.flatnonzero(~marked.known))
    np.testing.assert_array_equal(table.features, VALUES[~marked.known])
    np.testing.assert_array_equal(positives.features, VALUES[::3])


def test_second_table_takes_the_order_and_means_of_the_first(read, tmp_path):
    (tmp_path / "t.csv").write_text("id,a,b\n007,1,2\n08,,4\n9,3,6\n")
    first = read(tmp_path / "t.csv", id_column="id", missing="mean")
    assert np.asarray(first.ids).tolist() == ["007", "08", "9"]
    assert np.asarray(first.features).tolist() == [[1, 2], [2, 4], [3, 6]]
    second = read(pd.DataFrame({" B": [np.nan], "A": [7]}), like=first.layout)
    assert second.features.tolist() == [[7, 4]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b\n1,2\n\n3,x\n5,6\n7,8\n", "line 4, column 'b': 'x'"),
        ("a;b\n1.234;2\n", "decimal="),
        ("red,big,no\nred,small,no\nblue,big,yes\n", "header="),
        ("2024-01-31,red\n2024-02-01,blue\n", "header="),
        ("2019,2020\n1.5,2.5\n", "header="),
        ('a,b\n1,2\n3,"4\n5,6\n', "line 3: a quote"),
    ],
)
def test_doubt_is_an_error(read, tmp_path, text, message):
    (tmp_path / "t.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        read(tmp_path / "t.csv")


def test_another_delimiter_inside_every_row_of_text(read, saved):
    assert read(saved("a,b\nx;y,u\nx;z,v\nx;y,u\n")).layout.names == ("a", "b")


def test_every_spelling_of_a_label(read_both, saved):
    words = ["1", "0", "TRUE", "-1", " Yes", "false", "1.0", "no", ""]
    path = saved("x,y\n" + "".join(f"{at},{word}\n" for at, word in enumerate(words)))
    table, positives = read_both(path, label_column="y")
    assert np.asarray(positives.features).ravel().tolist() == [0, 2, 4, 6]
    assert np.asarray(table.ids).tolist() == [1, 3, 5, 7, 8]


@pytest.mark.parametrize(
    ("labels", "message"),
    [([0, 2], "row 2, column 'y': '2' is not a label"), ([0, 0], "no known"), ([1, 1], "no unl")],
)
def test_unusable_labels(read_both, labels, message):
    with pytest.raises(InputError, match=message):
        read_both(pd.DataFrame({"x": [1, 2], "y": labels}), label_column="y")


def test_missing_feature_names_the_closest_column(read):
    first = read(pd.DataFrame({"height": [1], "width": [2]}))
    with pytest.raises(InputError, match=r"no column 'height'.*closest is 'hieght'"):
        read(pd.DataFrame({"hieght": [1], "width": [2]}), like=first.layout)
    with pytest.raises(InputError, match=r"no column 'height'.*it has no features"):
        read(pd.DataFrame({"id": [1]}), like=first.layout, id_column="id")


@pytest.mark.parametrize("name", ["user_id", "CustomerId", "customerID", "RowNumber"])
def test_id_that_counts_as_a_feature_is_pointed_out(read, caplog, name):
    caplog.set_level("WARNING")  # a quiet cluster raises the level of every handler
    frame = pd.DataFrame({name: [1, 2], "humid": [3, 4]})
    read(frame, id_column=name)
    assert not caplog.text
    read(frame)
    assert f"'{name}' counts as a feature" in caplog.text


def test_tables_with_other_features_each_take_their_own_names(read_both):
    tables = FRAME, FRAME.rename(columns={"a": "x", "b": "y"}), False
    first, second = read_both(*tables, columns=["A"], exclude=["y"])
    assert (first.layout.names, second.layout.names) == (("a",), ("x", "c"))
    with pytest.raises(InputError, match=r"no column 'z', named by Columns\(exclude="):
        read_both(*tables, exclude=["z"])


def test_column_limit(read):
    assert read(pd.DataFrame({"e": [np.zeros(100_000)]})).features.shape == (1, 100_000)
    with pytest.raises(InputError, match="100,001 feature columns"):
        read(pd.DataFrame({"e": [np.zeros(100_001)]}))


def test_positive_limit(read_both):
    limits.check_limits(positives=1_000_000)
    frame = pd.DataFrame({"x": 0.0, "y": np.arange(1_000_002) > 0})
    with pytest.raises(InputError, match="1,000,001 known positives"):
        read_both(frame, label_column="y")


def test_a_frames_numbering_does_not_stand_in_for_a_feature(read):
    with pytest.raises(InputError, match="no column 'index'"):
        read(FRAME, like=read(FRAME.reset_index()).layout)


@pytest.mark.parametrize("seed", range(4))
def test_column_that_a_parquet_part_lacks_is_a_gap_there(read, log, tmp_path, seed):
    rng = np.random.default_rng(seed)
    whole = FRAME.assign(plan=[*"pq" * 6], at=pd.Timestamp("2024-01-31"), e=[*VALUES[:, :2]])
    parts = [whole[at : at + 4].drop(columns=whole.columns[3:][at // 4]) for at in (0, 4, 8)]
    parts = [parts[at][rng.permutation(parts[at].columns)] for at in rng.permutation(3)]
    for at, part in enumerate(parts):
        part.to_parquet(tmp_path / f"{at}.parquet", index=False)
    table, joined = read(tmp_path), pd.concat(parts, ignore_index=True)
    assert "Only some files" in log.text
    np.testing.assert_array_equal(table.features, read(joined).features)


def test_parquet_files_that_share_little_are_not_one_table(read, tmp_path):
    FRAME.assign(id=range(12)).to_parquet(tmp_path / "customers.parquet")
    pd.DataFrame({"id": [1], "label": 1, "score": 0.5}).to_parquet(tmp_path / "labels.parquet")
    with pytest.raises(InputError, match=r"labels\.parquet has no column 'a'"):
        read(tmp_path, id_column="id", missing="mean")


def test_a_later_table_falls_back_on_what_was_said_of_the_first(read, saved, log):
    path = saved("x;city;note\n1.500;Łódź;a\n2.000;Brno;b\n", encoding="cp1250")
    first = read(path, decimal=",", encoding="cp1250", exclude=["note"])
    like = {"like": first.layout, "earlier": first.origin}
    assert read(path, **like).features.tolist() == first.features.tolist()
    other = saved("x,city\n1.25,Łódź\n", "other.csv")
    assert read(other, **like).features.tolist() == [[1.25, 0, 1]]
    assert not log.text
    with pytest.raises(InputError, match="'oops' is not a number"):
        read(saved("x,city\n1.25,Brno\noops,Brno\n"), **like)
