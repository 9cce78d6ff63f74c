"""Exports with the input's own columns and with reasons, per group, and once they are filled in."""

import datetime
import decimal
import json
import os
import pickle
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.sparse

from scalable_pot import Columns, InputError, open_result, solve_pu
from scalable_pot._data.blocking import BLOCK_CELLS
from scalable_pot._pipeline.predict import predict_to_store
from scalable_pot._results.result import open_rows
from scalable_pot._stores.folder import Folder

N = 600
RANDOM = np.random.default_rng(0)
ROWS = pd.DataFrame(
    {
        "id": [f"c{number}" for number in range(N)],
        "x": RANDOM.normal(size=N).round(2),
        "region": RANDOM.choice(["north", "south", "east", ""], N),
        "zip": [f"{code:05}" for code in RANDOM.integers(0, 2000, N)],
        "note": [f'line {number},\n"quoted"' for number in range(N)],
        "score": RANDOM.integers(0, 9, N),
    }
)
KNOWN = pd.DataFrame({"x": [1.0, 1.5, 2.0]})
COLUMNS = Columns(id_column="id", columns=["x"])
AS_TEXT = {"dtype": str, "keep_default_na": False}


@pytest.fixture(autouse=True)
def in_a_folder_with_the_input(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ROWS.to_csv("rows.csv", index=False)


def run(source="rows.csv", **options):
    return solve_pu(source, KNOWN, 0.2, **{"columns": COLUMNS, **options})


def read(name):
    if name.endswith(".csv"):
        return pd.read_csv(name, **AS_TEXT)
    if name.endswith(".jsonl"):
        return pd.DataFrame(map(json.loads, Path(name).read_text().splitlines()))
    return pd.read_parquet(name)


@pytest.mark.parametrize("name", ["l.csv", "l.jsonl", "l.parquet", "l/"])
@pytest.mark.parametrize("choice", [{}, {"top": 550}, {"only_positives": True}])
def test_all_columns_come_back_beside_their_rows(small_blocks, name, choice):
    run(out="run.zarr")
    count = open_result("run.zarr").export(name, extra=["all"], **choice)
    table = read(name).set_index("id")
    assert list(table) == ["label", "score", "x", "region", "zip", "note", "score_input"]
    assert len(table) == count == {"top": 550, "only_positives": 120}.get(next(iter(choice), 0), N)
    wanted = (read("rows.csv") if name == "l.csv" else ROWS).set_index("id").loc[table.index]
    assert table.iloc[:, 2:].fillna("").to_numpy().tolist() == wanted.to_numpy().tolist()


def test_a_frame_in_memory_serves_its_result_but_not_a_store():
    assert run(ROWS, out="run.zarr").export("l.csv", top=5, extra="note") == 5
    with pytest.raises(InputError, match="was a data frame"):
        open_result("run.zarr").export("l.csv", extra=["note"])


def test_typed_values_keep_their_types_in_parquet_and_are_readable_as_text():
    cells = {
        "when": pa.array([datetime.datetime(2024, 1, 31, 5), None]),
        "took": pa.array([datetime.timedelta(hours=2), None]),
        "price": pa.array([decimal.Decimal("-1.50"), None]),
        "tags": pa.array([["a", "b"], None]),
        "raw": pa.array([b"\xff\x00", None]),
        "odd": pa.array([0.1, np.inf], pa.float32()),
        "paid": pa.array([True, None]),
    }
    pq.write_table(pa.table({"x": [1.0, 5.0], **cells}), "typed.parquet")
    result = solve_pu("typed.parquet", KNOWN, 0.5, columns=Columns(columns=["x"]))
    for name in "l.parquet", "l.csv", "l.jsonl":
        result.export(name, extra=list(cells))
    assert (
        pq.read_table("l.parquet", columns=list(cells)).to_pydict() == pa.table(cells).to_pydict()
    )
    first = ["2024-01-31 05:00:00", "2:00:00", "-1.50", '["a", "b"]', "/wA=", "0.1", "true"]
    assert read("l.csv").iloc[0, 3:].tolist() == first
    lines = [[*json.loads(line).values()][3:] for line in Path("l.jsonl").read_text().splitlines()]
    assert lines == [[*first[:3], ["a", "b"], "/wA=", 0.1, True], [None] * 7]


def test_cells_and_headings_stay_text_in_a_spreadsheet():
    texts = ["=1+1", " @SUM(A1)", "-2+3", "\tx", "-1.5e3", "+7", "plain"]
    result = run(ROWS[:7].assign(**{"=evil()": texts}))
    result.export("l.csv", extra=["=evil()"])
    assert read("l.csv")["'=evil()"].tolist() == [*(f"'{t}" for t in texts[:4]), *texts[4:]]


@pytest.mark.parametrize("change", ["edited", "gone"])
def test_an_input_that_has_changed_or_gone_gives_no_export(change):
    result = run(out="run.zarr")
    Path("rows.csv").write_text(Path("rows.csv").read_text().replace("north", "nurth"))
    if change == "gone":
        os.remove("rows.csv")
    with pytest.raises(InputError, match=r"rows\.csv has changed|is gone"):
        result.export("l.csv", top=3, extra=["region"])
    assert set(os.listdir()) <= {"rows.csv", "run.zarr"}
    assert result.export("l.csv", top=3) == 3


def test_an_input_that_changes_during_the_export_gives_none(script):
    result = run()
    edited = Path("rows.csv").read_text().replace("north", "nurth")
    script.call(lambda: Path("rows.csv").write_text(edited), at="Choosing rows")
    with pytest.raises(InputError, match="has changed"):
        result.export("l.parquet", top=3, extra=["region"])
    assert os.listdir() == ["rows.csv"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"extra": ["regoin"]}, "did you mean 'region'"),
        ({"top": 1, "per": "nothing like it"}, "it has id, x, region"),
        ({"per": "region"}, "needs --top"),
        ({"top": 1, "per": "all"}, "takes one column"),
        ({"top": 0}, "at least 1"),
        ({"extra": ["reasons"]}, "refine=True"),
    ],
)
def test_what_cannot_be_exported_is_named(options, message):
    with pytest.raises(InputError, match=message):
        run().export("l.csv", **options)


@pytest.mark.parametrize("only_positives", [False, True])
def test_the_top_counts_within_each_value(small_blocks, only_positives):
    result = run(ROWS.assign(x=RANDOM.normal(size=N), region=ROWS.region.replace("", None)))
    result.export("l.parquet", top=31, per="region", only_positives=only_positives)
    frame = result.to_frame().assign(region=ROWS.region).sort_values("score", ascending=False)
    wanted = frame[frame.label >= only_positives].groupby("region").head(31)
    assert read("l.parquet").id.tolist() == wanted.id.tolist()


def test_the_top_of_each_known_positive():
    run().export("l.parquet", top=2, per="match", only_positives=True, extra=["match"])
    assert sorted(read("l.parquet").match) == [0, 0, 1, 1, 2, 2]


def test_the_top_of_each_label_unless_the_input_has_a_column_of_that_name():
    run().export("l.parquet", top=2, per="label")
    assert read("l.parquet").label.tolist() == [1, 1, 0, 0]
    assert run().export("l.parquet", top=1, per="score") == ROWS.score.nunique()


def test_a_long_list_has_one_type_for_each_column(small_blocks):
    worst = np.argmin(run().scores)
    ROWS.assign(age=np.where(ROWS.index == worst, "unknown", "30")).to_csv("rows.csv", index=False)
    run().export("l.parquet", top=N, extra=["age"])
    assert read("l.parquet").age.value_counts().to_dict() == {"30": N - 1, "unknown": 1}


def test_workers_export_what_threads_do(small_blocks, client):
    result = run(out="run.zarr")
    for options in {"top": 4, "per": "region"}, {}:
        for name, where in ("threads.csv", None), ("workers.csv", client):
            result.export(name, extra=["all", "match"], client=where, **options)
        assert Path("threads.csv").read_text() == Path("workers.csv").read_text()


def test_reviewed_rows_do_not_shift_the_columns():
    seen = pd.DataFrame({"row": [0, 7], "outcome": ["no", "yes"]})
    np.save("rows.npy", ROWS[["x"]].to_numpy())
    for source, columns, name in ("rows.csv", Columns(columns=["x"]), "x"), ("rows.npy", None, "0"):
        solve_pu(source, [[1.0]], 0.2, columns=columns, reviewed=seen, out="r.zarr", overwrite=True)
        open_result("r.zarr").export("l.parquet", extra=[name])
        assert read("l.parquet")[name].tolist() == ROWS.x.drop([0, 7]).tolist()


EDITS = {
    "a column added": lambda table: table.assign(outcome="yes"),
    "a label changed": lambda table: table.assign(label=["0", *table.label[1:]]),
    "a row deleted": lambda table: table.drop(3),
    "the rows sorted": lambda table: table.sort_values("id"),
    "the last labels changed": lambda table: table.assign(label=[*table.label[:-2], "0", "0"]),
    "a remark in the last column": lambda table: table.assign(**{table.columns[-1]: "call back"}),
}


@pytest.mark.parametrize("extra", [[], ["match"], ["region"]])
@pytest.mark.parametrize("edit", [*EDITS, "saved by a spreadsheet"])
def test_an_export_that_was_filled_in_is_theirs(edit, extra):
    result = run()
    for _ in range(2):
        result.export("l.csv", top=20, extra=extra)
    saving = {} if edit in EDITS else {"sep": ";", "lineterminator": "\r\n", "encoding": "utf-16"}
    EDITS.get(edit, pd.DataFrame.copy)(read("l.csv")).to_csv("l.csv", index=False, **saving)
    theirs = Path("l.csv").read_bytes()
    for asked in {}, {"overwrite": True, "keep_edited": True}:
        with pytest.raises(InputError, match="filled in"):
            result._rows.export("l.csv", top=20, extra=extra, **asked)
    assert Path("l.csv").read_bytes() == theirs
    result.export("l.csv", overwrite=True)
    assert sorted(os.listdir()) == ["l.csv", "rows.csv"]


@pytest.mark.parametrize("folder", [".", "memory://exports"])
def test_a_line_deleted_by_an_editor_shows_wherever_the_export_lies(folder):
    result, place = run(), Folder.at(folder)
    for _ in range(2):
        result.export(f"{folder}/l.csv", top=20, extra=["all"])
    theirs = b"".join(place.read_bytes("l.csv").splitlines(keepends=True)[:-1])
    place.write_bytes("l.csv", theirs)  # a new file under the old name
    with pytest.raises(InputError, match="filled in"):
        result.export(f"{folder}/l.csv", top=20)
    assert place.read_bytes("l.csv") == theirs
    place.delete(["l.csv"])


@pytest.mark.parametrize(
    "edit", [lambda table: table.append_column("ok", [["yes", "no"]]), lambda table: table[:1]]
)
@pytest.mark.parametrize("load", [pq.read_table, lambda name: pq.ParquetFile(name).read()])
def test_a_parquet_export_that_was_edited_is_theirs(load, edit):
    (result := run()).export("l.parquet", top=2, extra=["note"])
    pq.write_table(edit(load("l.parquet")), "l.parquet")
    with pytest.raises(InputError, match="filled in"):
        result.export("l.parquet")


def test_a_renamed_column_does_not_take_the_name_of_another():
    run(ROWS.assign(score_input=-1)).export("l.parquet", extra=["all"])
    table = read("l.parquet")
    assert set(table.score_input) == {-1}
    assert table.score_input_input.tolist() == ROWS.score.tolist()


def test_a_cluster_s_scratch_folder_lies_beside_the_store(client, monkeypatch):
    result = run(out="stores/run.zarr")
    monkeypatch.setattr(tempfile, "tempdir", "/no/such/folder")
    assert result.export("l.csv", top=1, per="region", client=client) == 4
    assert os.listdir("stores") == ["run.zarr"]


def test_a_wide_input_is_read_in_blocks_of_a_bounded_size():
    values = np.zeros((33_000, 1024), np.int8)
    assert solve_pu(values, values[:1], count=1).export("parts/", extra=[0]) == 33_000
    rows = [pq.read_metadata(part).num_rows for part in Path("parts").iterdir()]
    assert max(rows) * 1024 <= BLOCK_CELLS


def three_causes(count, random):
    """Rows that are positive for a high a, a low b or the plan, and the first words of each."""
    table = pd.DataFrame(random.normal(size=(count, 3)).round(2), columns=list("abc"))
    table["plan"], cause = random.choice(["year", "two years"], count), random.integers(0, 3, count)
    table.loc[cause == 0, "a"] += 6
    table.loc[cause == 1, "b"] -= 6
    table.loc[cause == 2, "plan"] = "month"
    words = [[f"a = {a} (high)", f"b = {b} (low)", "plan = month"] for a, b in table.values[:, :2]]
    return table, [each[own] for each, own in zip(words, cause, strict=True)]


def test_the_first_reason_is_the_true_cause_in_a_run_and_in_a_prediction():
    random = np.random.default_rng(1)
    (positives, causes), known = three_causes(90, random), three_causes(90, random)[0]
    others = pd.DataFrame(random.normal(size=(500, 3)).round(2), columns=list("abc"))
    others["plan"] = random.choice(["year", "two years"], 500)
    pd.concat([positives, others]).to_csv("all.csv", index=False)
    solve_pu("all.csv", known, count=90, refine=True, out="run.zarr")
    predict_to_store("run.zarr", "all.csv", out="new.zarr")
    for store in "run.zarr", "new.zarr":
        open_rows(store).export("l.csv", top=80, extra=["reasons"])
        table = pd.read_csv("l.csv").query("row < 90")
        first = table.reasons.str.split("; ").str[0]
        assert len(table) >= 75
        assert np.mean(first == np.array(causes)[table.row]) >= 0.9


@pytest.mark.parametrize("kind", ["npy", "sparse"])
def test_an_array_s_reasons_name_columns_by_number(kind):
    random = np.random.default_rng(2)
    values = (random.random((340, 40)) < 0.05) * 1.0
    values[:30, 7] = values[300:, 7] = 3
    np.save("all.npy", values[:300])
    source = "all.npy" if kind == "npy" else scipy.sparse.csr_array(values[:300])
    result = solve_pu(source, values[300:], count=30, refine=True)
    result.export("l.csv", top=5, extra=["reasons", 7])
    assert read("l.csv").reasons.str.startswith("column 7 = 3 (high)").all()
    assert set(read("l.csv")["7"]) == {"3"}
    np.save("all.npy", values[40:])
    with pytest.raises(InputError, match=r"has changed|array in Python"):
        pickle.loads(pickle.dumps(result)).export("l.csv", extra=["reasons"])


def test_a_frame_names_matches_by_whole_numbers_beside_gaps():
    known = pd.DataFrame({"id": [2**60 + 1], "x": [0.0]})
    rows = pd.DataFrame({"id": [1, 2], "x": [0.1, 9.0]})
    frame = solve_pu(rows, known, count=1, columns=Columns(id_column="id")).to_frame()
    assert frame.match_id.tolist() == [2**60 + 1, pd.NA]
    assert frame.match.tolist() == [0, -1]
