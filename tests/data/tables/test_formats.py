import datetime as dt

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from scalable_pot._errors import InputError

MOMENTS = pd.Series(pd.to_datetime(["2024-01-31 00:05", "2024-02-01 12:30", "1999-12-05 23:59"]))
SECONDS = [1706659500, 1706790600, 944438340]
VECTORS = [[1.5, 0, -2], [0, 0, 0], [0, 4, 0]]


def own_values(table):
    return np.asarray(table.features)[:, 0].tolist()


def kinds(table):
    return [encoding.kind for encoding in table.layout.encodings]


@pytest.mark.parametrize(
    "spelling",
    [
        "%Y-%m-%dT%H:%M:%S",
        "%Y-%m-%d %H:%M:%S+00:00",
        "%Y-%m-%d %H:%M:%S UTC",
        "%Y/%m/%d %H:%M",
        "%d/%m/%Y %H:%M",
        "%m/%d/%Y %I:%M %p",
        "%m/%d/%y %H:%M",
        "%d.%m.%Y %H:%M:%S",
        "%d %b %Y %H:%M",
        "%B %d, %Y %H:%M",
    ],
)
def test_every_spelling_of_a_date_is_the_same_moment(read, saved, spelling):
    text = pd.DataFrame({"at": MOMENTS.dt.strftime(spelling), "x": 1}).to_csv(index=False)
    assert own_values(read(saved(text))) == SECONDS


@pytest.mark.parametrize(
    ("cells", "kind", "seconds"),
    [
        (pa.array(MOMENTS.dt.as_unit("ns")), "date", SECONDS),
        (pa.array(MOMENTS.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")), "date", SECONDS),
        (pa.array([dt.date(1970, 1, 3), dt.date(9999, 12, 31)]), "date", [172800, 253402214400]),
        (["1970-01-01T03:00+02:00", "02 Jan 1970 00:00 -01:30"], "date", [3600, 91800]),
        (["1970-02", "1970-01"], "date", [31 * 86400, 0]),
        (pa.array([dt.time(1, 2, 3)], pa.time32("s")), "time", [3723]),
        (["01:02:03", "12:15 AM"], "time", [3723, 900]),
        (pa.array([dt.timedelta(days=2, seconds=1.5)]), "duration", [172801.5]),
        (
            ["2 days 00:00:01.5", "-1 days +23:00:00", "3 days"],
            "duration",
            [172801.5, -3600, 259200],
        ),
    ],
)
def test_dates_times_and_durations(read, cells, kind, seconds):
    table = read(pa.table({"at": cells}))
    assert (kinds(table), own_values(table)) == ([kind], seconds)


def test_day_and_month_are_never_guessed(read, log):
    doubtful = pd.DataFrame({"at": ["01/02/1970", "01/03/1970"]})
    with pytest.raises(InputError, match=r"row 1, column 'at'.* several orders.*date_order"):
        read(doubtful)
    assert own_values(read(doubtful, date_order="mdy")) == [86400, 2 * 86400]
    with pytest.raises(InputError, match="'01/13/1970' does not have day and month"):
        read(pd.DataFrame({"at": ["13/01/1970", "14/01/1970", "01/13/1970"]}))

    day_first = read(pd.DataFrame({"at": ["13/01/1970"]})).layout
    assert own_values(read(pd.DataFrame({"at": ["01/13/1970"]}), like=day_first)) == [12 * 86400]
    assert not log.text
    assert own_values(read(doubtful, like=day_first)) == [31 * 86400, 59 * 86400]
    assert "in the order 'dmy'" in log.text


def test_date_that_reads_alike_in_either_order(read):
    table = read(frame := pd.DataFrame({"at": ["01/01/1970", "02/02/1970"]}))
    assert own_values(table) == own_values(read(frame, like=table.layout)) == [0, 32 * 86400]


def test_a_spreadsheets_day_numbers_are_pointed_out(read, saved, log):
    read(saved("joined,pay\n" + "".join(f"{45000 + at},{at}000\n" for at in range(40, 70))))
    assert "'joined' is read as numbers" in log.text
    assert "'pay'" not in log.text


def test_impossible_date_is_named(read):
    with pytest.raises(InputError, match="row 3, column 'at': '2023-02-30' is not a date"):
        read(pd.DataFrame({"at": ["2023-02-27", "2023-02-28", "2023-02-30"]}))


@pytest.mark.parametrize(
    ("cells", "cell"),
    [
        (["1", "2", "2", "1", "unknown"], "row 5.*'unknown'"),
        (["unknown"] * 99 + [f"{at}.5" for at in range(30)], "row 1.*'unknown'"),
        ([' "5"', ' "5"', ' "7"'], "row 1.*5.*"),
        (["$5", "$5", "€7"], "row 3.*'€7'"),
        (["5 kg", "7 kg", "unknown"], "row 3.*'unknown'"),
        ([f"{at % 30}{'a' * (at % 4 == 3)}" for at in range(99)], "row 2.*'1'"),
        (["5%", "7%", "0.5"], "row 3.*'0.5'"),
        ([f"{at % 30} kg" for at in range(99)] + ["5 lb"], "row 100.*'5 lb'"),
        ([f"{100 + at % 30}/80" for at in range(99)], "row 1.*'100/80'"),
        ([f"{at % 30}{'kM'[at % 2]}" for at in range(99)], "row 2.*'1M'"),
    ],
)
def test_number_with_stray_words_is_no_category(read, cells, cell):
    with pytest.raises(InputError, match=f"{cell} is not a number"):
        read(pd.DataFrame({"x": cells}))
    assert kinds(read(pd.DataFrame({"x": cells}), categorical=["x"])) == ["category"]


def test_numbers_below_a_long_run_of_one_word_are_no_category(read):
    frame = pd.DataFrame({"x": ["-"] * 20_000 + [f"{at}.5" for at in range(30)]})
    for source in frame, dd.from_pandas(frame, npartitions=9):
        with pytest.raises(InputError, match="'x': it holds numbers and words such as '-'"):
            read(source)
    assert kinds(read(frame, categorical=["x"])) == ["category"]
    assert kinds(read(frame.astype("category"))) == ["category"]


@pytest.mark.parametrize(
    "bands", [["[18-25]", "[26-35]"], ["[0,10]", "(10,20]"], ["[10, 20]", "[0, 10)"]]
)
def test_ranges_in_brackets_are_no_vectors(read, saved, bands):
    frame = pd.DataFrame({"age": bands, "x": 1})
    for source in frame, saved(frame.to_csv(index=False)):
        assert kinds(read(source)) == ["category", "number"]


def test_one_message_lists_every_column_at_fault(read, tmp_path):
    at = np.arange(60)
    frame = pd.DataFrame({"key": [f"K{i}" for i in at], "a": at, "b": at, "town": "Ulm"}, dtype=str)
    frame["note"] = [f"rang again about order {i % 40}" for i in at]
    frame.loc[5, "a"], frame.loc[50, "b"] = "five", "fifty"
    frame[:30].to_csv(tmp_path / "1.csv", index=False)
    frame[30:].to_csv(tmp_path / "2.csv", index=False)
    with pytest.raises(InputError, match=r"^4 columns") as error:
        read(tmp_path)
    for part in (
        "'key': nearly",
        "'note': it holds free",
        "line 7, column 'a'",
        "line 22, column 'b'",
    ):
        assert part in str(error.value)
    assert "--" not in str(error.value).replace(str(tmp_path), "")


def test_kind_of_a_column_that_starts_empty(read, saved, tmp_path):
    saved("x,why,when\n" + "1,,\n" * 20_001, "1.csv")
    saved("x,why,when\n2,,\n2,moved,2024-01-31\n", "2.csv")
    assert kinds(read(tmp_path)) == ["number", "category", "date"]


def test_typed_columns_ignore_the_options_for_text(read):
    cells = pa.array(["12.345", "0.100"]).cast(pa.decimal128(38, 18))
    assert own_values(read(pa.table({"x": cells}), decimal=",")) == [12.345, 0.1]
    assert own_values(read(pd.DataFrame({"x": [1.234, "2,5"]}), decimal=",")) == [1.234, 2.5]


def test_empty_column_of_any_type_is_gaps(read):
    table = read(pa.table({"left": pa.nulls(1, pa.timestamp("s")), "town": ["Ulm"]}))
    assert table.features.tolist() == [[0, 1, 1]]


def test_types_of_pandas(read):
    frame = pd.DataFrame(
        {
            "band": pd.cut([1, 5, 9], [0, 4, 10]),
            "month": pd.period_range("2024-01", periods=3, freq="M"),
            "children": pd.Categorical(["1", "2", "3+"]),
            "member": [True, None, False],
        }
    )
    assert kinds(read(frame)) == ["category", "date", "category", "number"]


@pytest.mark.parametrize(
    "cells",
    [
        ["[1.5, 0, -2]", "[0,0,0]", "[0.0, 4e0, 0]"],
        ["[ 1.5  0.\n -2. ]", "[0. 0. 0.]", "[0. 4. 0.]"],
        [repr(np.array(one, np.float32)) for one in VECTORS],
        [str(list(np.array(one))) for one in VECTORS],
        [str(np.array([one])) for one in VECTORS],
        [repr(np.array([one]).T) for one in VECTORS],
        ["tensor([ 1.5000,  0.0000, -2.0000])", "tensor([0., 0., 0.])", "tensor([0, 4, 0])"],
        ["{1.5,0,-2}", "{0,0,0}", "{0,4,0}"],
        ["(3,[0,2],[1.5,-2.0])", "(3,[],[])", "[0.0,4.0,0.0]"],
    ],
)
@pytest.mark.parametrize("delimiter", ",\t")
def test_vectors_in_a_cell(read, saved, cells, delimiter):
    text = pd.DataFrame({"id": [*"abc"], "v": cells}).to_csv(index=False, sep=delimiter)
    table = read(saved(text), id_column="id")
    assert np.asarray(table.features).tolist() == VECTORS
    assert not table.layout.is_mixed


def test_printed_vectors_of_whole_numbers_and_of_flags(read):
    frame = pd.DataFrame({"v": ["[1 -2]", "[3 4]"], "w": ["[ True False]", "[False  True]"]})
    assert read(frame).features.tolist() == [[1, -2, 1, 0], [3, 4, 0, 1]]


def test_spark_vectors(read, tmp_path):
    cells = [
        {"type": 0, "size": 3, "indices": [0, 2], "values": [1.5, -2]},
        {"type": 0, "size": 3, "indices": [], "values": []},
        {"type": 1, "size": None, "indices": None, "values": [0, 4, 0]},
    ]
    pq.write_table(pa.table({"v": cells}), tmp_path / "t.parquet")
    assert np.asarray(read(tmp_path / "t.parquet").features).tolist() == VECTORS
    assert read(pd.DataFrame({"v": cells[::-1]})).features.tolist() == VECTORS[::-1]


@pytest.mark.parametrize(
    ("last", "message"),
    [
        ("[1, 2]", "the list has 2 entries"),
        ("[1, ..., 3]", "cut short"),
        ("(3,[3],[1.0])", "indices do not fit"),
        ("(3,[0,1],[1.0])", "indices do not fit"),
        ("7", "'7' is not a vector"),
        (None, "the cell is empty"),
    ],
)
def test_unusable_vectors(read, last, message):
    with pytest.raises(InputError, match=f"row 2, column 'v': .*{message}"):
        read(pd.DataFrame({"v": ["[1, 2, 3]", last]}))
