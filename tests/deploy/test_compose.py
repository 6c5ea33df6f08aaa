import json
import os
from pathlib import Path

import pytest

from octavo.model.manifest import read_manifest
from support.programs import ROOT, attempt, output_of
from support.servers import Server, octavo, wait_until


def services_with(**variables):
    command = "docker-compose", "--profile", "*", "config", "--format", "json"
    return json.loads(output_of(*command, cwd=ROOT, env=os.environ | variables))["services"]


def variables_of(service):
    """With its /config as the folder that is mounted there."""
    (folder,) = (each["source"] for each in service["volumes"] if each["target"] == "/config")
    given = service["environment"].items()
    return {name: value.replace("/config", folder) for name, value in given if value is not None}


@pytest.fixture(scope="module")
def services():
    return services_with()


def test_it_validates_and_a_mistyped_key_would_not(services, tmp_path):
    assert set(services) == {"octavo", "octavo-gpu", "prometheus", "grafana", "load-test"}
    mistyped = (ROOT / "docker-compose.yml").read_text().replace("profiles:", "profile:")
    (tmp_path / "docker-compose.yml").write_text(mistyped)
    assert attempt("docker-compose", "config", "-q", cwd=tmp_path).returncode


def test_ports_are_on_loopback_and_there_is_no_password(services):
    ports = [port for service in services.values() for port in service.get("ports", ())]
    assert {port["host_ip"] for port in ports} == {"127.0.0.1"}
    assert len({port["published"] for port in ports}) == len(ports)
    assert "PASSWORD" not in json.dumps(services)
    assert (
        services["grafana"]["environment"]["GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION"] == "true"
    )


def test_what_it_mounts_and_builds_exists(services):
    for service in services.values():
        for volume in service.get("volumes", ()):
            assert volume["type"] == "volume" or Path(volume["source"]).is_dir()
        if build := service.get("build"):
            assert f" AS {build['target']}\n" in (ROOT / "Dockerfile").read_text()


def test_the_load_tests_command_runs(services, server):
    command = [*services["load-test"]["command"], "--calls=16", "--model=t5"]
    assert "16 OK" in octavo(*command, env={"OCTAVO_SERVER": server.address}).stdout


@pytest.mark.parametrize(
    ("variables", "models"),
    [
        ({}, ["google-t5/t5-small"]),
        ({"OCTAVO_MODELS": "a/b c=d/e"}, ["a/b", "d/e"]),
        ({"OCTAVO_CONFIG_DIR": "deploy/config"}, ["google-t5/t5-small", "intfloat/e5-small-v2"]),
    ],
)
def test_the_models_are_the_default_or_the_variables_or_the_files(variables, models):
    process = octavo("serve", "--check", env=variables_of(services_with(**variables)["octavo"]))
    assert [line.split()[1] for line in process.stdout.splitlines()] == models, process.stderr


def test_a_file_that_is_renamed_into_the_mounted_folder_replaces_a_model(bundle, tmp_path):
    def name(folder):
        (tmp_path / "next.yml").write_text(f"models: {{m: {folder}}}")
        (tmp_path / "next.yml").replace(tmp_path / "octavo.yml")
        return read_manifest(folder).digest

    services, old = services_with(OCTAVO_CONFIG_DIR=str(tmp_path)), name(bundle("t5"))
    assert variables_of(services["octavo-gpu"]) == variables_of(services["octavo"])
    with Server(env=variables_of(services["octavo"])) as server:
        assert server.metric("model_info", digest=old)
        new = name(bundle("llama"))
        wait_until(lambda: server.metric("model_info", digest=new))
