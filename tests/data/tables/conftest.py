from dataclasses import replace

import pytest

from scalable_pot._data.blocking import gather_rows
from scalable_pot._data.tables import Columns, read_pair, read_table
from scalable_pot._execute.threads import ThreadRunner


@pytest.fixture
def runner():
    return ThreadRunner()


@pytest.fixture
def place(tmp_path, runner):
    return {"workdir": lambda: str(tmp_path / "_work"), "runner": runner}


def gathered(table, runner):
    """With its arrays in memory."""
    ids = None if table.ids is None else gather_rows(table.ids, "Test", runner)
    return replace(table, features=gather_rows(table.features, "Test", runner), ids=ids)


@pytest.fixture
def read(place, runner):
    def read(source, like=None, earlier=None, **options):
        table = read_table(source, Columns(**options), like=like, earlier=earlier, **place)
        return gathered(table, runner)

    return read


@pytest.fixture
def read_both(place, runner):
    def read_both(unlabeled, positives=None, shared_features=True, **options):
        columns = Columns(**options)
        tables = read_pair(unlabeled, positives, columns, shared_features=shared_features, **place)
        return [gathered(table, runner) for table in tables]

    return read_both


@pytest.fixture
def log(caplog):
    """All that is logged, but for the progress of passes."""
    caplog.set_level("INFO")
    with caplog.filtering(lambda record: " blocks" not in record.getMessage()):
        yield caplog


@pytest.fixture
def saved(tmp_path):
    def saved(text, name="t.csv", encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return saved
