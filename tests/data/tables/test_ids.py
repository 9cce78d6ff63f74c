import dask.array as da
import numpy as np
import pandas as pd
import pytest

from scalable_pot._data.blocking import row_numbers, without_rows
from scalable_pot._data.tables import locate
from scalable_pot._errors import InputError

SPELLINGS = {
    "integer": lambda numbers: numbers,
    "text": lambda numbers: objects(map(str, numbers)),
    "zeros": lambda numbers: objects(f"{number:08}" for number in numbers),
    "float": lambda numbers: objects(f" {number}.0" for number in numbers),
    "exponent": lambda numbers: objects(f"{number:.6e}" for number in numbers),
}


def objects(ids):
    return np.array(list(ids), object)


@pytest.mark.parametrize("theirs", SPELLINGS)
@pytest.mark.parametrize("ours", SPELLINGS)
def test_numbers_match_in_any_spelling(runner, small_blocks, ours, theirs):
    rng = np.random.default_rng(0)
    numbers, wanted = rng.integers(0, 400, 300) * 1000, np.r_[0, rng.integers(0, 400, 50) * 1000]
    blocked = without_rows(SPELLINGS[ours](numbers), np.arange(0), runner)
    for ids in blocked, SPELLINGS[ours](numbers), da.from_array(SPELLINGS[ours](numbers), 70):
        found = locate(ids, SPELLINGS[theirs](wanted), runner, rows=300)
        assert found.rows.tolist() == np.flatnonzero(np.isin(numbers, wanted)).tolist()
        assert found.which.tolist() == [
            np.flatnonzero(wanted == n)[-1] for n in numbers[found.rows]
        ]
        assert {*map(int, found.unknown)} == set(wanted) - set(numbers)


@pytest.mark.parametrize(
    ("ids", "wanted", "rows"),
    [
        (["007", "7", "07"], "7", [1]),
        (["007", "7", "07"], "07", [2]),
        (["007", "07"], "7", []),
        (["007"], "07", []),
        (["0A", "a"], "A", []),
        (["=1+1", "@b"], "'=1+1", [0]),
        (["=b", "'=b"], "'=b", [1]),
        (["'a"], "a", []),
        (["+4917", "x"], "4917", [0]),
        (["1e05", "100000"], "1e05", [0]),
        (["", "0"], "", []),
        (["0123abcd-" + "abcd-" * 3 + "0" * 12], "0123ABCD-" + "ABCD-" * 3 + "0" * 12, [0]),
    ],
)
def test_an_exact_match_comes_first_and_doubt_matches_nothing(runner, ids, wanted, rows):
    assert locate(objects(ids), objects([wanted]), runner, rows=len(ids)).rows.tolist() == rows


def test_rows_without_ids_go_by_number_and_unknown_ones_are_named(runner, log):
    wanted = objects(["9", "0", "10", "c1", "-1", "3.0"])
    for ids in None, row_numbers(10):
        found = locate(ids, wanted, runner, rows=10, what="reviewed ids")
        assert (found.rows.tolist(), found.which.tolist()) == ([0, 3, 9], [1, 5, 0])
    assert "3 of the 6 reviewed ids, such as '10', 'c1', '-1'" in log.text


def test_ids_that_lost_digits_as_floats_are_refused(read_both, saved):
    table = pd.DataFrame({"id": 2**53 + np.arange(6), "x": 1.0, "y": 2.0})
    floats = table.astype(float)
    lists = (
        floats.id[1:3],
        saved(floats[["id"]].to_csv(index=False)),
        saved("9.0072E+15\n", "e.csv"),
    )
    for rows, known in *((table, ids) for ids in lists), (floats, table.id[2:3]):
        with pytest.raises(InputError, match="lost their last digits"):
            read_both(rows, known, id_column="id")
    assert read_both(table, table.id[1:3], id_column="id")[1].ids.tolist() == [*table.id[1:3]]
