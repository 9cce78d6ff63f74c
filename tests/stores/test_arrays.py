"""A user's stored array gives the values that it stands for, or an error."""

import base64
import pickle
import shutil
import struct
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import dask.config
import fsspec
import numcodecs
import numpy as np
import pytest
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from zarr.codecs import BloscCodec, BytesCodec, GzipCodec, ShardingCodec

from scalable_pot import InputError
from scalable_pot._data.matrices import open_matrix
from scalable_pot._stores.arrays import StoredMatrix, read_handle
from scalable_pot._stores.zarr_internals import refusing_short_chunks, stored_keys

VALUES = np.random.default_rng(0).normal(size=(400, 4)).round(1)
RAW_BLOSC = BloscCodec(clevel=0)  # as Blosc stores any values that it cannot compress
INDEX_FIRST = ShardingCodec(
    chunk_shape=(50, 4), codecs=[BytesCodec(), RAW_BLOSC], index_location="start"
)
FORMAT_2 = [getattr(numcodecs, name)() for name in ("Blosc", "BZ2", "LZ4", "LZMA", "Zlib")]
LAYOUTS = {
    "plain": {"compressors": None},
    "zstd": {},
    "gzip": {"compressors": GzipCodec()},
    "blosc": {"compressors": RAW_BLOSC},
    "shards": {"shards": (200, 4), "chunks": (50, 4)},
    "shards, index first": {"serializer": INDEX_FIRST, "compressors": None},
    **{f"{codec.codec_id} 2": {"zarr_format": 2, "compressors": codec} for codec in FORMAT_2},
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "rows.zarr"


def write(path, values=VALUES, **options):
    zarr.create_array(path, data=values, **{"chunks": (200, 4), **options})
    return StoredMatrix.at(str(path))


def first_chunk(path):
    return path / "0.0" if (path / ".zarray").exists() else path / "c/0/0"


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_chunk_cut_short_is_refused(path, layout, caplog):
    assert_array_equal(write(path, **LAYOUTS[layout])[150:250], VALUES[150:250])
    assert not caplog.text
    whole = first_chunk(path).read_bytes()
    for length in 0, 5, 20, len(whole) // 2, len(whole) - 9, len(whole) - 1:
        first_chunk(path).write_bytes(whole[:length])
        for rows in slice(0, 200), slice(10, 190):
            with pytest.raises(InputError, match=r"rows\.zarr.*cut short"):
                pickle.loads(pickle.dumps(StoredMatrix.at(str(path))))[rows]


@pytest.mark.parametrize("layout", ["zstd", "shards", "zlib 2"])
def test_an_array_that_lacks_whole_rows_is_refused_unless_that_is_meant(path, layout):
    write(path, **LAYOUTS[layout])
    first_chunk(path).unlink()
    for read in lambda: StoredMatrix.at(str(path)), lambda: read_handle(zarr.open_array(path), "x"):
        with pytest.raises(InputError, match=r"lacks 1 of its 2 chunks.*rows 0 to 199.*ALLOW_"):
            read()
        with dask.config.set({"scalable-pot.allow-absent-chunks": True}):
            assert_array_equal(read()[199:201], [[0] * 4, VALUES[200]])


def test_absent_chunks_beside_others_of_the_same_rows_are_counted(path, caplog):
    values = np.where([0, 0, 1, 1], VALUES, 0)
    assert_array_equal(write(path, values, chunks=(200, 2))[:], values)
    assert "lacks 2 of its 4 chunks, which read as 0" in caplog.text


def test_an_array_that_is_deleted_does_not_read_as_zeros(path):
    matrix = write(path)
    assert_array_equal(matrix[:5], VALUES[:5])
    shutil.rmtree(path)
    with pytest.raises(InputError, match="gone"):
        matrix[:5]


def test_a_task_opens_the_array_once(path, monkeypatch):
    matrix, opened, open_array = write(path), [], zarr.open_array
    assert matrix.chunks == (200, 4)
    monkeypatch.setattr(zarr, "open_array", lambda *a, **k: opened.append(a) or open_array(*a, **k))
    in_task = pickle.loads(pickle.dumps(matrix))
    assert_array_equal(np.vstack([in_task[row : row + 50] for row in range(0, 400, 50)]), VALUES)
    assert len(opened) == 1


def test_packed_numbers_are_unpacked(path):
    packed = np.round((VALUES - 2) / 0.1).astype("i2")
    matrix = write(
        path, packed, attributes={"scale_factor": 0.1, "add_offset": 2, "_FillValue": 99}
    )
    for reader in matrix, read_handle(zarr.open_array(path), "the rows"):
        assert reader.dtype == np.float64
        assert_allclose(reader[:], VALUES, atol=1e-12)


def test_unsigned_bytes_that_netcdf_stores_as_signed(path):
    matrix = write(path, np.full((2, 4), -1, "i1"), attributes={"_Unsigned": "true"})
    assert matrix[:].max() == 255


@pytest.mark.parametrize(
    ("dtype", "options"),
    [
        ("i2", {"attributes": {"_FillValue": -999, "scale_factor": 0.1}}),
        ("i2", {"attributes": {"missing_value": [-998, -999]}}),
        ("f4", {"attributes": {"_FillValue": base64.b64encode(struct.pack("<d", -999)).decode()}}),
        ("i2", {"attributes": {"_ARRAY_DIMENSIONS": "xy"}, "zarr_format": 2, "fill_value": -999}),
    ],
)
def test_a_fill_value_is_a_gap_and_no_number(path, dtype, options):
    values = (10 * VALUES).astype(dtype)
    values[321, 2] = -999
    matrix = write(path, values, **options)
    assert matrix[:300].shape == (300, 4)
    with pytest.raises(InputError, match=r"row 321 .*_FillValue"):
        matrix[300:]


def test_an_npy_file_that_is_cut_short(tmp_path):
    np.save(tmp_path / "rows.npy", VALUES)
    for location in f"{tmp_path}/rows.npy", f"memory://{tmp_path}/rows.npy":
        system, name = fsspec.url_to_fs(location)
        system.pipe_file(name, (tmp_path / "rows.npy").read_bytes()[:-8])
        with pytest.raises(InputError, match=r"rows\.npy"):
            StoredMatrix.at(location)[:]


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["<f4", ">f8", "u1", "?"])
def test_rows_of_an_npy_file(tmp_path, order, dtype):
    np.save(tmp_path / "rows[1].npy", values := np.abs(VALUES).astype(dtype, order))
    np.save(tmp_path / "rows1.npy", values[:5])
    matrix = open_matrix(tmp_path / "rows[1].npy", "x")
    for rows in np.s_[:], np.s_[7:300], np.s_[5:5], np.s_[390:999]:
        assert_array_equal(matrix[rows], values[rows])


def test_npy_files_that_match_a_pattern_are_one_matrix(tmp_path):
    for number, part in enumerate(np.split(VALUES, [1, 1, *range(40, 400, 40)])):
        np.save(tmp_path / f"{number}.npy", part)
    assert_array_equal(open_matrix(tmp_path / "*.npy", "x"), VALUES)
    np.save(tmp_path / "99.npy", VALUES[:, :3])
    with pytest.raises(InputError, match=r"99\.npy has the shape \(400, 3\)"):
        open_matrix(tmp_path / "*.npy", "x")


def test_an_npy_file_inside_an_archive(tmp_path):
    np.savez(tmp_path / "all.npz", rows=VALUES)
    assert_array_equal(open_matrix(f"zip://rows.npy::{tmp_path}/all.npz", "x")[3:9], VALUES[3:9])


def test_a_server_that_ignores_ranges_is_named(tmp_path):
    np.save(tmp_path / "rows.npy", VALUES)
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/rows.npy?signature=hunter2"
        with pytest.raises(InputError, match="ignores requests for a range") as raised:
            open_matrix(url, "x")[100:200]
        server.shutdown()
    assert "hunter2" not in str(raised.value)


def test_the_private_parts_of_zarr_are_as_we_use_them(path):
    array = zarr.create_array(path, data=VALUES, chunks=(200, 4), compressors=RAW_BLOSC)
    assert sorted(stored_keys(array)) == ["c/0/0", "c/1/0", "zarr.json"], "see zarr_internals.py"
    assert hasattr(BloscCodec, "_blosc_codec"), "Zarr decodes Blosc anew; see zarr_internals.py"
    first_chunk(path).write_bytes(first_chunk(path).read_bytes()[:-1])
    with pytest.raises(EOFError, match="Blosc header"):
        refusing_short_chunks(array)[:]
