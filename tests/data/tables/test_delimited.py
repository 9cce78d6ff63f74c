import gzip

import numpy as np
import pytest

from scalable_pot._data.limits import MAX_LINE_LENGTH
from scalable_pot._data.tables import text as text_module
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
