"""The images' health check, where only the config file says how to reach the server."""

import json
import sys

import trustme

from support.programs import DEPLOY, attempt, free_port, running
from support.servers import OCTAVO, wait_until


def test_it_finds_the_port_and_tls_in_the_file_and_outlasts_an_edit(bundle, tmp_path):
    trustme.CA().issue_cert("a.test").private_key_and_cert_chain_pem.write_to_path(tmp_path / "pem")
    config, port = tmp_path / "octavo.yml", free_port()
    settings = {"grpc_port": 0, "http_api": True, "tls_cert": "pem", "tls_key": "pem"}
    settings |= {"models": {"m": str(bundle("t5"))}}
    variables = {"OCTAVO_CONFIG": str(config), "TMPDIR": str(tmp_path)}

    def check():
        return attempt(sys.executable, "-I", DEPLOY / "health_check.py", env=variables)

    assert "octavo.yml cannot be read" in check().stderr
    config.write_text(json.dumps(settings | {"http_port": port}))
    with running(OCTAVO, "serve", "--config", config):
        wait_until(lambda: check().returncode == 0)
        for edit in ("models: {", json.dumps(settings | {"http_port": free_port()})):
            config.write_text(edit)
            assert check().returncode == 0
    assert "No server answers" in check().stderr
