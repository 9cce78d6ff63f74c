"""The manual's three examples, each run from an empty folder as a user would."""

import subprocess
import sys
from pathlib import Path

import pandas as pd

EXAMPLES = Path(__file__).parents[1] / "docs" / "examples"


def run(name, folder):
    words = [sys.executable, EXAMPLES / f"{name}.py"]
    done = subprocess.run(words, cwd=folder, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stderr
    return done


def test_the_call_list(tmp_path):
    log = run("call_list", tmp_path).stderr
    first, second = (pd.read_csv(tmp_path / f"week{week}.csv") for week in (1, 2))
    assert len(first) == len(second) == 150
    assert not set(first.customer) & set(second.customer)
    assert (pd.concat([first, second]).leaving == "yes").mean() > 0.5
    assert first.reasons.str.match("contract = Monthly|months|complaints|bill").mean() > 0.9
    assert log.count("Warning") == 1
    assert "'bill'" in log.split("Warning")[1]


def test_the_training_data(tmp_path):
    lines = [line.split() for line in run("training_data", tmp_path).stdout.splitlines()[1:]]
    accuracy = {words[0]: float(words[-1]) for words in lines}
    assert accuracy["cover"] > max(accuracy["refine"], 0.9)


def test_the_cluster_job(tmp_path):
    done = run("cluster_job", tmp_path)
    assert "exit status 143" in done.stdout
    assert "Resuming" in done.stderr
    assert (tmp_path / "scaling" / "scaling.md").exists()
