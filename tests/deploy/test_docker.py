"""What can be checked without a Docker engine."""

import json
import os
import re
import shutil
import subprocess

import pytest

pytestmark = pytest.mark.deploy


def instructions(deploy, name):
    return re.findall(rf"^{name} (.*)", (deploy / "Dockerfile").read_text(), re.MULTILINE)


def copy_build_context(root, target):
    for name in re.findall(r"^!(.*)", (root / ".dockerignore").read_text(), re.MULTILINE):
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        if (root / name).is_dir():
            shutil.copytree(root / name, target / name, ignore=shutil.ignore_patterns("__pyc*"))
        elif (root / name).exists():
            shutil.copy(root / name, target / name)


def compiled(cache):
    return {file.relative_to(cache) for file in cache.rglob("*.nbc")}


def test_install_steps_give_a_working_command(need, deploy, tmp_path):
    python = "python" + re.match(r"python:(3\.\d+)", *instructions(deploy, "FROM"))[1]
    need(python)
    source, venv = tmp_path / "source", tmp_path / "venv"
    copy_build_context(deploy.parent, source)
    shutil.copy(source / "deploy/requirements.txt", source)
    subprocess.run([python, "-m", "venv", venv], check=True)
    environment = os.environ | {"PATH": f"{venv}/bin{os.pathsep}{os.environ['PATH']}"}
    environment |= (kernels := {"COMPILED_KERNELS": f"{tmp_path}/kernels"})
    environment.pop("PYTHONPATH", None)
    for step in instructions(deploy, "RUN"):
        subprocess.run(step, shell=True, check=True, cwd=source, env=environment)
    shutil.rmtree(source)

    demo = ["/bin/sh", deploy / "with-kernels", venv / "bin/scalable-pot", "demo"]
    environment = kernels | {"NUMBA_CACHE_DIR": f"{tmp_path}/numba", "PATH": os.defpath}
    subprocess.run(demo, check=True, cwd=tmp_path, env=environment)
    built, used = (compiled(tmp_path / each) for each in ("kernels", "numba"))
    assert built
    assert used == built  # so nothing was compiled
    subprocess.run([venv / "bin/python", "-c", "import s3fs"], check=True)
    shutil.rmtree(venv)


def test_compose_file_is_valid_and_publishes_nothing(need, deploy):
    need("docker-compose")
    command = "docker-compose", "--profile=job", "config", "--format=json"
    environment = {"PATH": os.environ["PATH"], "WORKERS": "5"}
    services = json.loads(subprocess.check_output(command, cwd=deploy, env=environment))["services"]
    assert services.keys() == {"scheduler", "worker", "label"}
    assert services["worker"]["scale"] == 5
    for service in services.values():
        assert "ports" not in service
        assert [service["user"]] == instructions(deploy, "USER") == ["1000:1000"]
        assert service["environment"]["DASK_SCHEDULER_ADDRESS"] == "tls://scheduler:8786"
