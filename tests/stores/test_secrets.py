"""A URL's password, token or signature is in nothing that we print or store."""

import traceback

import fsspec
import numpy as np
import pytest

from scalable_pot import InputError, RunError, open_result, solve_pu
from scalable_pot._errors import log, redact


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("sftp://me:hunter2@host/u.csv is gone", "sftp://me:***@host/u.csv is gone"),
        ("s3://key:a/b@c@bucket/u.csv", "s3://key:***@bucket/u.csv"),
        ("no file '/me:hunter2@site/u.csv'", "no file '/me:***@site/u.csv'"),
        ("https://token@host/u.csv", "https://***@host/u.csv"),
        ("read https://host/u.csv?sig=a%2F&se=1: 403", "read https://host/u.csv?***: 403"),
        ("zip://u.csv::https://host/d.zip?sig=a", "zip://u.csv::https://host/d.zip?***"),
    ],
)
def test_errors_and_the_log_hide_secrets(text, shown, caplog):
    log.warning("%s", text)
    assert {str(InputError(text)), str(RunError(text)), *caplog.messages} == {shown}


@pytest.mark.parametrize(
    "text",
    [
        "abfs://container@account.dfs.core.windows.net/day=1/part-?.csv",
        "http://host:8080/@me/u.csv",
        "s3://bucket/?/day=1/u.csv",
        "row 3 has 'me@example.org' at 12:30, or is it a=1?",
    ],
)
def test_other_text_stays_as_it_is(text):
    assert redact(text) == text


def test_neither_a_traceback_nor_a_store_holds_a_password(tmp_path):
    url = "memory://me:" + "hunter2@site/u.npy"
    with pytest.raises(InputError, match=r"u\.npy does not exist") as raised:
        solve_pu(url, [[0.0]], 0.5)
    assert "hunter2" not in "".join(traceback.format_exception(raised.value))
    with fsspec.open(url, "wb") as file:
        np.save(file, np.ones((2, 1)))
    solve_pu(url, [[0.0]], 0.5, out=tmp_path / "run.zarr")
    assert "hunter2" not in (tmp_path / "run.zarr/zarr.json").read_text()
    with pytest.raises(InputError, match="a URL with a password"):
        open_result(tmp_path / "run.zarr").export(tmp_path / "l.csv", extra=["all"])
    with pytest.raises(InputError, match=r"v\.npy does not exist") as raised:
        open_result(tmp_path / "run.zarr").predict(url.replace("u.npy", "v.npy"))
    assert "hunter2" not in "".join(traceback.format_exception(raised.value))
