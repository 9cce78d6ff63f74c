"""One random table must read alike from every format and place, and other formats are named."""

import gzip
import json
import pickle
import sqlite3
import tarfile
import zipfile
from contextlib import closing
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import fsspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from fsspec.implementations.memory import MemoryFileSystem
from scipy import io, sparse
from sklearn.datasets import dump_svmlight_file

from scalable_pot._data.tables import is_table
from scalable_pot._data.tables.text import BLOCK_LENGTH
from scalable_pot._errors import InputError


@pytest.fixture(params=range(2))
def frame(request):
    rng = np.random.default_rng(request.param)
    return pd.DataFrame(
        {
            "id": [f"2024-01-{day:02}" for day in range(1, 31)],
            "size": np.where(rng.random(30) < 0.2, np.nan, rng.normal(size=30)),
            "town": rng.choice(["Köln", "Ulm"], 30),
            "vector": rng.normal(size=(30, 3)).tolist(),
        }
    )


@pytest.fixture
def assert_reads_as(read):
    def assert_reads_as(source, frame):
        assert is_table(source)
        found, expected = (read(table, id_column="id") for table in (source, frame))
        np.testing.assert_array_equal(found.features, expected.features)
        np.testing.assert_array_equal(found.ids, expected.ids)

    return assert_reads_as


def json_lines(frame, gap=None):
    """A gap is null, NaN as Python writes it, or a key left out."""
    records = frame.astype(object).where(frame.notna(), gap).to_dict("records")
    return "".join(json.dumps({k: v for k, v in one.items() if v != ""}) + "\n" for one in records)


def write_stream(frame, path):
    table = pa.table(frame)
    with pa.ipc.new_stream(path, table.schema) as writer:
        writer.write_table(table, max_chunksize=7)


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("t.jsonl", lambda frame, path: path.write_text(json_lines(frame))),
        ("t.ndjson", lambda frame, path: path.write_text(json_lines(frame, np.nan))),
        ("part-0.json.gz", lambda f, path: path.write_bytes(gzip.compress(json_lines(f).encode()))),
        ("000000_0", lambda frame, path: path.write_text(json_lines(frame))),
        ("t.feather", pd.DataFrame.to_feather),
        ("t.arrow", write_stream),
        ("000000_0", write_stream),
    ],
)
def test_a_file_or_a_folder_of_each_format(assert_reads_as, frame, tmp_path, name, write):
    (folder := tmp_path / "run[1]").mkdir()
    write(frame, folder / name)
    for source in folder / name, folder, folder / "*":
        assert_reads_as(source, frame)


def test_keys_that_some_lines_lack(read, saved):
    path = saved('{"a": 1}\n\n{"b": 2.5, "a": 3}\n', "t.jsonl")
    assert read(path, missing="indicate").features.tolist() == [[1, 2.5, 1], [3, 2.5, 0]]
    with pytest.raises(InputError, match="line 1, column 'b': the cell is empty"):
        read(path)


def test_ids_beyond_64_bits_stay_whole_in_json(read, saved):
    path = saved(f'{{"id": {2**64 + 1}, "a": 1}}\n{{"id": 7, "a": 2}}\n', "t.jsonl")
    assert read(path, id_column="id").ids.tolist() == [str(2**64 + 1), "7"]


@pytest.mark.parametrize(
    ("last", "outcome"),
    [
        ('{"a": 2.5}', None),
        ('{"a": "many"}', "line 10, column 'a': 'many' is not a number"),
        ('{"a": 2', "line 10 is not JSON Lines"),
        ("[2]", "line 10 is not JSON Lines"),
        ('{"a": 2, "b": 3}', "the key 'b' only after line"),
    ],
)
def test_json_that_changes_after_the_first_block(read, saved, last, outcome):
    line = json.dumps({"a": 1, "note": "z" * (BLOCK_LENGTH // 8)}) + "\n"
    path = saved(9 * line + last, "t.jsonl")
    if outcome is None:
        assert read(path, exclude=["note"]).features[:, 0].tolist() == [1] * 9 + [2.5]
    else:
        with pytest.raises(InputError, match=outcome):
            read(path, exclude=["note"])


def test_a_folder_that_hugging_face_saved(assert_reads_as, read, frame, tmp_path, log):
    notes = {"info": {"features": {"label": {"names": ["a", "b"], "_type": "ClassLabel"}}}}
    table = pa.table(frame.assign(label=[0, 1] * 15))
    table = table.replace_schema_metadata({"huggingface": json.dumps(notes)})
    (folder := tmp_path / "set" / "train").mkdir(parents=True)
    write_stream(table[:12], folder / "data-00000-of-00002.arrow")
    write_stream(table[12:], folder / "data-00001-of-00002.arrow")
    for name in "state.json", "dataset_info.json", "../dataset_dict.json":
        (folder / name).write_text("{}")
    expected = frame.assign(label=pd.Categorical([0, 1] * 15))
    assert_reads_as(folder, expected)
    assert not log.text
    write_stream(table, folder / "cache-5f1c.arrow")
    assert_reads_as(folder, expected)
    with pytest.raises(InputError, match="give the folder of one split"):
        read(tmp_path / "set")


def test_an_arrow_stream_that_is_cut_short(read, frame, tmp_path):
    write_stream(frame, path := tmp_path / "t.arrow")
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(InputError, match="cannot be read as Arrow"):
        read(path, id_column="id")


def test_tables_inside_a_zip(assert_reads_as, frame, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with zipfile.ZipFile("d.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("t.parquet", frame.to_parquet())
        archive.writestr("parts/2.csv", frame[:9].to_csv(index=False))
        archive.writestr("parts/10.csv", frame[9:].to_csv(index=False))
    for inside in "t.parquet", "parts", "parts/*.csv":
        assert_reads_as(f"zip://{inside}::d.zip", frame)


def test_a_name_with_brackets_is_that_file(assert_reads_as, frame, tmp_path):
    for root in str(tmp_path), f"memory://{tmp_path.name}":
        system, folder = fsspec.url_to_fs(root)
        for name, rows in ("t[1].csv", frame), ("t1.csv", frame[:5]):
            system.pipe_file(f"{folder}/{name}", rows.to_csv(index=False).encode())
        assert_reads_as(f"{root}/t[1].csv", frame)


def test_a_url_with_a_query(assert_reads_as, read, frame, tmp_path):
    frame.to_csv(tmp_path / "t.csv", index=False)
    frame.to_parquet(tmp_path / "t.parquet")
    (tmp_path / "export").write_text(json_lines(frame))
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        root = f"http://127.0.0.1:{server.server_port}"
        try:
            for name in "t.csv", "export":
                assert_reads_as(f"{root}/{name}?key=a/b=c&as=x.zarr", frame)
            with pytest.raises(InputError, match="does not send ranges"):
                read(f"{root}/t.parquet?key=1")
        finally:
            server.shutdown()


class OneFolderOnly(MemoryFileSystem):
    """A bucket that refuses all but one folder, in the way that gcsfs does."""

    protocol = "onefolder"

    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(path.removeprefix("onefolder://"))

    def ls(self, path, *args, **options):
        return super().ls(self._allowed(path), *args, **options)

    def info(self, path, **options):
        return super().info(self._allowed(path), **options)

    def exists(self, path, **options):
        return super().exists(self._allowed(path), **options)

    def _allowed(self, path):
        if "/mine" not in path:
            raise OSError(f"Forbidden: {path}")
        return path


def test_folders_above_a_table_need_not_be_readable(assert_reads_as, frame):
    fsspec.register_implementation("onefolder", OneFolderOnly, clobber=True)
    fsspec.filesystem("memory").pipe_file("/bucket/team/mine/0.parquet", frame.to_parquet())
    for source in "", "/*.parquet":
        assert_reads_as(f"onefolder://bucket/team/mine{source}", frame)


def write_zip(member, path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(member, "a,b\n1,2\n")


def write_tar(path):
    with tarfile.open(path, "w:gz") as archive:
        archive.addfile(tarfile.TarInfo("t.csv"))


def write_database(path):
    with closing(sqlite3.connect(path)) as database:
        database.execute("create table t (a)")


@pytest.mark.parametrize(
    ("message", "write"),
    [
        ("a workbook; save the table as CSV", partial(write_zip, "xl/workbook.xml")),
        ("a zip archive; .* 'zip://table.csv::", partial(write_zip, "t.csv")),
        ("a tar archive", write_tar),
        ("an SQLite database", write_database),
        ("LIBSVM", lambda path: dump_svmlight_file(np.eye(3) / 3, [1, -1, 1], str(path))),
        ("LIBSVM", lambda p: dump_svmlight_file(np.ones((3, 4)), [1, 0, 1], str(p), comment="x")),
        ("Matrix Market", lambda path: io.mmwrite(path.open("wb", 0), sparse.eye(3))),
        ("MATLAB", lambda path: io.savemat(path, {"x": np.eye(3)}, appendmat=False)),
        ("Stata", lambda path: pd.DataFrame({"a": [1]}).to_stata(path)),
        ("ORC", lambda path: pd.DataFrame({"a": [1]}).to_orc(path)),
        ("a pickle", lambda path: path.write_bytes(pickle.dumps([1]))),
        ("ARFF", lambda path: path.write_text("% notes\n\n@RELATION iris\n@DATA\n1,2\n")),
        ("HTML", lambda path: pd.DataFrame({"a": [1]}).to_html(path)),
        ("JSON", lambda path: pd.DataFrame({"a": [1]}).to_json(path, orient="records")),
    ],
)
def test_other_formats_are_refused_by_name(read, tmp_path, message, write):
    write(tmp_path / "t.csv")
    with pytest.raises(InputError, match=rf"t\.csv is .*{message}"):
        read(tmp_path / "t.csv")


@pytest.mark.parametrize(
    "text", ["ORCID,x\n1,2\n", "PK,xl/s\n1,2\n", "1 12:30 13:45\n2 9:10 9:55\n"]
)
def test_a_table_may_start_like_another_format(read, saved, text):
    assert read(saved(text)).features[0, 0] == 1
