"""Random columns, written as other tools write them, must read as the values that they hold."""

import datetime as dt
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from scalable_pot._data.tables import Layout
from scalable_pot._errors import InputError

ROWS = 60
YES_AND_NO = [
    ("yes", "no"),
    ("Y", "N"),
    ("t", "f"),
    ("TRUE", "FALSE"),
    ("1", "0"),
    ("1.0", "0.0"),
    ("WAHR", "FALSCH"),
]


@pytest.fixture(params=range(2))
def rng(request):
    return np.random.default_rng(request.param)


@pytest.fixture
def csv(saved):
    def csv(cells, sep=",", name="t.csv"):
        return saved(pd.DataFrame({"x": cells, "n": 1}).to_csv(index=False, sep=sep), name)

    return csv


@pytest.fixture
def parquet(tmp_path):
    def parquet(table, **options):
        pq.write_table(pa.table(table), tmp_path / "t.parquet", **options)
        return tmp_path / "t.parquet"

    return parquet


def moments(rng, first="2001-01-01", years=25):
    seconds = rng.integers(0, years * 365 * 86400, ROWS)
    return pd.Series(pd.Timestamp(first) + pd.to_timedelta(seconds, "s"))


def seconds(dates):
    return dates.to_numpy("datetime64[s]").astype(np.int64)


def assert_same_groups(table, cells):
    """Rows have equal features exactly where they have equal cells."""
    groups = pd.factorize(pd.Series(cells, dtype=object))[0]
    equal = (table.features[:, None] == table.features).all(axis=2)
    np.testing.assert_array_equal(equal, groups[:, None] == groups)
    assert table.layout.encodings[0].kind == "category"


# A type that the table states


@pytest.mark.parametrize(
    "levels",
    [[1, 4, 500], ["10", "11", "1.5"], [0.5, 2.5, 7.0], ["2024-01-31", "2024-02-01", "2025-01-01"]],
)
def test_a_categorical_stays_one(read, parquet, rng, levels):
    frame = pd.DataFrame({"x": pd.Categorical(rng.choice(levels, ROWS))})
    bare = pa.table(frame).replace_schema_metadata()
    for source in frame, bare, parquet(frame):
        assert_same_groups(read(source), frame.x)
    assert_same_groups(read(parquet(bare)), frame.x)


@pytest.mark.parametrize(
    "levels", [["NA", "ZA", None], ["NA", None], ["null", "nan", "?", None], ["071", "0071", "71"]]
)
def test_typed_text_is_taken_at_its_word(read, parquet, saved, rng, levels):
    frame = pd.DataFrame({"x": rng.choice(np.array(levels), ROWS)})
    lines = saved(frame.to_json(orient="records", lines=True), "t.jsonl")
    for source in frame, parquet(frame), lines:
        assert_same_groups(table := read(source), frame.x)
        np.testing.assert_array_equal(read(source, like=table.layout).features, table.features)


def test_codes_keep_their_zeros(read, csv, log, rng):
    codes = rng.choice(["071", "0071", "71", "00", "0"], ROWS)
    assert_same_groups(read(csv(codes), categorical=["x"]), codes)
    assert not log.text
    read(csv(codes[codes != "00"]))
    assert "column 'x' is read as numbers, though it has cells such as '0" in log.text


def test_many_typed_codes_are_no_numbers_with_stray_words(read, rng):
    codes = [f"{code:05}" for code in rng.integers(9980, 10_020, 10 * ROWS)]
    assert_same_groups(read(pd.DataFrame({"x": codes})), codes)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda cells: cells.cast(pa.decimal128(38, 18)),
        lambda cells: cells.cast(pa.float32()).cast(pa.float16()),
        lambda cells: cells.cast(pa.string()).cast(pa.binary()),
        lambda cells: cells.cast(pa.string()).cast(pa.binary(1)),
        lambda cells: pa.ExtensionArray.from_storage(pa.bool8(), cells),
        lambda cells: pa.ExtensionArray.from_storage(pa.opaque(cells.type, "flag", "db"), cells),
        pa.compute.run_end_encode,
    ],
)
def test_whatever_arrow_unwraps_is_a_feature_or_a_label(read_both, rng, wrap):
    x, marks = rng.integers(0, 2, (2, ROWS), np.int8)
    table = pa.table({"x": wrap(pa.array(x)), "y": wrap(pa.array(marks))})
    rows, known = read_both(table, label_column="y")
    assert rows.features[:, 0].tolist() == x[marks == 0].tolist()
    assert known.features[:, 0].tolist() == x[marks == 1].tolist()


def test_text_stored_as_bytes(read, parquet, rng):
    towns = rng.choice(["Köln", "Ulm"], ROWS)
    assert_same_groups(read(parquet({"x": pa.array(towns).cast(pa.binary())})), towns)


def test_tensors_and_nested_lists(read, parquet, rng):
    values = rng.normal(size=(ROWS, 2, 3))
    tensors, nested = pa.FixedShapeTensorArray.from_numpy_ndarray(values), pa.array(values.tolist())
    sources = [pd.DataFrame({"x": list(values)}), pa.table({"x": nested})]
    sources.append(pa.table({"x": tensors}).to_pandas(types_mapper=pd.ArrowDtype))
    for source in *sources, parquet({"x": tensors}):
        np.testing.assert_array_equal(read(source).features, values.reshape(ROWS, 6))


@pytest.mark.parametrize("frequency", ["s", "D", "W", "M", "Q"])
def test_periods_are_their_first_moment(read, parquet, rng, frequency):
    frame = pd.DataFrame({"x": moments(rng).dt.to_period(frequency)})
    for source in frame, parquet(frame):
        np.testing.assert_array_equal(read(source).features[:, 0], seconds(frame.x.dt.start_time))


def test_sparks_times_reach_the_year_9999(read, parquet, rng):
    days = [dt.datetime(year, 12, 31) for year in (9999, 1, *rng.integers(1, 9999, ROWS))]
    path = parquet({"x": days}, use_deprecated_int96_timestamps=True)
    expected = np.array(days, "datetime64[s]").astype(np.int64)
    np.testing.assert_array_equal(read(path).features[:, 0], expected)


def test_a_flipped_bit_fails_its_pages_checksum(read, parquet, rng):
    options = {"compression": "none", "use_dictionary": False, "write_page_checksum": True}
    path = parquet({"x": rng.normal(size=1000)}, **options)
    data = bytearray(path.read_bytes())
    data[rng.integers(200, 8000)] ^= 1
    path.write_bytes(data)
    with pytest.raises(InputError, match=r"t\.parquet cannot be read as Parquet.*checksum"):
        read(path)


# Text that looks like numbers


def german(value):
    return f"{value:,.2f}".translate(str.maketrans(",.", ".,"))


@pytest.mark.parametrize(
    "spell",
    [
        lambda v: f"${v:,.2f}",
        lambda v: f"{'-' * (v < 0)}£{abs(v):,.2f}",
        lambda v: f"(${-v:,.2f})" if v < 0 else f"${v:,.2f} ",
        lambda v: f" $({-v:,.2f})" if v < 0 else f" $ {v:,.2f} ",
        lambda v: f"({-v:,.2f})" if v < 0 else f"{v:,.2f}",
        lambda v: f"{abs(v):.2f}{'-' * (v < 0)}",
        lambda v: f"{german(v)}\xa0€",
        lambda v: f"R$ {german(v)}",
        lambda v: f"CHF {v:,.2f}".replace(",", "'"),
        lambda v: f"{v} USD",
        lambda v: f"{v}%",
        lambda v: f"{german(v)} %",
        lambda v: f"{v}kg",
        lambda v: f"{v} km/h",
        lambda v: f"{v} m²",
        lambda v: f"{v}°C",
        lambda v: f"{v} sq ft",
        lambda v: f"${v}/hr",
    ],
)
@pytest.mark.parametrize("sep", ",;")
def test_money_percentages_and_units(read, csv, rng, spell, sep):
    values = rng.normal(0, 3000, ROWS).round(2).tolist()
    assert read(csv([*map(spell, values)], sep)).features[:, 0].tolist() == values


def test_a_few_values_with_one_unit(read, csv):
    assert read(csv([" 1 month", " 60 months"])).features[:, 0].tolist() == [1, 60]
    assert read(csv(["$1,200", "$950"])).features[:, 0].tolist() == [1200, 950]


@pytest.mark.parametrize(
    ("first", "later"),
    [("5 kg", "5 lb"), ("5%", "0.05"), ("5%", 0.05), ("5", "5%"), ("$5", "€5"), ("5", "5 kg")],
)
def test_both_tables_have_one_unit(read, first, later):
    layout = Layout.from_fields(read(pd.DataFrame({"x": [first]})).layout.fields())
    assert read(pd.DataFrame({"x": [first]}), like=layout).features.tolist() == [[5]]
    with pytest.raises(InputError, match=f"column 'x': '{later}' is not a number"):
        read(pd.DataFrame({"x": [later]}), like=layout)


@pytest.mark.parametrize("sep", ",;\t")
@pytest.mark.parametrize(("mark", "decimal"), [",.", ".,"])
@pytest.mark.parametrize("negative", ["-{}", "({})"])
def test_a_mark_that_may_part_thousands_is_not_guessed(
    read, csv, rng, sep, mark, decimal, negative
):
    values = rng.integers(-3000, 3000, ROWS)
    cells = [(negative if v < 0 else "{}").format(f"{abs(v):,}".replace(",", mark)) for v in values]
    with pytest.raises(InputError, match=r"column 'x'.*thousands.*decimal="):
        read(csv(cells, sep))
    np.testing.assert_array_equal(read(csv(cells, sep), decimal=decimal).features[:, 0], values)


@pytest.mark.parametrize(
    "levels",
    [
        ["0", "1", "2", "3+"],
        ["1", "1", "1", "2-10", "11-50"],
        ["1", "2", "3", ">3", "unknown"],
        ["2", "3", "4", "5more"],
        ["< 1 year", "1 year", "2 years", "10+ years"],
        ["$0-$10", "$10-$20"],
        ["1st", "2nd", "3rd"],
        ["3G", "4G"],
        ["16:9", "4:3"],
        ["May", "June"],
    ],
)
def test_a_few_classes_are_a_category(read, csv, log, rng, levels):
    assert_same_groups(read(csv(cells := rng.choice(levels, ROWS))), cells)
    assert not log.text


@pytest.mark.parametrize("spelling", ["{}:0.5", "{}:1 99:1", "{{{}:0.5,99:2}}/100"])
def test_index_value_pairs_are_named(read, csv, rng, spelling):
    with pytest.raises(InputError, match=r"column 'x'.*index:value"):
        read(csv([*map(spelling.format, rng.integers(0, 5, ROWS))]))


@pytest.mark.parametrize("levels", [[f"1.{at}.0-rc" for at in range(30)], ["1 year", "18 months"]])
def test_levels_that_look_like_numbers_are_pointed_out(read, csv, log, rng, levels):
    read(csv(rng.choice(levels, 5 * ROWS)))
    assert "column 'x' is read as a category, though it has cells such as '1" in log.text


@pytest.mark.parametrize("share", [0.1, 0.9])
def test_gaps_as_statistics_packages_and_databases_write_them(read, csv, rng, share):
    gaps, dates = rng.random(ROWS) < share, moments(rng)
    for cells, gap in [
        (pd.Series(rng.normal(size=ROWS)), "."),
        (dates.dt.date, "0000-00-00"),
        (dates, "0000-00-00 00:00:00"),
        (dates, "0000-00-00 00:00:00.000"),
        (dates, "NaT"),
    ]:
        spelled, empty = (
            csv(cells.astype(str).mask(gaps, g), name=f"{bool(g)}") for g in (gap, "")
        )
        features = (read(path, missing="indicate").features for path in (spelled, empty))
        np.testing.assert_array_equal(*features)


# Text that looks like dates


@pytest.mark.parametrize(
    "spelling",
    [
        "%d%b%Y:%H:%M:%S",
        "%d-%b-%y %I:%M:%S %p",
        "%A, %B %d, %Y at %I:%M:%S %p",
        "%dth of %B %Y %H:%M:%S",
        "%a %d/%m/%Y %H:%M:%S",
        "%a %b %e %H:%M:%S %Y",
        "%a %b %d %H:%M:%S %z %Y",
        "%a %b %d %H:%M:%S %Z %Y",
        "%a, %d %b %Y %H:%M:%S %z",
        "%a %b %d %Y %H:%M:%S GMT%z (Some Standard Time)",
        "[%d/%b/%Y:%H:%M:%S %z]",
        "%Y%m%dT%H%M%S%z",
        "%Y-%m-%d %H:%M:%S %Z",
        "%Y-%m-%d %H:%M:%S %z %Z",
        "%Y-%m-%d %H:%M:%S {}",
        "%Y-%m-%dT%H:%M:%S%z[{}]",
        "%Y年%m月%d日 %H:%M:%S",
    ],
)
def test_names_and_zones(read, csv, rng, spelling):
    has_zone = any(part in spelling for part in ("%z", "%Z", "{}"))
    zone = rng.choice(["Asia/Tokyo", "Europe/Paris", "America/New_York"]) if has_zone else "UTC"
    dates = moments(rng).dt.tz_localize("UTC")
    cells = dates.dt.tz_convert(str(zone)).dt.strftime(spelling.format(zone))
    np.testing.assert_array_equal(read(csv(cells)).features[:, 0], seconds(dates))


@pytest.mark.parametrize(
    ("spelling", "cause"),
    [
        ("%Y-%m-%d %H:%M IST", "time zone"),
        ("%Y-%m-%d %H:%M Lunar Time", "time zone"),
        ("%d. Oktober %Y", "not a date"),
        ("%d de enero de %Y", "not a date"),
        ("%b-%y", "not a date"),
        ("%d-%b", "not a date"),
        ("%d-%b-%y %I.%M.%S %p", "not a date"),
    ],
)
def test_dates_that_are_not_clear_are_named(read, csv, rng, spelling, cause):
    cells = moments(rng).dt.strftime(spelling)
    with pytest.raises(InputError, match=f"line 2, column 'x': '{cells[0]}'.* {cause}"):
        read(csv(cells))


@pytest.mark.parametrize("spelling", ["%d/%m/%y", "%d-%b-%y", "%b %d, %y"])
def test_years_of_two_digits(read, csv, rng, spelling):
    for first, years in ("1945", 60), ("1975", 60):
        days = moments(rng, first, years).dt.normalize()
        table = read(csv(days.dt.strftime(spelling)))
        np.testing.assert_array_equal(table.features[:, 0], seconds(days))
    for first, years in ("1925", 80), ("2024", 30), ("1940", 20):
        cells = moments(rng, first, years).dt.strftime(spelling)
        for like in None, table.layout:
            with pytest.raises(InputError, match=r"column 'x': the year of .* either century"):
                read(csv(cells), like=like)


def test_times_with_and_without_hours(read, csv, rng):
    def stopwatch(lengths):
        return [str(dt.timedelta(seconds=int(one))).removeprefix("0:") for one in lengths]

    lengths = rng.integers(600, 7200, ROWS)
    np.testing.assert_array_equal(read(csv(stopwatch(lengths))).features[:, 0], lengths)
    with pytest.raises(InputError, match=r"line 4, column 'x': '1:00:05' has hours, minutes"):
        read(csv(stopwatch([65, 700, 3605])))
    with pytest.raises(InputError, match="'1:00:05' has hours, minutes"):
        read(csv(stopwatch([3605]), name="p.csv"), like=read(csv(stopwatch([3000, 3500]))).layout)
    for cells, expected in [
        (["09:15", "13:30:05"], [33300, 48605]),
        (["3 PM", "9:30 a.m."], [54000, 34200]),
        (["1:02.5", "59:00.0"], [62.5, 3540]),
        (["1h 30m", "PT45S"], [5400, 45]),
    ]:
        assert read(csv(cells)).features[:, 0].tolist() == expected


# Both tables mean the same


@pytest.mark.parametrize("first", [*YES_AND_NO, (True, False)])
def test_every_spelling_of_yes_and_no_is_one_value(read, csv, rng, first):
    flags = rng.random(ROWS) < 0.5
    table = read(pd.DataFrame({"x": np.where(flags, *first), "n": 1}))
    for later in YES_AND_NO:
        again = read(csv(np.where(flags, *later)), like=table.layout)
        np.testing.assert_array_equal(again.features, table.features)


def test_spellings_may_be_mixed_in_a_feature_and_in_a_label(read, read_both, csv, rng):
    flags = rng.random(ROWS) < 0.5
    cells = [rng.choice(YES_AND_NO)[0 if flag else 1] for flag in flags]
    assert_same_groups(read(csv(cells)), flags)
    assert read_both(csv(cells), label_column="x")[1].ids.tolist() == [*np.flatnonzero(flags)]
    marks = pa.array([Decimal(0), Decimal(1)], pa.decimal128(38, 18))
    assert read_both(pa.table({"x": marks, "n": [1, 2]}), label_column="x")[1].ids.tolist() == [1]


@pytest.mark.parametrize("levels", ["fnyta", "fn", ["no", "n", "se", "f", "dk"]])
def test_letters_among_other_letters_are_no_answers(read, csv, rng, levels):
    assert_same_groups(read(csv(cells := rng.choice([*levels], ROWS))), cells)


@pytest.mark.parametrize(
    ("encoding", "cells", "expected"),
    [
        ({"levels": ["f", "t"]}, ["t", "F"], [[0, 1, 0], [1, 0, 0]]),
        ({"levels": ["y", "yes"]}, ["Y", "true"], [[1, 0, 0], [0, 1, 0]]),
        ({"levels": ["0", "7"]}, ["007", "00.0", "NA"], [[0, 1, 0], [1, 0, 0], [0, 0, 1]]),
        ({"levels": [".", "5 kg"]}, [".", "5 kg"], [[1, 0, 0], [0, 1, 0]]),
        ({"levels": ["2024q1"]}, pd.period_range("2024", periods=2, freq="Q"), [[1, 0], [0, 0]]),
        ({"kind": "date", "date_order": "dmy"}, ["13/01/50"], [[2525644800, 0]]),
        ({"kind": "duration"}, ["45:10", "1:00:05"], [[162600, 0], [3605, 0]]),
        ({"kind": "number"}, pd.Categorical(["007", "8"]), [[7, 0], [8, 0]]),
    ],
)
def test_layouts_of_earlier_releases_read_new_rows_as_they_did(read, encoding, cells, expected):
    stored = {"kind": "category", "date_order": None, "levels": [], "rare": False, "periods": []}
    encodings = [{**stored, "marks_gaps": True, **encoding}]
    layout = Layout.from_fields({"names": ["x"], "fill": np.zeros(1), "encodings": encodings})
    assert read(pd.DataFrame({"x": cells}), like=layout).features.tolist() == expected


# Spellings of particular tools


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        ([" $-   ", " $1,200.50 ", " $(3.00)"], [0, 1200.5, -3]),
        (["-   €", "1.200,50 €"], [0, 1200.5]),
        (["₹1,23,456.50", "₹12,345.00", "₹999.00"], [123456.5, 12345, 999]),
        (["12,34,567", "1,234", "5"], [1234567, 1234, 5]),
    ],
)
def test_accounting_zeros_and_indian_groups(read, csv, cells, values):
    assert read(csv(cells)).features[:, 0].tolist() == values


def test_a_thousand_is_no_spelling_of_yes(read, csv):
    with pytest.raises(InputError, match="'1,000' could be a fraction or a number in the thou"):
        read(csv(["0", "1,000", "0"]))


def test_dates_without_dashes_are_pointed_out(read, csv, log, rng):
    read(csv(moments(rng).dt.strftime("%Y%m%d")))
    assert "column 'x' is read as numbers; if they are dates" in log.text
