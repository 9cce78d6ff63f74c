import socket

import numpy as np
import pytest

LABEL = "label all.npy known.npy --prior 0.3 --out run.zarr"


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def assert_fails(outcome, status, words):
    assert (outcome.exit_code, outcome.stdout) == (status, "")
    errors = [line for line in outcome.stderr.splitlines() if line.startswith("Error: ")]
    assert errors == outcome.stderr.splitlines()[-1:]
    assert words in errors[0]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        (f"{LABEL} --prior 1.5", "prior"),
        (f"{LABEL} --prior most", "--prior"),
        (f"{LABEL} --noise 0.8", "noise"),
        (f"{LABEL} --metric straight", "metric"),
        (f"{LABEL} --option speed=9", "keys are tol"),
        (f"{LABEL} --option tol=tight", "tol"),
        (f"{LABEL} --only-positives", "needs --export"),
        (f"{LABEL} --top 5", "--top needs --export"),
        (f"{LABEL} --export best.csv --with reason", "reason"),
        (f"{LABEL} --export best.csv --with probability", "needs --refine"),
        (f"{LABEL} --cover --method sliced", "exact method"),
        ("label all.npy known.npy --out run.zarr", "--prior SHARE, --count N or both"),
        ("label all.npy known.npy --count 201 --out run.zarr", "only 200 rows"),
        ("predict run.zarr all.npy --out new.zarr --export new.csv --with match", "no match"),
        (f"{LABEL} --export labels.xlsx", "labels.xlsx"),
        (f"{LABEL} --costs all.npy", "takes the place"),
        (f"{LABEL} --workers 1 --scheduler-file scheduler.json", "only one"),
        (f"{LABEL} --out all.csv --overwrite", "is a file"),
        (f"{LABEL} --out . --overwrite", "holds the input"),
        (f"{LABEL} --out all.csv/run.zarr", "cannot write"),
        ("label all.npy --prior 0.3 --out run.zarr", "POSITIVES"),
        ("label absent.npy known.npy --prior 0.3 --out run.zarr", "absent.npy"),
        ("label holed.npy known.npy --prior 0.3 --out run.zarr", "row 7, column 2"),
        ("label narrow.npy known.npy --prior 0.3 --out run.zarr", "2 columns"),
        ("label all.csv known.csv --prior 0.3 --out run.zarr --id-column name", "name"),
        ("label all.csv known.csv --prior 0.3 --out run.zarr --export all.csv", "write into"),
        ("label --costs all.npy --prior 0.3 --out run.zarr --scale rank", "needs features"),
        ("export run.zarr labels.csv", "does not exist"),
        ("predict all.csv all.npy --out new.zarr", "is not a result"),
        ("report run.zarr", "does not exist"),
    ],
)
def test_bad_input_is_one_line_and_changes_no_file(command, files, line, words):
    rows = np.load("all.npy")
    np.save("narrow.npy", rows[:, :2])
    rows[7, 2] = np.nan
    np.save("holed.npy", rows)
    before = contents(files)
    assert_fails(command(line), 2, words)
    assert contents(files) == before


@pytest.mark.parametrize("damage", ["missing", "truncated"])
def test_a_damaged_result_is_refused_until_it_is_overwritten(command, files, small_blocks, damage):
    command(LABEL)
    chunk = files / "run.zarr/labels/c/2"
    chunk.write_bytes(chunk.read_bytes()[:-3])
    if damage == "missing":
        chunk.unlink()
    for line in LABEL, "export run.zarr labels.csv", "predict run.zarr all.npy --out new.zarr":
        assert_fails(command(line), 2, "is damaged")
    assert command(f"{LABEL} --overwrite").exit_code == 0


def test_a_prediction_does_not_replace_its_result(command):
    command(LABEL)
    assert_fails(command("predict run.zarr all.npy --out run.zarr --overwrite"), 2, "the input")


def test_missing_s3_credentials_are_one_line(command, script):
    errors = pytest.importorskip("botocore.exceptions")
    script.fail(errors.NoCredentialsError(), at=0)
    assert_fails(command(LABEL), 1, "credentials")


def test_an_absent_scheduler_times_out(command):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{deaf.getsockname()[1]}"
        assert_fails(command(f"{LABEL} --scheduler {address} --wait 0.2"), 1, "cannot reach")
    assert_fails(command(f"{LABEL} --scheduler-file absent.json --wait 0.2"), 1, "absent.json")
