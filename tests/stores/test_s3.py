"""An object store that is slow, away or misnamed: moto on loopback, with dummy credentials."""

import os
import socket
import threading
import time
import uuid

import dask.config
import fsspec
import numpy as np
import pandas as pd
import pytest
import zarr

from scalable_pot import InputError, RunError, solve_pu
from scalable_pot._stores.arrays import StoredMatrix
from scalable_pot._stores.folder import Folder
from scalable_pot._stores.workspace import Lease
from tests.results.test_export import export_store

s3fs = pytest.importorskip("s3fs")
moto = pytest.importorskip("moto.server")
serving = pytest.importorskip("werkzeug.serving")

ROWS, KNOWN = np.arange(10.0)[:, None], np.array([[0.0], [1.0]])
LABELS = [1, 1] + [0] * 8


class Server:
    """`intercept` sees each request first, and may answer it with a status and an error code."""

    def __init__(self):
        self._moto = moto.DomainDispatcherApplication(lambda _: moto.create_backend_app("s3"))
        self.intercept = lambda request: None
        self._server = serving.make_server("127.0.0.1", 0, self._answer, threaded=True)
        self.port = self._server.port
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()

    def stop(self):
        self._server.shutdown()
        self._server.server_close()

    def _answer(self, request, respond):
        if (refusal := self.intercept(request)) is None:
            return self._moto(request, respond)
        respond(refusal[0], [])
        body = f"<Error><Code>{refusal[1]}</Code></Error>".encode()
        return [] if request["REQUEST_METHOD"] == "HEAD" else [body]


@pytest.fixture(scope="module")
def running():
    server = Server()
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        for name, value in {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.port}",
            "AWS_ACCESS_KEY_ID": "dummy",
            "AWS_SECRET_ACCESS_KEY": "dummy",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "AWS_MAX_ATTEMPTS": "1",
            "no_proxy": "127.0.0.1",
        }.items():
            patch.setenv(name, value)
        patch.setitem(fsspec.config.conf, "s3", {})
        patch.setattr(s3fs.S3FileSystem, "retries", 1)
        s3fs.S3FileSystem.clear_instance_cache()
        yield server
        s3fs.S3FileSystem.clear_instance_cache()
    server.stop()


@pytest.fixture
def server(running):
    yield running
    running.intercept = lambda request: None


@pytest.fixture
def bucket(server):
    s3fs.S3FileSystem().mkdir(name := uuid.uuid4().hex)
    return f"s3://{name}"


def lease_on(bucket, seconds):
    with dask.config.set({"scalable-pot.lease-seconds": seconds}):
        return Lease(Folder.at(f"{bucket}/lease"), "the output")


def is_put(request):
    return request["REQUEST_METHOD"] == "PUT"


def test_a_write_that_lands_late_does_not_bring_back_a_lost_lease(server, bucket):
    stalled, landing = threading.Event(), threading.Event()

    def stall_one_write(request):
        if is_put(request) and not stalled.is_set():
            stalled.set()
            landing.wait(30)

    first, second = lease_on(bucket, 0.3), lease_on(bucket, 0.3)
    first.acquire()
    server.intercept = stall_one_write
    assert stalled.wait(30)
    second.acquire()
    landing.set()
    while len(Folder.at(f"{bucket}/lease").names()) < 3:  # a claim and two heartbeats
        time.sleep(0.01)
    assert (first.is_ours(), second.is_ours()) == (False, True)
    second.release()
    with pytest.raises(RunError, match="took over"):
        first.verify()
    first.release()
    assert not Folder.at(bucket).files()


def test_of_two_claims_on_a_free_lease_the_late_one_is_refused(server, bucket):
    late, early = lease_on(bucket, 30), lease_on(bucket, 30)

    def let_the_other_go_first(request):
        if is_put(request):
            server.intercept = lambda request: None
            early.acquire()

    server.intercept = let_the_other_go_first
    with pytest.raises(InputError, match="another run is writing"):
        late.acquire()
    assert early.is_ours()
    early.release()


def test_a_store_without_conditional_writes_still_serves(server, bucket):
    refusal = "501 Not Implemented", "NotImplemented"
    server.intercept = lambda request: refusal if "HTTP_IF_NONE_MATCH" in request else None
    lease = lease_on(bucket, 30)
    lease.acquire()
    assert lease.is_ours()
    lease.release()


@pytest.mark.parametrize("order", "CF")
def test_rows_of_an_npy_file_are_read_by_range(bucket, order):
    values = np.arange(40.0).reshape(10, 4)
    with fsspec.open(f"{bucket}/rows.npy", "wb") as file:
        np.save(file, np.asarray(values, order=order))
    assert StoredMatrix.at(f"{bucket}/rows.npy")[2:5].tolist() == values[2:5].tolist()


@pytest.mark.parametrize("refusal", [("400 Bad Request", "ExpiredToken"), ("403 Forbidden", "403")])
def test_credentials_that_expire_are_not_taken_for_damage(server, bucket, refusal):
    zarr.create_array(f"{bucket}/rows.zarr", data=ROWS)
    server.intercept = lambda request: refusal if "/c/0" in request["PATH_INFO"] else None
    with pytest.raises(RunError, match="credentials have expired"):
        solve_pu(f"{bucket}/rows.zarr", KNOWN, 0.2)


def test_what_a_refused_delete_leaves_is_reported_and_cleared_later(server, bucket, caplog):
    refusal, out = ("403 Forbidden", "AccessDenied"), f"{bucket}/run[1].zarr"
    Folder.at(f"{bucket}/run1.zarr").write("zarr.json", {})
    server.intercept = lambda request: refusal if request["REQUEST_METHOD"] == "DELETE" else None
    assert np.asarray(solve_pu(ROWS, KNOWN, 0.2, out=out).labels).tolist() == LABELS
    assert "Could not delete" in caplog.text
    server.intercept = lambda request: None
    with dask.config.set({"scalable-pot.lease-seconds": 0.3}):
        assert np.asarray(solve_pu(ROWS, KNOWN, 0.2, out=out).labels).tolist() == LABELS
    assert Folder.at(bucket).names() == ["run1.zarr", "run[1].zarr"]


def test_parts_go_to_the_top_of_a_bucket(bucket):
    for _ in range(2):
        solve_pu(ROWS, KNOWN, 0.2).export(f"{bucket}/")
    assert Folder.at(bucket).files() == ["labels-00000.parquet"]


def test_a_mistyped_bucket_is_not_created(bucket, tmp_path):
    solve_pu(ROWS, KNOWN, 0.2, out=tmp_path)
    for place in "labels.csv", "labels/":
        with pytest.raises(InputError, match="cannot export"):
            export_store(tmp_path, f"{bucket}x/{place}")
    with pytest.raises(InputError, match="cannot write"):
        solve_pu(ROWS, KNOWN, 0.2, out=f"{bucket}x/run.zarr")
    assert f"{bucket[5:]}x" not in s3fs.S3FileSystem().ls("", refresh=True)


def test_an_outage_is_a_run_error_and_the_run_resumes(server, bucket, caplog):
    def hang_up(request):
        request["werkzeug.socket"].shutdown(socket.SHUT_RDWR)
        return "503 Service Unavailable", "NeverDelivered"

    def go_away(request):
        if is_put(request) and "/store/" in request["PATH_INFO"]:
            server.intercept = hang_up

    rows, out = f"{bucket}/rows.csv", f"{bucket}/run.zarr"
    pd.DataFrame({"x": ROWS[:, 0]}).to_csv(rows, index=False)
    server.intercept = go_away
    with pytest.raises(RunError, match=r"object store failed.*again to resume"):
        solve_pu(rows, KNOWN, 0.2, out=out)
    server.intercept = lambda request: None
    with (
        dask.config.set({"scalable-pot.lease-seconds": 0.3}),
        caplog.at_level("INFO", "scalable_pot"),
    ):
        assert np.asarray(solve_pu(rows, KNOWN, 0.2, out=out).labels).tolist() == LABELS
    assert "Resuming" in caplog.text

    export_store(out, f"{bucket}/labels/")
    assert Folder.at(f"{bucket}/labels").files() == ["labels-00000.parquet"]
    with pytest.raises(InputError, match="would write into the input"):
        export_store(out, rows.replace("s3:", "s3a:"))
    assert Folder.at(bucket).names() == ["labels", "rows.csv", "run.zarr"]
