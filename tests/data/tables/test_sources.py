import os
from dataclasses import replace
from itertools import chain

import dask.array as da
import dask.dataframe as dd
import fsspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zarr
from scipy import sparse

from scalable_pot._data.tables import is_table
from scalable_pot._data.tables.files import find_files
from scalable_pot._data.tables.typed import PART_BYTES, parquet_parts
from scalable_pot._errors import InputError

VALUES = np.random.default_rng(0).normal(size=(12, 3))
FRAME = pd.DataFrame(VALUES, columns=["a", "b", "c"])


class ForeignFrame:
    """What Polars and its like offer."""

    columns = ("a", "b", "c")

    def __arrow_c_stream__(self, requested_schema=None):
        return FRAME.__arrow_c_stream__(requested_schema)


def test_is_table(tmp_path):
    zarr.create_array(tmp_path / "plain", data=VALUES)
    tables = [FRAME, pa.table(FRAME), dd.from_pandas(FRAME), ForeignFrame(), tmp_path, "x/*.csv"]
    arrays = [VALUES, da.ones(3), sparse.eye(3), FRAME.a, "x.npy", "x.zarr/", tmp_path / "plain"]
    assert all(map(is_table, tables))
    assert not any(map(is_table, arrays))


@pytest.mark.parametrize(
    "source",
    [
        pa.concat_tables([pa.table(FRAME[:5]), pa.table(FRAME[5:])]),
        pa.record_batch(FRAME),
        ForeignFrame(),
        FRAME.astype({"a": "Float64", "b": "double[pyarrow]", "c": pd.SparseDtype(float)}),
        FRAME.set_axis(["sparse", *"bcdefghijkl"]),
    ],
    ids=["chunked", "batch", "foreign", "extension types", "text index"],
)
def test_tables_in_memory(read, source):
    np.testing.assert_array_equal(read(source).features, VALUES)


def test_categories_as_polars_gives_them(read):
    ids = pa.DictionaryArray.from_arrays([1, 0], pa.array(["b", "007"], pa.string_view()))
    assert read(pa.table({"id": ids, "x": [1, 2]}), id_column="id").ids.tolist() == ["007", "b"]


def test_dask_frame_with_empty_partitions_anywhere(read):
    frame = dd.from_pandas(FRAME.rename_axis("key"), npartitions=6)
    kept = [2, 3, 6, 9]
    table = read(frame[frame.a.isin(list(FRAME.a[kept]))], id_column="key")
    np.testing.assert_array_equal(table.features, VALUES[kept])
    np.testing.assert_array_equal(table.ids, kept)
    with pytest.raises(InputError, match="no rows"):
        read(frame[frame.a > 100])


def test_glob_is_read_in_natural_order(read, saved, tmp_path):
    for number in (10, 9, 100, 1):
        saved(f"x,y\n{number},0.5\n", f"day{number}.csv")
    saved("x,y\n", "day2.csv")
    assert np.asarray(read(tmp_path / "day*.csv").features)[:, 0].tolist() == [1, 9, 10, 100]


def test_parts_with_other_columns_are_refused(read, saved, tmp_path):
    saved("x,y\n1,2\n", "1.csv")
    saved("x,y,z\n1,2,3\n", "2.csv")
    with pytest.raises(InputError, match=r"2\.csv does not have the same columns"):
        read(tmp_path)


def test_hive_keys_are_used_only_on_request(read, read_both, tmp_path):
    day = np.repeat([2, 10, 11], 4)
    FRAME.assign(day=day, known=day == 10).to_parquet(tmp_path, partition_cols=["day", "known"])
    (tmp_path / "_SUCCESS").touch()
    np.testing.assert_array_equal(read(tmp_path).features, VALUES)
    table, positives = read_both(tmp_path, label_column="known", columns=["day"])
    assert np.asarray(table.features).ravel().tolist() == [2] * 4 + [11] * 4
    assert np.asarray(positives.features).ravel().tolist() == [10] * 4


@pytest.mark.parametrize("remote", [False, True])
def test_large_parquet_file_is_shared_out_in_order(tmp_path, remote):
    url = f"memory://{tmp_path.name}/t.parquet" if remote else str(tmp_path / "t.parquet")
    with fsspec.open(url, "wb") as file:
        FRAME.to_parquet(file, row_group_size=5)
    parts = parquet_parts(replace(find_files(url)[0], size=4 * PART_BYTES))
    shares = [[batch.cells[0] for batch in part.batches([0], 99)] for part in parts]
    assert (len(shares), sum(map(bool, shares))) == (5, 3)
    np.testing.assert_array_equal(np.concatenate([*chain(*shares)]), VALUES[:, 0])


@pytest.mark.parametrize("kind", [pa.list_, pa.large_list, lambda entry: pa.list_(entry, 2)])
def test_float32_embeddings_stay_float32(read, tmp_path, kind):
    single = VALUES.astype(np.float32)
    cells = pa.table({"e": pa.array(list(single[:, :2]), kind(pa.float32())), "c": single[:, 2]})
    pq.write_table(cells, tmp_path / "t.parquet")
    for table in read(cells), read(tmp_path / "t.parquet", missing="mean"):
        assert table.layout.names == ("e[0]", "e[1]", "c")
        np.testing.assert_array_equal(np.asarray(table.features), single, strict=True)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ([[1, 2], [3, 4], [5]], "row 3, column 'e': the list has 1 entries"),
        ([[1, 2], None], "row 2, column 'e': the cell is empty"),
        ([b"\xff\xfe"], "column 'e': binary values are not numbers"),
    ],
)
def test_unusable_typed_cells(read, cells, message):
    with pytest.raises(InputError, match=message):
        read(pa.table({"e": cells}))


def test_unusable_files(read, saved, tmp_path):
    os.mkfifo(tmp_path / "pipe.csv")
    for path, message in [
        (tmp_path / "pipe.csv", "is a pipe"),
        (tmp_path / "absent.csv", "matches no file"),
        (saved("a,b\n"), "no rows"),
        (saved("PAR1 and no more", "t.parquet"), "cannot be read as Parquet"),
    ]:
        with pytest.raises(InputError, match=message):
            read(path)


def lay_out(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str):
            (folder / name).write_text(content)
        else:
            content.to_parquet(folder / name)


@pytest.mark.parametrize("pattern", ["", "**/*.parquet", "*", "**"])
def test_bookkeeping_and_stores_are_no_parts(read, tmp_path, pattern):
    others = {"_temporary/0/1.parquet": FRAME, ".trash/1.parquet": FRAME, "_SUCCESS": ""}
    others |= {"run.zarr/zarr.json": "{}", "run.zarr/c/0": "1"}
    lay_out(tmp_path / "_t", {"1.parquet": FRAME, **others})
    np.testing.assert_array_equal(read(tmp_path / "_t" / pattern).features, VALUES)


@pytest.mark.parametrize("as_text", [True, False])
def test_hive_parts_with_no_extension(read, tmp_path, as_text):
    parts = [half.to_csv(index=False) if as_text else half for half in (FRAME[:6], FRAME[6:])]
    names = "day=1/000000_0", "day=2/000000_0", "day=2/000001_0"
    lay_out(tmp_path / "t", dict(zip(names, [*parts, ""], strict=True)))
    np.testing.assert_array_equal(read(tmp_path / "t").features, VALUES)
    assert np.asarray(read(tmp_path / "t", columns=["day"]).features).sum() == 6 * 1 + 6 * 2


@pytest.mark.parametrize("pattern", ["t", "t/data/day=1", "t/**/*.parquet", "."])
@pytest.mark.parametrize(
    ("name", "mark"),
    [
        ("Delta", "_delta_log/0.json"),
        ("Iceberg", "metadata/v1.metadata.json"),
        ("Hudi", ".hoodie/x"),
    ],
)
def test_table_formats_are_refused_by_name(read, tmp_path, pattern, name, mark):
    lay_out(tmp_path / "t", {"data/day=1/0.parquet": FRAME, mark: "{}"})
    with pytest.raises(InputError, match=f"/t is a table in the {name} format"):
        read(tmp_path / pattern)


@pytest.mark.parametrize("stated", [0, 40, 60])
def test_no_row_vanishes_on_the_word_of_a_footer(read, tmp_path, stated):
    values, path = np.arange(53.0), tmp_path / "t.parquet"
    pq.write_table(pa.table({"x": values}), path, store_schema=False)
    data, refused = path.read_bytes(), 0
    footer = len(data) - 8 - int.from_bytes(data[-8:-4], "little")
    # In Thrift, 0x16 and twice the number: the file's, the column's and the row group's counts.
    counts = [at + 1 for at in range(footer, len(data)) if data[at : at + 2] == b"\x16\x6a"]
    assert len(counts) == 3
    for wrong in [[at] for at in counts] + [counts[::2]]:
        damaged = np.frombuffer(data, np.uint8).copy()
        damaged[wrong] = 2 * stated
        path.write_bytes(damaged)
        try:
            np.testing.assert_array_equal(read(path).features, values[:, None])
        except InputError:
            refused += 1
    assert refused
