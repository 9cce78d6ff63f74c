import tempfile

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

from scalable_pot import Columns, InputError, open_result, solve_pu

IDS = Columns(id_column="id")


def customers(count, seed, share):
    rng = np.random.default_rng(seed)
    buys = np.arange(count) < share * count
    days = pd.to_timedelta(rng.integers(0, 300, count) + 300 * buys, "D")
    return pd.DataFrame(
        {
            "id": [f"c{seed}-{at}" for at in range(count)],
            "income": np.where(
                rng.random(count) < 0.1, np.nan, rng.lognormal(9, 1, count).round(2)
            ),
            "plan": np.where(buys, "gold", rng.choice(["basic", "plus"], count)),
            "joined": pd.Timestamp("2020-01-01") + days,
        }
    )


ROWS, KNOWN = customers(200, 0, 0.3), customers(40, 1, 1)


def test_mixed_files_on_workers_give_the_frames_labels_and_a_model(client, tmp_path):
    ROWS.rename(columns=str.upper).to_csv(
        tmp_path / "rows.csv", sep=";", decimal=",", date_format="%d.%m.%Y", na_rep="?"
    )
    KNOWN.to_parquet(tmp_path / "known.parquet")
    inputs, out = (tmp_path / "rows.csv", tmp_path / "known.parquet"), tmp_path / "run.zarr"
    labels = np.asarray(solve_pu(*inputs, 0.3, columns=IDS, out=out, client=client).labels)
    assert labels[:60].sum() >= 57
    np.testing.assert_array_equal(labels, solve_pu(ROWS, KNOWN, 0.3, columns=IDS).labels)
    later = customers(100, 2, 0.5).replace({"basic": "student"})
    assert (np.argsort(open_result(out).decision_function(later))[50:] < 50).sum() >= 45


def test_every_way_to_name_positives_within_a_table_agrees():
    known = ROWS[:20]
    marked = ROWS.assign(known=ROWS.index < 20)
    results = [
        solve_pu(marked, None, 0.2, columns=Columns(id_column="id", label_column="known")),
        solve_pu(ROWS, list(known.id), 0.2, columns=IDS),
        solve_pu(ROWS, known, 0.2, columns=Columns(id_column="id", skip_known=True)),
        solve_pu(ROWS[20:], known, 0.2, columns=IDS, scale="auto"),
    ]
    for result in results:
        assert result.ids.tolist() == list(ROWS.id[20:])
        np.testing.assert_array_equal(result.scores, results[0].scores)


def test_names_levels_and_positives_ids_belong_to_a_run(tmp_path):
    def run(rows=ROWS, known=KNOWN):
        solve_pu(rows, known, 0.3, columns=IDS, out=tmp_path / "run.zarr")

    run()
    run()
    with pytest.raises(InputError, match="settings: columns was"):
        run(*(table.rename(columns={"income": "debt"}) for table in (ROWS, KNOWN)))
    with pytest.raises(InputError, match=r"settings: encoding was"):
        run(*(table.replace({"gold": "golden"}) for table in (ROWS, KNOWN)))
    with pytest.raises(InputError, match=r"settings: positive_ids was"):
        run(known=KNOWN.assign(id=KNOWN.id + "x"))


def test_a_column_that_drowns_the_others_is_named_and_scaled(caplog):
    caplog.set_level("WARNING")
    rows = pd.DataFrame(np.random.default_rng(0).normal(size=(50, 3)), columns=[*"abc"])
    wide = rows.assign(b=rows.b * 1000)
    solve_pu(rows, rows[:5], 0.3)
    scaled = solve_pu(wide, wide[:5], 0.3, scale="auto")
    raw = solve_pu(wide, wide[:5], 0.3, scale="none")
    assert raw.cost == solve_pu(wide.values, wide.values[:5], 0.3).cost > 10 * scaled.cost
    assert not caplog.text
    assert solve_pu(wide, wide[:5], 0.3).cost == scaled.cost
    assert caplog.text.count("column 'b' varies") == 1


def test_failed_read_of_many_parts_leaves_no_folder(tmp_path, monkeypatch):
    for folder in "table", "temporary":
        (tmp_path / folder).mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temporary"))
    for number in range(30):
        last = "1" if number == 1 else "1,2"
        (tmp_path / "table" / f"{number}.csv").write_text("a,b\n" + "1,2\n" * 300 + last)
    with pytest.raises(InputError, match=r"/1\.csv, line 302"):
        solve_pu(tmp_path / "table", [[1, 2]], 0.3)
    assert not [*(tmp_path / "temporary").iterdir()]


def test_scaled_sparse_input_stays_sparse_or_is_refused_by_name():
    values = np.random.default_rng(0).normal(size=(60, 3)) * [1, 10, 100]
    wide = scipy.sparse.hstack([values, scipy.sparse.csr_array((60, 200_000))], format="csr")
    expected = solve_pu(values[:50], values[50:], 0.3, scale="standard").cost
    assert solve_pu(wide[:50], wide[50:], 0.3, scale="standard").cost == pytest.approx(expected)
    with pytest.raises(InputError, match='scale="rank" makes sparse features dense'):
        solve_pu(wide[:50], wide[50:], 0.3, scale="rank")


def test_a_corrected_header_is_another_run(tmp_path):
    rows = pd.DataFrame(np.random.default_rng(0).normal(size=(50, 2)), columns=[*"xy"])
    swapped = rows.set_axis([*"yx"], axis=1)
    solve_pu(rows, rows[:5], 0.3, out=tmp_path / "run.zarr")
    with pytest.raises(InputError, match=r"settings: columns was \['x', 'y'\] and is now [^a-z]*y"):
        solve_pu(swapped, swapped[:5], 0.3, out=tmp_path / "run.zarr")
