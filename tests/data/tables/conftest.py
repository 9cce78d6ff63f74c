import dask
import pytest

from scalable_pot._data.tables import Columns, read_pair, read_table


@pytest.fixture
def compute():
    return lambda stage, tasks: list(dask.compute(*tasks, scheduler="sync"))


@pytest.fixture
def read(tmp_path, compute):
    def read(source, like=None, **options):
        work = str(tmp_path / "_work")
        columns = Columns(**options)
        return read_table(source, columns, workdir=lambda: work, compute=compute, like=like)

    return read


@pytest.fixture
def read_both(tmp_path, compute):
    def read_both(unlabeled, positives=None, shared_features=True, **options):
        place = {"workdir": lambda: str(tmp_path / "_work"), "compute": compute}
        columns = Columns(**options)
        return read_pair(unlabeled, positives, columns, shared_features=shared_features, **place)

    return read_both


@pytest.fixture
def log(caplog):
    caplog.set_level("INFO")
    return caplog


@pytest.fixture
def saved(tmp_path):
    def saved(text, name="t.csv", encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return saved
