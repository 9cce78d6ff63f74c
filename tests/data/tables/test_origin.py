import json
import os
from decimal import Decimal

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from scalable_pot._data.blocking import spans_of
from scalable_pot._data.tables import Origin
from scalable_pot._errors import InputError

rng = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "id": [f"c{at}" for at in range(200)],
        "x": rng.normal(size=200).round(3),
        "plan": rng.choice(["a", "b", "c"], 200),
        "note": [f'said "{at}", twice\nand left' for at in range(200)],
        "known": (rng.random(200) < 0.2).astype(int),
    }
)
OPTIONS = {"id_column": "id", "exclude": ["note"], "label_column": "known"}
UNLABELED = FRAME[FRAME.known == 0].reset_index(drop=True)


def stored(origin):
    fields = origin.fields()
    removed = fields.pop("removed")
    return Origin.from_fields({**json.loads(json.dumps(fields)), "removed": removed})


@pytest.fixture(params=["csv", "parquet", "pandas", "arrow", "dask"])
def source(request, tmp_path):
    if request.param in ("csv", "parquet"):
        (folder := tmp_path / "t[1]").mkdir()
        for at, rows in enumerate((FRAME[:70], FRAME[70:70], FRAME[70:71], FRAME[71:])):
            getattr(rows, f"to_{request.param}")(folder / f"{at}.{request.param}", index=False)
        return folder
    frames = {"pandas": FRAME, "arrow": pa.table(FRAME), "dask": dd.from_pandas(FRAME, 3)}
    return frames[request.param]


def test_any_rows_come_back_with_their_features(read_both, runner, source):
    table, _ = read_both(source, **OPTIONS)
    origin = stored(table.origin) if table.origin.files else table.origin
    origin.check(runner)
    assert (origin.columns, origin.feature_columns) == (tuple(FRAME), ("x", "plan"))
    for rows in rng.integers(0, len(UNLABELED), 30), np.array([len(UNLABELED) - 1]), np.arange(0):
        excerpt = origin.take(rows, origin.columns, runner, typed=True, layout=table.layout)
        assert excerpt.columns.to_pylist() == UNLABELED.iloc[rows].to_dict("records")
        np.testing.assert_array_equal(excerpt.features, table.features[rows])


def test_all_rows_come_back_in_blocks_less_those_taken_out(read_both, place, runner, source):
    table, _ = read_both(source, **OPTIONS)
    reviewed = np.array([0, 1, 60, len(UNLABELED) - 1])
    expected, spans = UNLABELED.drop(reviewed)[["note", "x"]], spans_of(len(UNLABELED) - 4, 32)
    origin = table.origin.without(reviewed)
    blocks = origin.blocks(spans, ["note", "x"], typed=True, layout=table.layout, **place)
    columns, features = zip(*runner.gather("Test", blocks), strict=True)
    assert [*map(len, columns)] == [*map(len, spans)]
    assert pa.concat_tables(columns).to_pylist() == expected.to_dict("records")
    np.testing.assert_array_equal(np.vstack(features), np.delete(table.features, reviewed, 0))


@pytest.mark.parametrize(
    ("cells", "typed"),
    [
        (["1", "-20", ""], [1, -20, None]),
        (["1.50", "2", " "], [1.5, 2.0, None]),
        (["1e-05", "0.1", "NA"], [1e-5, 0.1, None]),
        (["007", "12", ""], None),
        (["+49", "12", "3"], None),
        (["12345678901234567890", "1", "2"], None),
        (["9007199254740993", "0.5", "2"], None),
        (["12e34", "1", "2"], None),
        (["NA", "", "null"], None),
        (["", "", ""], None),
    ],
)
def test_text_is_typed_only_on_request_and_without_loss(read, saved, runner, cells, typed):
    path = saved("x,c\n" + "".join(f"1,{cell}\n" for cell in cells))
    origin, rows = read(path, exclude=["c"]).origin, np.arange(3)
    assert origin.take(rows, ["c"], runner).columns["c"].to_pylist() == cells
    expected = typed or [cell or None for cell in cells]
    assert origin.take(rows, ["c"], runner, typed=True).columns["c"].to_pylist() == expected


def test_a_few_rows_are_read_with_the_decimal_mark_of_all(read, saved, runner):
    table = read(saved("id;x\n1;0,5\n2;1.234,5\n3;2.000\n"), id_column="id")
    take = stored(table.origin).take
    assert take(np.array([2]), [], runner, layout=table.layout).features.tolist() == [[2000]]
    excerpt = take(np.array([0]), ["id", "x"], runner, typed=True)
    assert excerpt.columns.to_pylist() == [{"id": "1", "x": 0.5}]


def test_stated_types_stay(read, runner, tmp_path):
    at = pd.Timestamp("2024-01-31 12:00", tz="Asia/Tokyo")
    frame = pd.DataFrame({"x": [1.0], "at": at, "price": Decimal("1.50"), "code": "12"})
    frame.to_parquet(tmp_path / "t.parquet")
    origin = read(tmp_path / "t.parquet", columns=["x"]).origin
    excerpt = origin.take(np.array([0]), origin.columns, runner, typed=True)
    assert excerpt.columns.to_pylist() == frame.to_dict("records")


def test_names_match_loosely_and_find_an_index(read):
    origin = read(FRAME.set_index("id")[["x"]]).origin
    assert origin.columns == ("x",)
    assert [*map(origin.find, [" X", "ID", "y"])] == ["x", "id", None]


@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_a_file_is_compared_by_its_content(read, runner, tmp_path, kind):
    def write(note):
        frame = pd.DataFrame({"x": [1, 2, 3], "note": ["a", note, "z"]})
        getattr(frame, f"to_{kind}")(path, index=False)
        os.utime(path, (0, 0))

    path = tmp_path / f"t.{kind}"
    write("m")
    origin = stored(read(path, exclude=["note"]).origin)
    path.touch()
    origin.check(runner)
    write("n")
    with pytest.raises(InputError, match="has changed"):
        origin.check(runner)
    path.unlink()
    with pytest.raises(InputError, match="is gone"):
        origin.check(runner)


def test_a_dask_frame_whose_file_has_changed(read, saved, runner):
    origin = read(dd.read_csv(saved("x,y\n1,2\n3,4\n"))).origin
    origin.check(runner)
    saved("x,y\n3,4\n1,2\n")
    with pytest.raises(InputError, match="has changed"):
        origin.check(runner)


def test_a_frame_is_kept_as_it_was_but_not_in_a_store(read, runner):
    origin = read(frame := FRAME[["x"]].copy()).origin
    frame["x"] = 0
    assert origin.take(np.arange(3), ["x"], runner).columns["x"].to_pylist() == [*FRAME.x[:3]]
    with pytest.raises(InputError, match="was a data frame"):
        stored(origin).check(runner)


def test_no_password_is_stored(read, runner):
    FRAME[["x"]].to_csv(url := "memory://me:hunter2@site/t.csv", index=False)
    origin = read(url).origin
    origin.check(runner)
    assert "hunter2" not in repr(origin) + repr(origin.fields())
    with pytest.raises(InputError, match="password"):
        stored(origin).check(runner)
