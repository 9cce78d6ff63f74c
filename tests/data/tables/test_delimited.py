import csv
import gzip

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from scalable_pot._data.limits import MAX_LINE_LENGTH
from scalable_pot._data.tables.text import BLOCK_LENGTH
from scalable_pot._errors import InputError

EXPECTED = [[1.5, -2], [3, 4000.25]]


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("größe,b\n1.5,-2\n3,4000.25", "utf-8-sig"),
        ("größe;b\r\n1,5;-2\r\n3;4.000,25\r\n", "cp1252"),
        ("größe\tb\r\n1.5\t-2\r\n3\t4000.25\r\n", "utf-16-le"),
        ("Report, March\n\n,größe,b\n0,1.5,-2\n,,\n\n1,3,4000.25\n\n", "utf-8"),
        ('sep=;\n"größe";"b";\n"1,5";"-2";\n"3";"4 000,25";\n', "utf-8"),
        ("Sizes,\ngröße,b\n1.5,-2\n3,4000.25\n", "utf-8"),
        ("Keys,Sizes,\n,größe,b\n0,1.5,-2\n1,3,4000.25\n", "utf-8"),
        ("# größe b\n1.5e0 -2\n3 4000.25\n", "utf-8"),
    ],
)
def test_files_as_people_save_them(read, saved, text, encoding):
    table = read(saved(text, encoding=encoding))
    assert table.layout.names == ("größe", "b")
    assert np.asarray(table.features).tolist() == EXPECTED


def test_whole_numbers_turn_fractional_a_million_rows_in(read, saved):
    rows = 1_100_000
    path = saved("a;b\n" + "1000;2000\n" * rows + "0,5;2,25\n")
    assert path.stat().st_size > BLOCK_LENGTH
    features = np.asarray(read(path).features)
    assert features.shape == (rows + 1, 2)
    assert (features[:-1] == [1000, 2000]).all()
    assert features[-1].tolist() == [0.5, 2.25]


def filler(length):
    """Rows of an id and a number, which end this many characters short of the first block."""
    rows = ("i" * 99_997 + ",0\n") * (BLOCK_LENGTH // 100_000)
    return "id,x\n" + rows[len("id,x\n") + length :]


@pytest.mark.parametrize("before", [33, 58])
@pytest.mark.parametrize("quote", ['""', '\\"'])
def test_quoted_ids_survive_any_block_boundary(read, saved, before, quote):
    ids = ['5" nail', "a", "b", "two\nlines", "gap\n\n,\nhere", 'say "x",\ny', "007"]
    cells = ['"' + name.replace('"', quote) + '"' for name in ids]
    text = "".join(f"{cell},{at}\n\n" for at, cell in enumerate(cells))
    table = read(saved(filler(before) + text), id_column="id")
    assert table.ids[80:].tolist() == ids
    assert table.features[80:, 0].tolist() == list(range(len(ids)))


def test_stray_quotes_do_not_swallow_rows(read, saved):
    with pytest.raises(InputError, match="line 3: a quote"):
        read(saved('id,x\na,1\n"b,2\nc,3\n"d,4\ne,5\n'), id_column="id")


@pytest.mark.parametrize(
    ("last", "message"),
    [
        ("1,oops", "line 502, column 'b': 'oops' is not a number"),
        ("1,", "line 502, column 'b': the cell is empty"),
        ("inf,1", "line 502, column 'a': the value is infinite"),
        ("1,2,3", "line 502 has 4 cell"),
        ('1,"2,5"', "line 502, column 'b': '2,5' does not use the decimal mark"),
    ],
)
def test_fault_in_a_late_block_is_located(read, saved, last, message):
    row = "1.5,2," + "z" * (BLOCK_LENGTH // 490) + "\n"
    with pytest.raises(InputError, match=message):
        read(saved("a,b,note\n" + row * 500 + last + ",z"), exclude=["note"])


def test_totals_are_not_a_row(read, saved):
    with pytest.raises(InputError, match="line 4 holds totals"):
        read(saved("id,x\na,1\nb,2\nTotal,3\n"), id_column="id")


def test_flags_settle_what_is_ambiguous(read, saved):
    path = saved("2019;2020\n1.234;2\n")
    assert np.asarray(read(path, header=1, decimal=",").features).tolist() == [[1234, 2]]
    assert np.asarray(read(path, header=0, decimal=".").features)[1].tolist() == [1.234, 2]


def test_gzip_that_is_cut_short(read, tmp_path):
    (tmp_path / "t.csv.gz").write_bytes(gzip.compress(b"a,b\n" + b"1,2\n" * 1000)[:-10])
    with pytest.raises(InputError, match="cut short"):
        read(tmp_path / "t.csv.gz")


def test_line_limit(read, saved):
    with pytest.raises(InputError, match="line 2 is longer than the limit"):
        read(saved("a,b\n" + "1" * MAX_LINE_LENGTH + ",2\n"))


@pytest.mark.parametrize(
    "text",
    [
        "     a       b\n   1.5    -2.0  \n   3.0 4000.25\n",
        "      1.50     -2.00\n      3.00   4000.25\n",
        "     a        b\n0  1.5    -2.00\n1  3.0  4000.25\n",
        "a ,   b\n1.5 ,  -2\n3   , 4000.25\n",
        "1.5\x01-2\n3\x014000.25\n",
    ],
)
def test_padded_columns(read, saved, text):
    assert np.asarray(read(saved(text)).features).tolist() == EXPECTED


def test_two_spaces_may_enclose_an_empty_cell(read, saved):
    table = read(saved("a b c\n1  3\n4 5 6\n"), missing="mean")
    assert np.asarray(table.features).tolist() == [[1, 5, 3], [4, 5, 6]]


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_an_assumed_encoding_is_named_however_late_it_shows(read, saved, log, encoding):
    path = saved("id,x\n" + "plain,1\n" * 40_000 + "Zoë,2\n", encoding=encoding)
    assert np.asarray(read(path, id_column="id").ids)[-1] == "Zoë"
    assert ("1252; if that is wrong, pass Columns(encoding=" in log.text) == (encoding == "cp1252")


def test_the_given_encoding_is_used(read, saved, log):
    table = read(saved("id,x\nŁódź,2\n", encoding="cp1250"), id_column="id", encoding="cp1250")
    assert np.asarray(table.ids).tolist() == ["Łódź"]
    assert not log.text


@pytest.mark.parametrize("codec", ["gzip", "bz2", "zstd"])
def test_compressed_in_several_members(read, tmp_path, codec):
    with open(tmp_path / "t", "wb") as file:
        for text in b"a,b\n1.5,-2\n", b"3,4000.25\n":
            sink = pa.BufferOutputStream()
            with pa.CompressedOutputStream(sink, codec) as stream:
                stream.write(text)
            file.write(sink.getvalue())
    assert np.asarray(read(tmp_path / "t").features).tolist() == EXPECTED


def test_file_of_one_line(read, saved):
    with pytest.raises(InputError, match="line 1 has 200,000 cells"):
        read(saved(",".join(["1.5"] * 200_000)))


def random_frame(seed, rows=40):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(rows, 3)).round(4), columns=["a", "b", "c"])
    return frame, rng


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("sep", ",\t")
def test_rows_are_numbered_as_pandas_does(read, saved, tmp_path, seed, sep):
    frame, rng = random_frame(seed)
    for name, half in ("1.csv", frame[:20]), ("2.csv", frame[20:]):
        header, *lines = half.to_csv(index=False, sep=sep).splitlines()
        for other in rng.choice(["", "  ", 2 * sep, sep.join(['""'] * 3), header], 8):
            lines.insert(rng.integers(len(lines) + 1), other)
        saved("\n".join([header, *lines, 2 * sep, ""]), name)
    theirs = pd.concat([pd.read_csv(path, sep=sep) for path in sorted(tmp_path.glob("*.csv"))])
    table = read(tmp_path / "*.csv")
    np.testing.assert_array_equal(table.features, frame)
    np.testing.assert_array_equal(table.ids, np.flatnonzero(theirs.a.notna() & (theirs.a != "a")))


@pytest.mark.parametrize("width", [2, 3])
@pytest.mark.parametrize("mark", ["", "\ufeff"])
def test_joined_files_repeat_their_header(read, saved, width, mark):
    cells = np.random.default_rng(width).choice([*"pqr"], (40, width))
    frame = pd.DataFrame(cells, columns=["plan", "area", "shop"][:width])
    text = mark + frame[:20].to_csv(index=False) + mark
    table = read(saved(text + frame[20:].to_csv(index=False, quoting=csv.QUOTE_ALL)))
    np.testing.assert_array_equal(table.features, read(frame).features)
    with pytest.raises(InputError, match="line 22 repeats the header in another order"):
        read(saved(text + frame.iloc[20:, ::-1].to_csv(index=False)))


@pytest.mark.parametrize("sep", " \t,")
@pytest.mark.parametrize("width", [1, 3])
def test_row_names_of_r(read, saved, sep, width):
    frame, rng = random_frame(0)
    subset = frame.iloc[rng.permutation(40)[:25], :width].rename(str)
    options = {"sep": sep, "index_label": False}
    quoted = saved(subset.to_csv(quoting=csv.QUOTE_NONNUMERIC, **options))
    if width > 1:
        np.testing.assert_array_equal(read(quoted).features, subset)
        named = subset.rename("gene{}".format).to_csv(**options)
        np.testing.assert_array_equal(read(saved(named)).features, subset)
    with pytest.raises(InputError, match="header"):
        read(saved(subset.to_csv(**options)))


@pytest.mark.parametrize("ids", [range(1, 41), [f"c{at}" for at in range(40)], ["p", "q"] * 20])
@pytest.mark.parametrize(("first", "options"), [("user_id", {}), ("who", {"id_column": "who"})])
def test_a_header_that_lacks_its_last_name(read, saved, ids, first, options):
    text = f"{first},a,b\n" + random_frame(0)[0].set_axis(ids).to_csv(header=False)
    with pytest.raises(InputError, match="header on line 1 has 3 names, and the rows have 4"):
        read(saved(text), **options)


@pytest.mark.parametrize("header", [None, 0])
@pytest.mark.parametrize(
    ("remark", "sep"),
    [
        ("Exported on Monday\n", ","),
        ("# made by a script, run 5\n# seed: 7\n\n", ","),
        ("# made by a little script\n", " "),
        ("Results\n", ";"),
        ("Run of 31 January\n", "\t"),
    ],
)
def test_a_remark_above_a_table_with_no_header(read, saved, remark, sep, header):
    frame, _ = random_frame(0)
    table = read(saved(remark + frame.to_csv(index=False, header=False, sep=sep)), header=header)
    assert table.layout.names is None
    np.testing.assert_array_equal(table.features, frame)


def test_a_remark_makes_no_header_of_a_row_of_text(read, saved):
    with pytest.raises(InputError, match="cannot tell whether line 1"):
        read(saved("a remark here\nred,big\nblue,small\nred,small\nblue,big\n"))


def test_money_is_no_header(read, saved):
    assert read(saved("mean,25%,75%\n1,2,3\n")).layout.names == ("mean", "25%", "75%")
    assert read(saved("$5,7%\n$6,8%\n")).features.tolist() == [[5, 7], [6, 8]]
    with pytest.raises(InputError, match="cannot tell whether line 1"):
        read(saved("5 kg,7 m\n6 kg,8 m\n"))


def as_spark(cell):
    """It quotes only where it must, and then escapes backslashes too."""
    if not set(cell) & set('",\n'):
        return cell
    return '"' + cell.replace("\\", "\\\\").replace('"', '\\"') + '"'


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize(
    ("sep", "letters", "spell"),
    [
        (",", '"\\,\nab', lambda cell: '"' + cell.replace('"', '""') + '"'),
        (",", '"\\,\nab', as_spark),
        ("\t", '",ab', lambda cell: cell.rstrip('"') + "!" if cell[0] == '"' else cell),
    ],
    ids=["doubled", "escaped", "bare"],
)
def test_quotes_as_each_writer_has_them(read, saved, seed, sep, letters, spell):
    rng = np.random.default_rng(seed)
    ids = ["".join(rng.choice([*letters], rng.integers(1, 6))) for _ in range(40)]
    lines = [f"{spell(name)}{sep}{at}\n" for at, name in enumerate(ids)]
    table = read(saved(f"id{sep}x\n" + "".join(lines)), id_column="id")
    assert table.features[:, 0].tolist() == list(range(40))
    assert table.ids.tolist() == (ids if sep == "," else [*map(spell, ids)])


def test_two_bare_quotes_do_not_enclose_rows(read, saved):
    table = read(saved('id\tx\n"a\t1\nb\t2\n5"\t3\n'), id_column="id")
    assert table.ids.tolist() == ['"a', "b", '5"']


def test_an_endless_line_is_refused_before_it_is_read(read, tmp_path):
    member = gzip.compress(b"1" * 10**7, compresslevel=1)
    (tmp_path / "t.csv.gz").write_bytes(4 * member + b"what comes later is never reached")
    with pytest.raises(InputError, match="line 1 is longer than the limit"):
        read(tmp_path / "t.csv.gz")


def test_bytes_that_belie_the_first_block_name_the_option(read, saved):
    path = saved(filler(0) + "Zoë,2\n", encoding="cp1252")
    with pytest.raises(InputError, match=r"cannot be read as text.*Columns\(encoding="):
        read(path, id_column="id")
    assert read(path, id_column="id", encoding="cp1252").ids[-1] == "Zoë"


@pytest.mark.parametrize("index", [False, True])
def test_a_repeated_header_of_numbers_is_no_row(read, saved, index):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 4)))
    table = read(saved(2 * frame.to_csv(index=index)))
    np.testing.assert_array_equal(table.features, np.vstack([frame, frame]))


@pytest.mark.parametrize(
    "text", ["plan,area\n----,----\np,q\nq,p\n", " plan | area\n------+-----\n p | q\n q | p\n"]
)
def test_a_rule_under_the_header_is_no_row(read, saved, text):
    assert read(saved(text)).features.tolist() == [[1, 0, 0, 1], [0, 1, 1, 0]]


def test_a_repeated_header_may_have_another_case(read, saved):
    clean = read(saved("Plan,area\nx,u\ny,v\nx,v\n")).features
    joined = read(saved("Plan,area\nx,u\ny,v\nPLAN,Area\nx,v\n")).features
    np.testing.assert_array_equal(joined, clean)
    np.testing.assert_array_equal(read(saved("İsim,ad\nx,u\ny,v\nİsim,ad\nx,v\n")).features, clean)
    assert len(read(saved("A,B\nx,u\na,b\n"), header=1).features) == 2


def test_a_header_that_is_repeated_in_one_column_could_be_data(read, saved):
    with pytest.raises(InputError, match="line 4 repeats the header, or else the file has none"):
        read(saved("plan\nx\ny\nplan\nx\n"))
    assert len(read(saved("plan\nx\ny\nplan\nx\n"), header=0).features) == 5


@pytest.mark.parametrize("sep", ",;\t")
def test_euros_with_one_point_are_not_guessed(read, saved, sep):
    euros = saved("price,n\n8.859 €,1\n12.100 €,2\n".replace(",", sep))
    for like in None, read(pd.DataFrame({"price": [950], "n": 1})).layout:
        with pytest.raises(InputError, match="could be a fraction or a number in the thousands"):
            read(euros, like)
        assert read(euros, like, decimal=",").features[:, 0].tolist() == [8859, 12100]
    fuel = saved("price,n\n1.859 €,1\n1.79 €,2\n".replace(",", sep))
    assert read(fuel).features[:, 0].tolist() == [1.859, 1.79]
