import dask
import pytest

from scalable_pot._data.tables import Columns, read_table


@pytest.fixture
def compute():
    return lambda stage, tasks: list(dask.compute(*tasks, scheduler="sync"))


@pytest.fixture
def read(tmp_path, compute):
    def read(source, reader=read_table, like=None, **options):
        work, extra = str(tmp_path / "_work"), {"like": like} if like else {}
        return reader(source, Columns(**options), workdir=lambda: work, compute=compute, **extra)

    return read


@pytest.fixture
def saved(tmp_path):
    def saved(text, name="t.csv", encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return saved
