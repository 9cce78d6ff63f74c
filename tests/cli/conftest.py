import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from scalable_pot._cli import main


@pytest.fixture
def files(tmp_path, monkeypatch):
    """Tables in the working directory, in which the first 60 of 200 rows are plainly positive."""
    monkeypatch.chdir(tmp_path)
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.normal(size=(220, 3)), columns=["a", "b", "c"])
    table.iloc[:80] += 10
    table.insert(0, "id", [f"{number:03}" for number in range(220)])
    table[20:].to_csv("all.csv", index=False)
    table[:20][["c", "a", "b"]].to_csv("known.csv", index=False)
    table.assign(known=table.index < 20).to_parquet("marked.parquet")
    np.save("all.npy", table.iloc[20:, 1:].to_numpy())
    np.save("known.npy", table.iloc[:20, 1:].to_numpy())
    return tmp_path


@pytest.fixture
def command(files):
    """Runs a command line in this process, on threads."""

    def run(line):
        arguments = line.split()
        if arguments[0] != "report" and "--scheduler" not in line:
            arguments += ["--workers", "0"]
        return CliRunner().invoke(main, arguments, catch_exceptions=False)

    return run


@pytest.fixture
def summary(command):
    def run(line):
        outcome = command(f"{line} --json")
        assert outcome.exit_code == 0, outcome.stderr
        return json.loads(outcome.stdout)

    return run
