import json
from pathlib import Path

import pytest

from support.programs import ROOT, attempt, output_of
from support.servers import octavo


@pytest.fixture(scope="module")
def services():
    config = output_of("docker-compose", "--profile", "*", "config", "--format", "json", cwd=ROOT)
    return json.loads(config)["services"]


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
