"""Test hosts: network namespaces on one bridge, with no route to anywhere else."""

import os
import shutil
import signal
import subprocess
import sys
import time
import uuid
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

PATH = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
PATIENCE = 300


@dataclass
class Host:
    """Runs programs with none of the caller's settings or credentials."""

    name: str
    address: str
    folder: Path
    cleanup: ExitStack

    def run(self, *command, check=True, cwd=None, **environment):
        call = self._call(command, cwd, environment)
        done = subprocess.run(**call, capture_output=True, timeout=PATIENCE)
        assert not (check and done.returncode), done.stdout + done.stderr
        return done

    def start(self, *command, **environment):
        """Start a service, and return its log."""
        log = self.folder / f"{Path(command[0]).name}.log"
        with log.open("w") as file:
            call = self._call(command, None, environment)
            process = subprocess.Popen(**call, stdout=file, stderr=file)
        self.cleanup.callback(process.wait)
        self.cleanup.callback(self._kill_everything)
        return log

    def wait_for(self, *command, **environment):
        """Repeat a command until it succeeds and prints something."""
        deadline = time.monotonic() + PATIENCE / 3
        while True:
            done = self.run(*command, check=False, **environment)
            if not done.returncode and done.stdout.strip():
                return done.stdout
            assert time.monotonic() < deadline, f"{command}: {done.stderr} (see {self.folder})"
            time.sleep(0.5)

    def wait_for_port(self, port):
        self.wait_for("ss", "-Hltn", f"sport = {port}")

    def open_ports(self):
        """The ports that listen beyond loopback."""
        sockets = (line.split()[3] for line in self.run("ss", "-Hltn").stdout.splitlines())
        return {int(at.rpartition(":")[2]) for at in sockets if not at.startswith("127.")}

    def _call(self, command, cwd, environment):
        basics = {"PATH": PATH, "HOME": self.folder, "LANG": "C.UTF-8", "OMP_NUM_THREADS": "1"}
        return {
            "args": ["ip", "netns", "exec", self.name, *command],
            "env": basics | environment,
            "cwd": cwd or self.folder,
            "stdin": subprocess.DEVNULL,
            "text": True,
        }

    def _kill_everything(self):
        for process in _ip(f"netns pids {self.name}").split():
            with suppress(ProcessLookupError):
                os.kill(int(process), signal.SIGKILL)


def _ip(arguments):
    return subprocess.check_output(["ip", *arguments.split()], text=True)


@pytest.fixture(scope="session")
def need():
    def need(*programs):
        for program in programs:
            if not shutil.which(program, path=PATH):
                pytest.skip(f"{program} is not on PATH")

    return need


@pytest.fixture(scope="session")
def deploy(pytestconfig):
    return pytestconfig.rootpath / "deploy"


@pytest.fixture(scope="module")
def new_host(need, tmp_path_factory):
    need("ip", "ss", "unshare")
    if subprocess.run(["unshare", "--net", "true"], capture_output=True).returncode:
        pytest.skip("making network namespaces takes root")
    prefix, hosts = f"pot-{uuid.uuid4().hex[:8]}", []

    def new_namespace(role):
        _ip(f"netns add {prefix}-{role}")
        cleanup.callback(_ip, f"netns delete {prefix}-{role}")
        return f"{prefix}-{role}"

    def new_host(role):
        name, number = new_namespace(role), len(hosts) + 1
        _ip(f"-n {switch} link add name port{number} type veth peer name eth0 netns {name}")
        _ip(f"-n {switch} link set dev port{number} master switch up")
        _ip(f"-n {name} address add 10.77.0.{number}/24 dev eth0")
        _ip(f"-n {name} link set dev eth0 up")
        _ip(f"-n {name} link set dev lo up")
        hosts.append(Host(name, f"10.77.0.{number}", tmp_path_factory.mktemp(role), cleanup))
        return hosts[-1]

    with ExitStack() as cleanup:
        switch = new_namespace("switch")
        _ip(f"-n {switch} link add name switch up type bridge")
        yield new_host


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    """A folder with unlabeled/ and positives.csv, 30 % of the former being like the latter."""
    folder, random = tmp_path_factory.mktemp("data"), np.random.default_rng(0)

    def table(rows, share):
        values = random.normal(size=(rows, 8)) + (random.random((rows, 1)) < share)
        return pd.DataFrame(values, columns=list("abcdefgh"))

    (folder / "unlabeled").mkdir()
    for number in range(6):
        table(10_000, 0.3).to_parquet(folder / "unlabeled" / f"part-{number}.parquet")
    table(200, 1).to_csv(folder / "positives.csv", index=False)
    return folder


@pytest.fixture(scope="session")
def expected_labels(data):
    """The labels of a run in this process."""
    from scalable_pot import solve_pu

    labels = np.asarray(solve_pu(data / "unlabeled", data / "positives.csv", 0.3).labels)
    assert labels.sum() == 18_000
    return labels
