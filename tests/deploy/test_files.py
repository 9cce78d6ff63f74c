"""What the files in deploy/ must agree on. No service is started."""

import re
import tomllib

import yaml
from dask.utils import parse_bytes
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name


def test_compose_workers_know_their_container_s_memory(deploy):
    worker = yaml.safe_load((deploy / "compose.yaml").read_text())["services"]["worker"]
    assert f"--memory-limit {worker['mem_limit']} " in worker["command"]


def test_kubernetes_workers_know_their_container_s_memory(deploy):
    job = yaml.safe_load((deploy / "daskjob.yaml").read_text())
    (worker,) = job["spec"]["cluster"]["spec"]["worker"]["spec"]["containers"]
    (told,) = re.findall(r"--memory-limit=(\S+)", " ".join(worker["args"]))
    assert parse_bytes(told) == parse_bytes(worker["resources"]["limits"]["memory"])


def test_the_image_pins_every_dependency_within_its_bounds(deploy):
    project = tomllib.loads((deploy.parent / "pyproject.toml").read_text())["project"]
    pins = dict(re.findall(r"^(\S+)==(\S+)", (deploy / "requirements.txt").read_text(), re.M))
    for needed in map(
        Requirement, project["dependencies"] + project["optional-dependencies"]["s3"]
    ):
        assert pins[canonicalize_name(needed.name)] in needed.specifier
