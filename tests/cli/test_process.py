"""The command as a real process, with the local cluster that it starts."""

import json
import os
import signal
import subprocess
import sys

import psutil
import pytest

import scalable_pot
from tests.failures.testbed import TIMEOUT, until

COMMAND = [sys.executable, "-m", "scalable_pot"]


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_help_and_version_import_nothing_heavy():
    def run(*arguments):
        line = [sys.executable, "-X", "importtime", *COMMAND[1:], *arguments]
        return subprocess.run(line, capture_output=True, text=True, check=True)

    imported = {line.split("|")[-1].strip() for line in run("label", "--help").stderr.splitlines()}
    assert "click" in imported
    assert not imported & {"numpy", "numba", "dask", "ot"}
    assert run("--version").stdout == f"scalable-pot {scalable_pot.__version__}\n"


def test_the_demo_uses_the_scheduler_in_the_environment_and_can_be_repeated(client, summary):
    def count_events(dask_scheduler):
        return len(dask_scheduler.get_events("all"))

    before = client.run_on_scheduler(count_events)
    environment = {**os.environ, "DASK_SCHEDULER_ADDRESS": client.scheduler.address}
    printed = json.loads(subprocess.check_output([*COMMAND, "demo", "--json"], env=environment))
    assert client.run_on_scheduler(count_events) > before
    assert printed["accuracy"] > 0.85
    assert printed["gap"] <= 1e-6
    assert summary("demo")["cost"] == printed["cost"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=str)
def test_a_local_cluster_is_on_loopback_and_ends_with_the_command(files, number):
    line = [*COMMAND, "label", "all.npy", "known.npy", "--prior=0.3", "--out=run", "--workers=1"]
    with psutil.Popen(line, stderr=subprocess.PIPE, text=True, start_new_session=True) as command:
        for logged in command.stderr:
            if "blocks" in logged:
                break
        command.suspend()
        children = command.children(recursive=True)
        sockets = [each for process in (command, *children) for each in process.net_connections()]
        if number == signal.SIGINT:  # a terminal sends it to the whole group
            os.killpg(command.pid, number)
        else:
            command.send_signal(number)
        command.resume()
        rest = command.stderr.read()
        status = command.wait(TIMEOUT)
    assert {each.laddr.ip for each in sockets if each.status == "LISTEN"} == {"127.0.0.1"}
    assert status == (-number if number == signal.SIGKILL else 128 + number)
    assert "Traceback" not in rest
    assert children
    until(lambda: all(map(has_ended, children)))
