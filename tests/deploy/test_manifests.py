"""deploy/ as the real clients read it. No container is started."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from rejoinder.server.settings import Settings
from tests.support.processes import ROOT, clean_environment, require_program

pytestmark = pytest.mark.slow

DEPLOY = ROOT / "deploy"
VARIABLES = {f"REJOINDER_{name.upper()}" for name in Settings.model_fields}


def run(program, *arguments, **variables):
    command = [require_program(program), *arguments]
    return subprocess.run(command, env=clean_environment(variables), capture_output=True, text=True)


def compose(**variables):
    file = DEPLOY / "compose.yaml"
    return run("docker-compose", "-f", file, "config", "--format", "json", **variables)


def test_compose_publishes_only_the_gateway_and_gives_replicas_real_settings():
    result = compose(REJOINDER_API_KEYS="acme:key")
    assert (result.returncode, result.stderr) == (0, "")
    services = json.loads(result.stdout)["services"]
    assert [name for name, service in services.items() if "ports" in service] == ["nginx"]
    assert [volume["type"] for volume in services["valkey"]["volumes"]] == ["volume"]
    gateway = Path(services["nginx"]["volumes"][0]["source"]).read_text()
    for name in ("replica-1", "replica-2"):
        build, environment = services[name]["build"], services[name]["environment"]
        assert f"server {name}:8000" in gateway
        assert Path(build["context"], build["dockerfile"]).is_file()
        assert {each for each in environment if each.startswith("REJOINDER_")} <= VARIABLES


def test_compose_refuses_to_start_without_keys():
    result = compose()
    assert result.returncode != 0 and "REJOINDER_API_KEYS" in result.stderr


def test_the_kubernetes_objects_refer_to_each_other():
    result = run("kubectl", "kustomize", DEPLOY / "kubernetes")
    assert (result.returncode, result.stderr) == (0, "")
    specs = {each["kind"]: each["spec"] for each in yaml.safe_load_all(result.stdout)}
    pod = specs["Deployment"]["template"]
    labels, (container,) = pod["metadata"]["labels"], pod["spec"]["containers"]
    assert specs["Deployment"]["selector"]["matchLabels"] == labels
    assert specs["PodDisruptionBudget"]["selector"]["matchLabels"] == labels
    assert specs["Service"]["selector"] == labels
    assert specs["Service"]["ports"][0]["targetPort"] == container["ports"][0]["name"]
    assert specs["HorizontalPodAutoscaler"]["minReplicas"] >= 2
    assert "cpu" in container["resources"]["requests"]

    environment = {each["name"]: each["value"] for each in container["env"]}
    assert environment.keys() <= VARIABLES
    pause = int(container["lifecycle"]["preStop"]["exec"]["command"][1])
    drain = int(environment["REJOINDER_DRAIN_SECONDS"])
    assert pause + 2 * drain + 8 < pod["spec"]["terminationGracePeriodSeconds"]


@pytest.mark.parametrize("variables", [{}, {"REJOINDER_STORE": " "}])
def test_the_image_refuses_to_start_without_a_store(variables):
    result = run("sh", DEPLOY / "entrypoint.sh", "--help", **variables)
    assert result.returncode == 2 and "REJOINDER_STORE is not set" in result.stderr


def test_the_images_own_command_serves(serve, redis_url):
    def instruction(name):
        lines = (DEPLOY / "Dockerfile").read_text().splitlines()
        return json.loads(next(x for x in lines if x.startswith(f"{name} ")).removeprefix(name))

    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    server = serve(
        store=redis_url,
        program=["sh", DEPLOY / "entrypoint.sh", *instruction("CMD")],
        env={"PATH": path, "REJOINDER_STORE": redis_url},
    )
    check = instruction("    CMD")
    assert run(*check, PATH=path, REJOINDER_PORT=str(server.port)).returncode == 0
    server.stop()
    assert run(*check, PATH=path, REJOINDER_PORT=str(server.port)).returncode != 0
