import os
import socket
import sys

import numpy as np
import pandas as pd
import pytest
import zarr

pytestmark = pytest.mark.deploy

SETTINGS = """
ClusterName=test
SlurmctldHost={node}(127.0.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SlurmdParameters=config_overrides
NodeName={node} NodeAddr=127.0.0.1 CPUs=2 RealMemory=8192
PartitionName=all Nodes=ALL Default=YES
"""


@pytest.fixture(scope="module")
def slurm(need, new_host):
    """A one-node Slurm, and the environment that points at it."""
    need("munged", "slurmctld", "slurmd", "sbatch", "openssl")
    host = new_host("slurm")
    folder, node = host.folder, socket.gethostname().partition(".")[0]
    (folder / "slurm.conf").write_text(SETTINGS.format(folder=folder, node=node))
    # No control group is used, but slurmd stops if it has to look for their version.
    (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
    (folder / "spool").mkdir()
    (folder / "munge.key").touch(0o600)
    (folder / "munge.key").write_bytes(os.urandom(128))
    files = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed")]
    # --force, because pytest's folders are closed to other users.
    host.start("munged", "--foreground", "--force", f"--socket={folder}/munge.socket", *files)
    host.wait_for("ls", "munge.socket")
    environment = {"SLURM_CONF": folder / "slurm.conf"}
    host.start("slurmctld", "-D", **environment)
    host.start("slurmd", "-D", **environment)
    host.wait_for("sinfo", "--noheader", "--states=idle", "--Node", **environment)
    return host, environment


@pytest.fixture
def submit(slurm, deploy, data, tmp_path):
    host, environment = slurm

    def submit(*flags):
        options = "--wait", "--ntasks=2", "--output=job.log", deploy / "label.sbatch"
        arguments = data / "unlabeled", data / "positives.csv", "--out=run.zarr", *flags
        done = host.run(
            "sbatch",
            *options,
            *arguments,
            check=False,
            cwd=tmp_path,
            INTERFACE="eth0",
            **environment,
        )
        return done.returncode, (tmp_path / "job.log").read_text()

    return submit


def test_batch_script(submit, tmp_path, expected_labels):
    status, log = submit("--prior=0.3", "--export=labels.csv")
    assert status == 0, log
    assert log.count("Register worker addr: tls://") == 2
    np.testing.assert_array_equal(pd.read_csv(tmp_path / "labels.csv").label, expected_labels)
    assert sorted(os.listdir(tmp_path)) == ["job.log", "labels.csv", "run.zarr"]


def test_batch_script_ends_with_the_status_of_the_command(submit, tmp_path):
    status, log = submit("--prior=7")
    assert status == 2, log
    assert os.listdir(tmp_path) == ["job.log"]


def test_jobqueue_example(slurm, deploy, data, tmp_path, expected_labels):
    pytest.importorskip("dask_jobqueue")
    host, environment = slurm
    host.run(deploy / "make-certificates.sh", tmp_path / "tls")
    script = sys.executable, deploy / "jobqueue.py", data / "unlabeled", data / "positives.csv"
    flags = "--prior=0.3", "--out=run.zarr", "--jobs=2", "--interface=eth0"
    host.run(*script, *flags, cwd=tmp_path, DASK_CONFIG=tmp_path / "tls/dask.yaml", **environment)
    np.testing.assert_array_equal(zarr.open_array(tmp_path / "run.zarr/labels"), expected_labels)
    assert any("Registered to" in log.read_text() for log in tmp_path.glob("slurm-*.out"))
    assert not host.run("squeue", "--noheader", "--states=running,pending", **environment).stdout
