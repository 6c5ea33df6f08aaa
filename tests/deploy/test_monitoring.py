import json
import math
import re
from urllib.error import HTTPError
from urllib.parse import urlencode
from urllib.request import urlopen

import pytest
import yaml

from support.programs import DEPLOY, ROOT, free_port, is_listening, output_of, running
from support.servers import OCTAVO, wait_until

ALERT_TESTS = ROOT / "tests/deploy/alerts.test.yml"
RULES = yaml.safe_load((DEPLOY / "prometheus/alerts.yml").read_text())["groups"][0]["rules"]
DASHBOARD = json.loads((DEPLOY / "grafana/dashboards/octavo.json").read_text())
QUERIES = [target["expr"] for panel in DASHBOARD["panels"] for target in panel.get("targets", ())]


def test_every_alert_fires_on_its_fault_and_says_what_to_do():
    output_of("promtool", "check", "config", DEPLOY / "prometheus/prometheus.yml")
    output_of("promtool", "test", "rules", ALERT_TESTS)
    fired = re.findall(r'alertname="(\w+)"', ALERT_TESTS.read_text())
    assert fired == [rule["alert"] for rule in RULES if rule["annotations"]["action"]]


def test_every_metric_that_is_queried_exists(server):
    declared = set(re.findall(r"# TYPE (\w+)", server.get("/metrics")[1]))
    used = re.findall(r"octavo_\w+", " ".join(QUERIES + [rule["expr"] for rule in RULES]))
    assert {re.sub("_(bucket|count|sum)$", "", name) for name in used} <= declared


@pytest.fixture
def prometheus(server, tmp_path):
    """Ours, but for where it finds the server and how often it asks. Gives a way to query it."""
    config = yaml.safe_load((DEPLOY / "prometheus/prometheus.yml").read_text())
    (job,) = config["scrape_configs"]
    del job["dns_sd_configs"]
    job |= {"scrape_interval": "1s", "static_configs": [{"targets": [server.http.split("/")[-1]]}]}
    config["rule_files"] = [str(DEPLOY / "prometheus" / name) for name in config["rule_files"]]
    (tmp_path / "prometheus.yml").write_text(yaml.dump(config))
    port = free_port()

    def query(expression):
        filled = expression.replace("$model", ".*").replace("$__rate_interval", "1m")
        try:
            with urlopen(
                f"http://127.0.0.1:{port}/api/v1/query?{urlencode({'query': filled})}"
            ) as r:
                return [float(series["value"][1]) for series in json.load(r)["data"]["result"]]
        except HTTPError as error:
            assert error.code == 503, error.read()  # it is still starting
            return []

    flags = "--config.file=prometheus.yml", "--storage.tsdb.path=data"
    with running("prometheus", *flags, f"--web.listen-address=127.0.0.1:{port}", cwd=tmp_path):
        wait_until(lambda: is_listening(port))
        yield query


def test_every_panel_has_data_from_a_loaded_server(server, prometheus):
    load = ["--model", "t5", "--duration", "120", "--input-tokens", "16-64", "--max-tokens", "8"]
    with running(OCTAVO, "bench", "--server", server.address, *load):
        wait_until(lambda: any(prometheus('rate(octavo_requests_total{status="OK"}[1m])')))
        empty = [query for query in QUERIES if not any(map(math.isfinite, prometheus(query)))]
    assert len(QUERIES) > 20
    assert empty == [query for query in QUERIES if "_gpu_" in query]
