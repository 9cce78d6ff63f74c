"""The Compose file's commands on hosts that share only a network and an object store."""

import json
import re
import shlex
import sys

import numpy as np
import pandas as pd
import pytest
import yaml

pytestmark = pytest.mark.deploy

LABEL = "scalable-pot", "label", "s3://bucket/unlabeled/", "s3://bucket/positives.csv"
OWN_DISK = "sh", "-c", 'mount -t tmpfs tmpfs "$TMPDIR" && cd "$TMPDIR" && exec "$@"', "sh"


class Cluster:
    def __init__(self, new_host, deploy, data, scratch):
        self.client, self.store, self.scheduler = map(new_host, ("client", "store", "scheduler"))
        self.workers = [new_host("worker1"), new_host("worker2")]
        self.client.run(deploy / "make-certificates.sh", "tls")
        self.environment = {
            "AWS_ACCESS_KEY_ID": "dummy",
            "AWS_SECRET_ACCESS_KEY": "dummy",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_ENDPOINT_URL": f"http://{self.store.address}:5000",
            "DASK_CONFIG": self.client.folder / "tls" / "dask.yaml",
            "DASK_SCHEDULER_ADDRESS": f"tls://{self.scheduler.address}:8786",
            "TMPDIR": scratch,
        }
        services = yaml.safe_load((deploy / "compose.yaml").read_text())["services"]
        self.store_log = self.store.start("moto_server", "--host", self.store.address)
        self._start(self.scheduler, services["scheduler"])
        self.scheduler.wait_for_port(8786)
        for log in [self._start(worker, services["worker"]) for worker in self.workers]:
            self.client.wait_for("grep", "Registered to", log)
        self.store.wait_for_port(5000)
        self.s3(f"mkdir('bucket'), s3.put('{data}/', 'bucket/', recursive=True)")

    def _start(self, host, service):
        command = re.sub(r"\$\{\w+:-(\w+)\}", r"\1", service["command"])  # at its defaults
        return host.start(*OWN_DISK, *shlex.split(command), **self.environment)

    def run(self, *command, check=True, **changes):
        return self.client.run(*command, check=check, **self.environment | changes)

    def s3(self, call):
        script = f"import json, s3fs; s3 = s3fs.S3FileSystem(); print(json.dumps([s3.{call}]))"
        return json.loads(self.run(sys.executable, "-c", script).stdout)[0]


@pytest.fixture(scope="module")
def cluster(need, new_host, deploy, data, tmp_path_factory):
    pytest.importorskip("s3fs")
    need("openssl", "moto_server")
    return Cluster(new_host, deploy, data, tmp_path_factory.mktemp("scratch"))


def test_labels_from_s3_to_s3(cluster, expected_labels, tmp_path):
    command = *LABEL, "--prior=0.3", "--out=s3://bucket/out/run.zarr"
    cluster.run(*command, "--export=s3://bucket/out/labels/")
    assert cluster.s3("ls('bucket/out')") == ["bucket/out/labels", "bucket/out/run.zarr"]
    cluster.s3(f"get('bucket/out/labels/', '{tmp_path}/', recursive=True)")
    np.testing.assert_array_equal(pd.read_parquet(tmp_path).label, expected_labels)
    requests = cluster.store_log.read_text().splitlines()
    writers = {line.split()[0] for line in requests if "PUT /bucket/out/" in line}
    assert writers >= {worker.address for worker in cluster.workers}

    other = *command, "--method=sliced"
    assert "--overwrite" in cluster.run(*other, check=False).stderr
    cluster.run(*other, "--overwrite")
    cluster.run("scalable-pot", "export", "s3://bucket/out/run.zarr", "s3://bucket/new.csv")
    cluster.s3(f"get('bucket/new.csv', '{tmp_path}/new.csv')")
    labels = pd.read_csv(tmp_path / "new.csv").label
    assert labels.sum() == expected_labels.sum()
    assert 0.8 < np.mean(labels == expected_labels) < 1


def test_only_dask_s_own_ports_are_open(cluster):
    assert cluster.scheduler.open_ports() == {8786}
    for worker in cluster.workers:
        assert len(worker.open_ports()) == 2  # The worker and its nanny.


@pytest.mark.parametrize("certificate", ["none", "from another authority", "plain TCP"])
def test_client_without_the_certificate_is_refused(cluster, deploy, tmp_path, certificate):
    settings = yaml.safe_load(cluster.environment["DASK_CONFIG"].read_text())
    address = cluster.environment["DASK_SCHEDULER_ADDRESS"]
    client = settings["distributed"]["comm"]["tls"]["client"]
    if certificate == "none":
        client.clear()
    elif certificate == "plain TCP":
        settings, address = {}, address.replace("tls", "tcp")
    else:
        cluster.run(deploy / "make-certificates.sh", tmp_path / "other")
        client.update(cert=f"{tmp_path}/other/tls.crt", key=f"{tmp_path}/other/tls.key")
    (tmp_path / "dask.yaml").write_text(yaml.safe_dump(settings))
    log = cluster.scheduler.folder / "sh.log"
    before = len(log.read_text())

    flags = "--prior=0.3", "--out=s3://bucket/no.zarr", f"--scheduler={address}", "--wait=3"
    done = cluster.run(*LABEL, *flags, check=False, DASK_CONFIG=tmp_path / "dask.yaml")
    assert done.returncode
    assert "TLS" in done.stderr
    assert "Traceback" not in done.stderr
    assert certificate == "none" or "TLS handshake failed" in log.read_text()[before:]
    assert "Receive client connection" not in log.read_text()[before:]


def test_scheduler_demands_a_certificate(cluster):
    # Dask's own client does not even dial without one.
    address = f"{cluster.scheduler.address}:8786"
    done = cluster.run("openssl", "s_client", "-quiet", "-connect", address, check=False)
    assert not done.stdout  # An admitted client would be sent Dask's handshake.
    log = cluster.scheduler.folder / "sh.log"
    cluster.client.wait_for("grep", "PEER_DID_NOT_RETURN_A_CERTIFICATE", log)


@pytest.mark.parametrize(
    ("source", "changes", "message"),
    [
        ("s3://bucket/absent.csv", {}, "s3://bucket/absent.csv matches no file"),
        ("s3://absent/unlabeled/", {}, "s3://absent/unlabeled/"),
        ("s3://bucket/unlabeled/", {"AWS_ACCESS_KEY_ID": ""}, "check the credentials"),
    ],
    ids=["no file", "no bucket", "no credentials"],
)
def test_unreadable_input_is_named(cluster, source, changes, message):
    command = "scalable-pot", "label", source, LABEL[-1], "--prior=0.3", "--out=s3://bucket/no.zarr"
    done = cluster.run(*command, check=False, **changes)
    assert done.returncode == 2
    assert message in done.stderr
    assert "Traceback" not in done.stderr
