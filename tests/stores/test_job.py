"""What happens to the output folder, whatever the solver does."""

import errno
import itertools
import json
import subprocess
import sys
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor

import dask.config
import pytest
import zarr

from scalable_pot import InputError, RunError
from scalable_pot._job import start_job
from scalable_pot._stores.folder import Folder
from scalable_pot._stores.output import read_attributes
from scalable_pot._stores.workspace import MARKER, short_hash

FORMAT = "scalable_pot.result"


@pytest.fixture(autouse=True)
def short_lease():
    with dask.config.set({"scalable-pot.lease-seconds": 1}):
        yield


@pytest.fixture(params=["disk", "object store"])
def parent(request, tmp_path):
    folder = Folder.at(str(tmp_path) if request.param == "disk" else f"memory://{uuid.uuid4().hex}")
    yield folder
    folder.delete_all()


@pytest.fixture
def out(parent):
    return (parent / "run.zarr").url


def job_at(out, *, workdir=None, overwrite=False, inputs=()):
    return start_job(out=out, workdir=workdir, overwrite=overwrite, client=None, inputs=inputs)


def write(out, value, *, name="labels", then=None, **options):
    """Returns whether there was work to do."""
    with job_at(out, **options) as job:
        job.workdir()
        if job.begin({"method": {"seed": value}}):
            return False
        group = zarr.open_group(job.building, mode="a")
        group.require_array(name, shape=(4,), chunks=(2,), dtype="i4")[:] = value
        if then is not None:
            raise then
        job.finish({"format": FORMAT, "format_version": 1})
    return True


def stored(out):
    read_attributes(out, FORMAT)
    return zarr.open_group(out, mode="r")["labels"][:].tolist()


def test_a_finished_run_leaves_only_its_store_and_is_not_repeated(parent, out):
    assert write(out, 1)
    assert not write(out, 1)
    assert stored(out) == [1, 1, 1, 1]
    assert all(name.startswith("run.zarr/") for name in parent.files())


def test_other_settings_are_refused_by_name_unless_overwriting(out):
    write(out, 1)
    with pytest.raises(InputError, match=r"a finished run.*method\.seed was 1 and is now 2"):
        write(out, 2)
    assert stored(out) == [1, 1, 1, 1]
    write(out, 2, overwrite=True)
    assert stored(out) == [2, 2, 2, 2]


def test_an_interrupted_run_is_unfinished_and_guards_its_work(out):
    with pytest.raises(KeyboardInterrupt):
        write(out, 1, then=KeyboardInterrupt())
    with pytest.raises(InputError, match="is unfinished"):
        stored(out)
    with pytest.raises(InputError, match="an unfinished run"):
        write(out, 2)
    with job_at(out) as job:
        assert not job.begin({"method": {"seed": 1}})
        assert zarr.open_group(job.building)["labels"][0] == 1


def test_overwriting_starts_from_nothing(out):
    with pytest.raises(KeyboardInterrupt):
        write(out, 1, name="stale", then=KeyboardInterrupt())
    write(out, 2, overwrite=True)
    assert list(zarr.open_group(out)) == ["labels"]


def test_the_old_store_outlives_a_failed_replacement(out):
    write(out, 1)
    with pytest.raises(RunError, match="the disk is full"):
        write(out, 2, overwrite=True, then=OSError(errno.ENOSPC, "No space left on device"))
    assert stored(out) == [1, 1, 1, 1]


def test_a_promotion_resumes_from_every_step(parent, monkeypatch):
    def interrupting(operation):
        def step(*arguments):
            if next(steps) == last:
                raise KeyboardInterrupt
            return operation(*arguments)

        return step

    outcomes = set()
    for last in itertools.count():
        out, steps = (parent / f"{last}.zarr").url, itertools.count()
        write(out, 1)
        with monkeypatch.context() as patch:
            for name in "transfer", "delete", "delete_all":
                patch.setattr(Folder, name, interrupting(getattr(Folder, name)))
            try:
                write(out, 2, overwrite=True)
                break
            except KeyboardInterrupt:
                pass
        with dask.config.set({"scalable-pot.lease-seconds": 0.05}), job_at(out):
            outcomes.add(tuple(stored(out)))
    assert outcomes == {(1, 1, 1, 1), (2, 2, 2, 2)}


def test_files_that_a_user_put_in_the_store_are_kept(out):
    write(out, 1, name="old")
    zarr.open_group(out).create_array("mine", shape=(1,), dtype="i4")[:] = 7
    for name in "notes.json", "old/notes.json":
        Folder.at(out).write(name, {"keep": True})
    write(out, 2, overwrite=True)
    files = Folder.at(out).files()
    assert {"notes.json", "mine/c/0", "mine/zarr.json"} <= set(files)
    assert [name for name in files if name.startswith("old/")] == ["old/notes.json"]
    with pytest.raises(InputError, match=r"mine.* is in the way"):
        write(out, 3, name="mine", overwrite=True)
    assert stored(out) == [2, 2, 2, 2]


@pytest.mark.parametrize("name", ["run.zarr/zarr.json", "run.zarr", "run.zarr.unfinished/mine"])
def test_what_is_not_ours_is_never_replaced(parent, out, name):
    folder, _, file = name.rpartition("/")
    (parent / folder if folder else parent).write(file, {"attributes": {"format": "theirs"}})
    with pytest.raises(InputError, match=r"run\.zarr"):
        write(out, 1, overwrite=True)
    assert parent.files() == [name]


def test_an_output_may_not_hold_an_input(out):
    write(out, 1)
    with pytest.raises(InputError, match="holds the input"):
        write(out, 2, overwrite=True, inputs=[f"{out}/labels"])


def test_bad_input_leaves_no_litter(tmp_path):
    with pytest.raises(InputError, match="row 3"):
        write(tmp_path / "new/run.zarr", 1, workdir=tmp_path, then=InputError("row 3"))
    assert not list(tmp_path.iterdir())


def test_an_input_that_goes_missing_late_costs_no_finished_work(out):
    def attempt(work, then=None):
        with job_at(out) as job:
            job.begin({})
            (value,) = job.runner.remember("work", work, lambda *fields: fields)
            if then is not None:
                raise then
            return value

    with pytest.raises(InputError, match="unreadable"):
        attempt(lambda: (1,), then=InputError("unreadable"))
    assert attempt(lambda: (2,)) == 1


def test_scratch_data_lasts_until_success_and_spares_its_neighbours(tmp_path):
    out, workdir = tmp_path / "run.zarr", Folder.at(str(tmp_path / "scratch"))
    workdir.write("mine.json", {})
    with pytest.raises(KeyboardInterrupt):
        write(out, 1, workdir=workdir.url, then=KeyboardInterrupt())
    assert len(workdir.names()) == 2
    write(out, 1, workdir=workdir.url)
    assert workdir.names() == ["mine.json"]


def test_a_second_live_run_is_refused_and_does_no_harm(out):
    with job_at(out) as job:
        job.begin({})
        with pytest.raises(InputError, match="another run is writing"):
            write(out, 2, overwrite=True)
        zarr.open_group(job.building).create_array("labels", shape=(1,), dtype="i4")[:] = 1
        job.finish({"format": FORMAT, "format_version": 1})
    assert stored(out) == [1]


def test_of_runs_that_start_together_one_goes_on(tmp_path):
    together, decided = threading.Barrier(3), threading.Barrier(3)

    def contend(_):
        together.wait()
        try:
            with job_at(tmp_path / "run.zarr"):
                decided.wait()
                return True
        except InputError:
            decided.wait()
            return False

    with ThreadPoolExecutor(3) as pool:
        assert sum(pool.map(contend, range(3))) == 1


def test_a_run_that_lost_its_lease_does_not_promote(tmp_path):
    out = tmp_path / "run.zarr"
    with dask.config.set({"scalable-pot.lease-seconds": 1000}), job_at(out) as suspended:
        suspended.begin({})
        with dask.config.set({"scalable-pot.lease-seconds": 0.1}):  # over before the first beat
            write(out, 2, overwrite=True)
        with pytest.raises(RunError, match="another run took over"):
            suspended.finish({"format": FORMAT, "format_version": 1})
    assert stored(out) == [2, 2, 2, 2]


@pytest.mark.parametrize("has_marker", [True, False], ids=["a late kill", "a late task"])
def test_what_is_left_beside_a_finished_store_is_cleared(parent, out, has_marker):
    write(out, 1, workdir=(parent / "work").url)
    left = Folder.at(f"{out}.unfinished")
    (left / "run-0123456789ab/checkpoint").write("0.npz", {})
    if has_marker:
        left.write(MARKER, {})
        (left / "scratch").write("staged", {})
        (parent / f"work/scalable-pot-{short_hash(out)}").write("staged", {})
    with job_at(out, workdir=(parent / "work").url) as job:
        assert job.begin({"method": {"seed": 1}})
    assert all(name.startswith("run.zarr/") for name in parent.files())


@pytest.mark.parametrize("name", ["run[1].zarr", "run?.zarr", "*.zarr"])
def test_no_name_is_read_as_a_pattern(parent, name):
    neighbour = (parent / "run1.zarr").url
    write(neighbour, 1)
    with pytest.raises(KeyboardInterrupt):
        write(neighbour, 2, overwrite=True, then=KeyboardInterrupt())
    before = parent.sizes()
    for value in 2, 3:
        write((parent / name).url, value, overwrite=True)
    assert stored((parent / name).url) == [3, 3, 3, 3]
    assert {file: size for file, size in parent.sizes().items() if "run1" in file} == before
    assert sorted({file.split("/")[0] for file in parent.files() if "run1" not in file}) == [name]


def test_a_disk_that_fills_at_the_claim_is_not_taken_for_another_run(tmp_path):
    script = (
        "import resource, signal, sys\n"
        "from scalable_pot._stores.folder import Folder\n"
        "from scalable_pot._stores.workspace import Lease\n"
        "signal.signal(signal.SIGXFSZ, signal.SIG_IGN)\n"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (10, 10))\n"
        "Lease(Folder.at(sys.argv[1]), 'the output').acquire()"
    )
    ended = subprocess.run([sys.executable, "-B", "-c", script, tmp_path], capture_output=True)
    assert f"[Errno {errno.EFBIG}]".encode() in ended.stderr.splitlines()[-1]
    assert not Folder.at(str(tmp_path)).files()


def test_reading_says_what_is_wrong(tmp_path):
    out = tmp_path / "run.zarr"
    with pytest.raises(InputError, match="does not exist"):
        stored(out)
    write(out, 1)
    with pytest.raises(InputError, match="is a result, not a cost store"):
        read_attributes(out, "scalable_pot.costs")
    with pytest.raises(InputError, match="is not a result"):
        stored(out / "labels")
    metadata = json.loads((out / "zarr.json").read_text())
    metadata["attributes"]["format_version"] = 2
    (out / "zarr.json").write_text(json.dumps(metadata))
    with pytest.raises(InputError, match=r"format version 2.*upgrade"):
        stored(out)


def test_a_job_on_threads_does_not_import_distributed():
    script = (
        "import sys; from scalable_pot._job import start_job\n"
        "with start_job(out=None, workdir=None, overwrite=False, client=None) as job:\n"
        "    print(type(job.runner).__name__, 'distributed' in sys.modules)"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert printed.split() == ["ThreadRunner", "False"]
