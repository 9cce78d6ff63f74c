import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

from scalable_pot._errors import InputError, RunError
from scalable_pot._storage.tables import Columns, read_marked_table, read_table

VALUES = np.random.default_rng(0).normal(size=(12, 3))
FRAME = pd.DataFrame(VALUES, columns=["a", "b", "c"])


def compute(stage, tasks):
    return list(dask.compute(*tasks, scheduler="sync"))


@pytest.fixture
def read(tmp_path):
    def read(source, reader=read_table, like=None, **options):
        work, extra = str(tmp_path / "work"), {"like": like} if like else {}
        return reader(source, Columns(**options), workdir=lambda: work, compute=compute, **extra)

    return read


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


def test_marked_parquet_folder_keeps_natural_order(read, tmp_path):
    marked = FRAME.assign(known=np.arange(12) % 3 == 0)
    marked[:5].to_parquet(tmp_path / "part-2.parquet")
    marked[5:][["known", "c", "a", "b"]].to_parquet(tmp_path / "part-10.parquet")
    table, positives = read(tmp_path, read_marked_table, label_column="known")
    np.testing.assert_array_equal(table.ids, np.flatnonzero(~marked.known))
    np.testing.assert_array_equal(table.features, VALUES[~marked.known])
    np.testing.assert_array_equal(positives, VALUES[::3])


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
        ("a;b\n1.234;2\n", "--decimal"),
        ("2019,2020\n1.5,2.5\n", "--header"),
        ('a,b\n1,2\n3,"4\n5,6\n', "line 3: a quote"),
    ],
)
def test_doubt_is_an_error(read, tmp_path, text, message):
    (tmp_path / "t.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        read(tmp_path / "t.csv")


def test_lost_chunk_is_an_error_and_is_staged_again(read, tmp_path):
    FRAME.to_csv(tmp_path / "t.csv")
    table = read(tmp_path / "t.csv")
    next(tmp_path.glob("work/*/*/features-0/c/0/0")).unlink()
    with pytest.raises(RunError, match="missing"):
        table.features.compute()
    np.testing.assert_array_equal(read(tmp_path / "t.csv").features, VALUES)
