"""The DaskJob on a real API server under the real operator. There is no node, so no pod runs."""

import json
from importlib.resources import files

import pytest
import yaml

pytestmark = pytest.mark.deploy

OWN_NAMES = "sh", "-c", 'mount --bind hosts /etc/hosts && exec "$@"', "sh"


@pytest.fixture(scope="module")
def host(need, new_host):
    pytest.importorskip("dask_kubernetes")
    need("etcd", "kube-apiserver", "kubectl", "kopf", "openssl", "curl")
    return new_host("kubernetes")


@pytest.fixture(scope="module")
def kubectl(host, deploy):
    host.run(deploy / "make-certificates.sh", "tls", "/run/tls")
    host.run("openssl", "genrsa", "-out", "accounts.key")
    (host.folder / "tokens.csv").write_text("test,admin,1,system:masters\n")
    host.start("etcd")
    host.start(
        "kube-apiserver",
        "--etcd-servers=http://127.0.0.1:2379",
        "--bind-address=127.0.0.1",
        f"--advertise-address={host.address}",
        "--cert-dir=.",
        "--token-auth-file=tokens.csv",
        "--service-account-issuer=test",
        "--service-account-key-file=accounts.key",
        "--service-account-signing-key-file=accounts.key",
    )
    host.wait_for_port(6443)

    def kubectl(*arguments):
        return host.wait_for("kubectl", *arguments)

    server = "--server=https://127.0.0.1:6443", "--certificate-authority=apiserver.crt"
    kubectl("config", "set-cluster", "test", *server, "--embed-certs")
    kubectl("config", "set-credentials", "admin", "--token=test")
    kubectl("config", "set-context", "test", "--cluster=test", "--user=admin")
    kubectl("config", "use-context", "test")
    definitions = (
        files("dask_kubernetes") / "operator/deployment/helm/dask-kubernetes-operator/crds"
    )
    kubectl("apply", "--server-side", "-f", definitions)
    kubectl("wait", "--for=condition=Established", "crd", "--all")
    kubectl("create", "serviceaccount", "default")
    kubectl("label", "namespace", "default", "pod-security.kubernetes.io/enforce=restricted")
    kubectl("create", "secret", "generic", "scalable-pot-tls", "--from-file=tls")
    (host.folder / "hosts").write_text(f"{host.address} scalable-pot-scheduler.default\n")
    host.start(
        *OWN_NAMES,
        "kopf",
        "run",
        "--standalone",
        "--all-namespaces",
        "-m",
        "dask_kubernetes.operator.controller",
    )
    kubectl("apply", "--validate=strict", "-f", deploy / "daskjob.yaml")
    kubectl("get", "deployments", "--output=jsonpath={.items[8].metadata.name}")
    return kubectl


def test_operator_turns_the_job_into_a_cluster(kubectl):
    def get(*what):
        return json.loads(kubectl("get", *what, "--output=json"))

    runner, service = get("pod/scalable-pot-runner"), get("service/scalable-pot-scheduler")
    templates = [item["spec"]["template"] for item in get("deployments")["items"]]
    selector = service["spec"]["selector"].items()
    (scheduler,) = (pod for pod in templates if selector <= pod["metadata"]["labels"].items())
    assert scheduler["spec"]["containers"][0]["args"][:2] == ["dask", "scheduler"]

    address = f"tls://{service['metadata']['name']}:{service['spec']['ports'][0]['port']}"
    for pod in runner, *templates:
        variables = {item["name"]: item["value"] for item in pod["spec"]["containers"][0]["env"]}
        assert variables["DASK_SCHEDULER_ADDRESS"] == address
        secret = get("secret", pod["spec"]["volumes"][0]["secret"]["secretName"])
        assert variables["DASK_CONFIG"].removeprefix("/run/tls/") in secret["data"]


def test_operator_scales_down_through_a_port_that_serves_nothing_else(host, kubectl, deploy):
    """The scheduler's container is run by hand, at the address of its service."""
    job = yaml.safe_load((deploy / "daskjob.yaml").read_text())
    (scheduler,) = job["spec"]["cluster"]["spec"]["scheduler"]["spec"]["containers"]
    environment = {item["name"]: item["value"] for item in scheduler["env"]}
    host.run(deploy / "make-certificates.sh", "local")
    host.start(*scheduler["args"], **environment | {"DASK_CONFIG": "local/dask.yaml"})
    host.wait_for_port(8786)

    def status(path):
        url = f"http://{host.address}:8787/{path}"
        return host.run("curl", "-so", "/dev/null", "-w", "%{http_code}", url).stdout

    assert status("health") == "200"
    assert {status(path) for path in ("json/identity.json", "info/main/workers.html")} == {"404"}

    kubectl("scale", "--replicas=3", "daskworkergroup/scalable-pot-default")
    workers = "kubectl get deployments -l dask.org/component=worker -o name"
    host.wait_for("sh", "-c", f"{workers} | wc -l | grep -x 3")
