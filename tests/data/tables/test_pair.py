import json
from decimal import Decimal
from uuid import UUID

import numpy as np
import pandas as pd
import pytest

from scalable_pot._data.tables import staging
from scalable_pot._errors import InputError

FRAME = pd.DataFrame({"id": [10, 11, 12, 13, 14], "x": [0, 1, 2, 3, 4], "y": 9})
NAMED = FRAME.assign(id=["Al Bo", "Cy Do", "Ed Fa", "Gu Hu", "Io Jo"])


def assert_split(tables, frame=FRAME):
    for table, rows in zip(tables, ([0, 2, 4], [1, 3]), strict=True):
        assert np.asarray(table.features)[:, 0].tolist() == rows
        assert [str(key) for key in np.asarray(table.ids)] == [str(frame.id[at]) for at in rows]


@pytest.mark.parametrize(
    "ids",
    [[13, 11, 11], {"11", "13"}, np.array([11.0, 13.0]), FRAME.id[[1, 3]], FRAME[["id"]][1::2]],
)
def test_positives_as_a_list_of_ids(read_both, saved, ids):
    for source in FRAME, saved(FRAME.to_csv(index=False)):
        assert_split(read_both(source, ids, id_column="id"))


@pytest.mark.parametrize(
    "text", ["ID\n{}\n{}\n", "{}\n{}", "customer\n{}\n{}\n", "id,bought\n{},May\n{},June\n"]
)
@pytest.mark.parametrize("frame", [FRAME, NAMED], ids=["numbers", "names"])
def test_positives_as_a_file_of_ids(read_both, saved, log, text, frame):
    assert_split(read_both(frame, saved(text.format(*frame.id[[1, 3]])), id_column="id"), frame)
    assert "all its ids count" in log.text if "bought" in text else not log.text


def test_file_of_one_id(read_both, saved):
    assert read_both(NAMED, saved("Cy Do\n"), id_column="id")[1].ids.tolist() == ["Cy Do"]


def test_ids_that_are_not_in_the_table(read_both, log):
    assert_split(read_both(FRAME, [11, 99, 13], id_column="id"))
    assert "1 of the 3 known positives' ids, such as '99'" in log.text
    with pytest.raises(InputError, match="none of the known positives' ids"):
        read_both(FRAME, [99], id_column="id")
    with pytest.raises(InputError, match="id_column"):
        read_both(FRAME, [11])


@pytest.mark.parametrize("marks", [[0, 1, 0, 1, 0], FRAME.x > 2])
def test_a_mark_for_each_row_is_no_list_of_ids(read_both, marks):
    with pytest.raises(InputError, match="a mark for each row"):
        read_both(FRAME.assign(id=range(5)), marks, id_column="id")


def test_ids_match_as_a_database_saves_them(read_both):
    assert_split(read_both(FRAME, [Decimal("11.000"), Decimal("13.000")], id_column="id"))


def test_known_positives_among_the_unlabeled_rows(read_both, saved, log):
    path, known = saved(FRAME.to_csv(index=False)), FRAME[1::2]
    assert_split(read_both(path, known, id_column="id"))
    assert "Leaving out 2 unlabeled rows" in log.text
    assert len(read_both(path, known, id_column="id", skip_known=False)[0].features) == 5
    assert len(read_both(path, known.assign(y=8), id_column="id")[0].features) == 5
    assert "2 unlabeled rows have the id of a known positive but other values" in log.text
    assert_split(read_both(path, known.assign(y=8), id_column="id", skip_known=True))
    with pytest.raises(InputError, match="needs a column 'id'"):
        read_both(path, known[["x", "y"]], id_column="id", skip_known=True)
    with pytest.raises(InputError, match="matches rows by"):
        read_both(path, known, skip_known=True)


def test_empty_ids_match_nothing(read_both, log):
    frame = FRAME.assign(id=None)
    assert len(read_both(frame, frame[:2], id_column="id", skip_known=True)[0].features) == 5
    assert "none is left out" in log.text


def test_whole_floats_are_whole_ids(read):
    frame = pd.DataFrame({"id": [12345678901.0, 2.5, None], "x": 1})
    assert read(frame, id_column="id").ids.tolist() == ["12345678901", "2.5", ""]


def test_uuids_are_ids(read_both):
    keys = [UUID(int=at) for at in range(5)]
    frame = FRAME.assign(id=keys)
    assert_split(read_both(frame, [str(keys[1]), str(keys[3])], id_column="id"), frame)


def test_marked_rows_are_numbered_through_all_parts(read_both, saved, tmp_path):
    saved("x,known\n0,0\n1,1\n", "1.csv")
    saved("x,known\n2,0\n3,1\n4,0\n", "2.csv")
    assert_split(read_both(tmp_path, label_column="known"), FRAME.assign(id=range(5)))


@pytest.mark.parametrize("mark", [",", ";", ", ", "\t", " "])
@pytest.mark.parametrize("prefix", ["", "c"])
@pytest.mark.parametrize("count", [3, 12])
def test_ids_on_one_line(read_both, saved, mark, prefix, count):
    frame = pd.DataFrame({"id": [f"{prefix}{at}" for at in range(100, 130)], "x": 1, "y": 2.5})
    wanted = frame.id[3::2][:count].tolist()
    _, known = read_both(frame, saved(mark.join(wanted) + "\n"), id_column="id")
    assert known.ids.tolist() == wanted


def test_one_line_of_features_is_no_list_of_ids(read_both, saved):
    _, known = read_both(FRAME, saved("11,12.5\n"), id_column="id")
    assert known.features.tolist() == [[11, 12.5]]
    with pytest.raises(InputError, match="2 ids or the features of one row"):
        read_both(FRAME, saved("11,12\n"), id_column="id")


def test_listed_rows_can_be_kept(read_both):
    table, known = read_both(FRAME, [11, 13], id_column="id", skip_known=False)
    assert (table.ids.tolist(), known.ids.tolist()) == ([*FRAME.id], [11, 13])


@pytest.mark.parametrize("seed", range(4))
def test_rows_with_a_known_id_and_values_are_left_out(read_both, tmp_path, seed):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "id": rng.integers(0, 30, 300),
            "x": rng.choice([0.1, 1 / 3, np.nan], 300),
            "plan": rng.choice(["a", "b"], 300),
            "at": pd.Timestamp("2024-01-31") + pd.to_timedelta(rng.integers(0, 2, 300), "s"),
        }
    )
    rows, known = frame[:260], frame[260:]
    is_new = rows.merge(known.drop_duplicates(), "left", indicator=True)["_merge"] == "left_only"
    (tmp_path / "rows").mkdir()
    for at, part in enumerate((rows[:100], rows[100:])):
        part.to_csv(tmp_path / f"rows/{at}.csv", index=False)
    clean = read_both(rows[is_new], known, id_column="id", skip_known=False)[0]
    marked = frame.assign(known=frame.index >= 260)
    for table, _ in (
        read_both(tmp_path / "rows", known.astype({"x": "float32"}), id_column="id"),
        read_both(marked, id_column="id", label_column="known"),
    ):
        assert [*map(int, table.ids)] == [*rows.id[is_new]]
        np.testing.assert_array_equal(table.features, clean.features)


def test_unrelated_tables_that_both_count_from_zero_lose_nothing(read_both):
    rows, known = (FRAME.assign(id=range(5), x=FRAME.x + shift) for shift in (0, 0.5))
    assert read_both(rows, known, id_column="id")[0].ids.tolist() == [0, 1, 2, 3, 4]


def test_a_table_of_nothing_but_known_positives(read_both):
    with pytest.raises(InputError, match="every row is a known positive"):
        read_both(FRAME, FRAME, id_column="id")


@pytest.mark.parametrize("seed", range(4))
def test_rows_are_numbered_as_pandas_does(read_both, saved, tmp_path, seed):
    rng, paths = np.random.default_rng(seed), []
    for at in range(3):
        kinds = rng.choice(["{},0", "{},1", ",", ""], 30, p=[0.6, 0.1, 0.2, 0.1])
        lines = [kind.format(f"{100 * at + row}.5") for row, kind in enumerate(kinds)]
        paths.append(saved("\n".join(["x,known", *lines, ""]), f"{at}.csv"))
    whole = pd.concat(map(pd.read_csv, paths), ignore_index=True)
    for mark, table in enumerate(read_both(tmp_path, label_column="known")):
        assert table.ids.tolist() == whole.index[whole.known == mark].tolist()
        assert table.features[:, 0].tolist() == whole.x[table.ids].tolist()


def test_empty_rows_below_a_table_change_no_number(read, saved):
    assert read(saved("x,y\n1,2\n3,4\n,\n,\n")).ids is None
    assert read(saved("x,y\n1,2\n,\n3,4\n")).ids.tolist() == [0, 2]


@pytest.mark.parametrize("header", ["x,y", "id,bought"])
def test_too_many_positives_are_refused_before_all_are_read(read_both, saved, tmp_path, header):
    for at in range(5):
        saved(f"{header}\n" + "1,2\n" * 250_000, f"{at}.csv")
    saved(f'{header}\n1,2\n3,"never closed\n', "5.csv")
    with pytest.raises(InputError, match="at least 1,250,000 known positives and the limit"):
        read_both(FRAME, tmp_path, id_column="id")


def test_category_that_the_tables_spell_differently_is_named_and_not_used(read_both, log):
    shops = np.random.default_rng(0).integers(0, 100, 2000)
    rows, known = (pd.DataFrame({"shop": [f"{p}{s}" for s in shops], "x": 1}) for p in ("s", "n"))
    assert read_both(rows, rows[:50])[0].features.shape[1] == 1 + 64 + 1
    assert not log.text
    assert all((table.features == 1).all() for table in read_both(rows, known[:50]))
    assert "'shop' is left out" in log.text


@pytest.mark.parametrize("levels", [700, 3000])
def test_unshared_levels_are_noticed_among_any_number(read_both, log, levels):
    rows = pd.DataFrame({"shop": [f"s{at}" for at in range(levels)] + ["mall"] * levels, "x": 1})
    read_both(rows, rows[:200])
    assert "left out" not in log.text
    read_both(rows, rows[:200].assign(shop="n" + rows.shop))
    assert "'shop' is left out" in log.text


@pytest.mark.parametrize("text", ['"","key"\n"1",11\n"2",13\n', ",customer\n10,11\n12,13\n"])
def test_row_names_beside_a_list_of_ids_are_no_ids(read_both, saved, text):
    assert_split(read_both(FRAME, saved(text), id_column="id"))


@pytest.mark.parametrize("spell", [repr, json.dumps])
@pytest.mark.parametrize("ids", [range(100, 130), [f"c{at}" for at in range(30)]])
def test_ids_as_a_printed_list(read_both, saved, spell, ids):
    frame, wanted = pd.DataFrame({"id": ids, "x": 1, "y": 2.5}), list(ids[3:8])
    assert read_both(frame, saved(spell(wanted)), id_column="id")[1].ids.tolist() == wanted


def test_too_many_empty_rows_are_refused(read, saved, monkeypatch):
    monkeypatch.setattr(staging, "MAX_EMPTY_ROWS", 10)
    assert len(read(saved("x,y\n" + "1,2\n,\n" * 10)).features) == 10
    with pytest.raises(InputError, match="at least 11 empty rows and the limit is 10; delete"):
        read(saved("x,y\n" + "1,2\n,\n" * 11))
