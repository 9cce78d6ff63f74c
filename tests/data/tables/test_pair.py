from decimal import Decimal
from uuid import UUID

import numpy as np
import pandas as pd
import pytest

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
