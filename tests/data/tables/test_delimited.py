import gzip
import zipfile

import numpy as np
import pyarrow as pa
import pytest

from scalable_pot._data.limits import MAX_LINE_LENGTH
from scalable_pot._data.tables import delimited as text_module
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
    assert path.stat().st_size > text_module.BLOCK_LENGTH
    features = np.asarray(read(path).features)
    assert features.shape == (rows + 1, 2)
    assert (features[:-1] == [1000, 2000]).all()
    assert features[-1].tolist() == [0.5, 2.25]


@pytest.mark.parametrize("block", [16, 23, 1000])
def test_quoted_ids_survive_any_block_boundary(read, saved, monkeypatch, block):
    ids = ["a", "b", "c", "d", '5" nail', "two\nlines", "gap\n\n,\nhere", 'say "x",\ny', "007"]
    cells = [name if "\n" not in name else '"' + name.replace('"', '""') + '"' for name in ids]
    path = saved("id,x\n" + "".join(f"{cell},{at}\n\n" for at, cell in enumerate(cells)))
    monkeypatch.setattr(text_module, "BLOCK_LENGTH", block)
    table = read(path, id_column="id")
    assert np.asarray(table.ids).tolist() == ids
    assert np.asarray(table.features).ravel().tolist() == list(range(len(ids)))


def test_stray_quotes_do_not_swallow_rows(read, saved):
    with pytest.raises(InputError, match="line 3: a quote"):
        read(saved('id,x\na,1\n"b,2\nc,3\n"d,4\ne,5\n'), id_column="id")


@pytest.mark.parametrize(
    ("last", "message"),
    [
        ("1,oops", "line 502, column 'b': 'oops' is not a number"),
        ("1,", "line 502, column 'b': the cell is empty"),
        ("inf,1", "line 502, column 'a': the value is infinite"),
        ("1,2,3", "line 502 has 3 cell"),
        ('1,"2,5"', "line 502, column 'b': '2,5' does not use the decimal mark"),
    ],
)
def test_fault_in_a_late_block_is_located(read, saved, monkeypatch, last, message):
    monkeypatch.setattr(text_module, "BLOCK_LENGTH", 1500)
    with pytest.raises(InputError, match=message):
        read(saved("a,b\n" + "1.5,2\n" * 500 + last))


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


def test_workbook_is_refused(read, tmp_path):
    with zipfile.ZipFile(tmp_path / "t.xlsx", "w") as archive:
        archive.writestr("sheet.xml", "<sheet/>")
    with pytest.raises(InputError, match=r"workbook.* CSV"):
        read(tmp_path / "t.xlsx")
