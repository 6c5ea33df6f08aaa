import json
import math
import os
import re
from urllib.error import HTTPError
from urllib.parse import urlencode
from urllib.request import urlopen

import pytest
import yaml

from octavo.model.manifest import read_manifest
from support.checkpoints import T5_SMALL
from support.programs import DEPLOY, ROOT, free_port, is_listening, output_of, running
from support.servers import OCTAVO, Server, wait_until

ALERT_TESTS = ROOT / "tests/deploy/alerts.test.yml"
RULES = yaml.safe_load((DEPLOY / "prometheus/alerts.yml").read_text())["groups"][0]["rules"]
DASHBOARD = json.loads((DEPLOY / "grafana/dashboards/octavo.json").read_text())
QUERIES = [target["expr"] for panel in DASHBOARD["panels"] for target in panel.get("targets", ())]
KEY = "key-0123456789abcdef"


@pytest.fixture(scope="module")
def server(bundle, tmp_path_factory):
    """A model has failed, a setting needs a restart, the keys file is bad, and a key has limits."""
    folder = tmp_path_factory.mktemp("fleet")
    config, keys = folder / "octavo.yml", folder / "keys"
    models = f"models: {{t5: {bundle(T5_SMALL, 'auto')}, lost: ./nowhere}}\n"
    config.write_text(models)
    keys.write_text(f"app {KEY} max_calls=2")
    with Server("--config", config, "--api-keys-file", keys) as server:
        config.write_text(f"{models}threads: 1")
        keys.write_text("app short")
        wait_until(lambda: server.metric("restart_needed") and server.metric("reload_failed"))
        yield server


def test_every_alert_fires_on_its_fault_and_says_what_to_do():
    output_of("promtool", "check", "config", DEPLOY / "prometheus/prometheus.yml")
    output_of("promtool", "test", "rules", ALERT_TESTS)
    fired = re.findall(r'alertname="(\w+)"', ALERT_TESTS.read_text())
    assert fired == [rule["alert"] for rule in RULES if rule["annotations"]["action"]]


def test_every_metric_that_is_queried_exists(server):
    declared = set(re.findall(r"# TYPE (\w+)", server.get("/metrics")[1]))
    used = re.findall(r"octavo_\w+", " ".join(QUERIES + [rule["expr"] for rule in RULES]))
    assert {re.sub("_(bucket|count|sum)$", "", name) for name in used} <= declared


def test_no_two_panels_overlap_or_share_an_id():
    places = [panel["gridPos"] for panel in DASHBOARD["panels"]]
    cells = [(p["x"] + x, p["y"] + y) for p in places for x in range(p["w"]) for y in range(p["h"])]
    assert len(set(cells)) == len(cells)
    assert len({panel["id"] for panel in DASHBOARD["panels"]}) == len(places)


@pytest.fixture(scope="module")
def prometheus(server, tmp_path_factory):
    """Ours, but for where it finds the server and how often it asks. Gives a way to query it.

    The server is under more calls than their key allows.
    """
    tmp_path = tmp_path_factory.mktemp("prometheus")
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
                result = json.load(r)["data"]["result"]
                return [each["metric"] | {"value": float(each["value"][1])} for each in result]
        except HTTPError as error:
            assert error.code == 503, error.read()  # it is still starting
            return []

    flags = "--config.file=prometheus.yml", "--storage.tsdb.path=data"
    load = "--model=t5", "--duration=120", "--concurrency=4", "--input-tokens=32", "--max-tokens=8"
    with_key = os.environ | {"OCTAVO_API_KEY": KEY}
    with (
        running("prometheus", *flags, f"--web.listen-address=127.0.0.1:{port}", cwd=tmp_path),
        running(OCTAVO, "bench", "--server", server.address, *load, env=with_key),
    ):
        wait_until(lambda: is_listening(port))
        wait_until(lambda: query('rate(octavo_requests_total{status="OK"}[1m]) > 0'))
        wait_until(lambda: query("rate(octavo_key_refusals_total[1m]) > 0"))
        yield query


def test_every_panel_has_data_from_a_loaded_server(prometheus):
    empty = [q for q in QUERIES if not any(math.isfinite(each["value"]) for each in prometheus(q))]
    assert len(QUERIES) > 20
    assert empty == [query for query in QUERIES if "_gpu_" in query]


def test_the_table_has_each_models_state_and_version(prometheus, bundle):
    (table,) = (panel for panel in DASHBOARD["panels"] if panel["type"] == "table")
    rows = prometheus(table["targets"][0]["expr"])
    digest = read_manifest(bundle(T5_SMALL, "auto")).digest
    shown = sorted((row["model"], row["state"], row.get("digest")) for row in rows)
    assert shown == [("lost", "failed", None), ("t5", "ready", digest)]


def test_its_faults_raise_their_alerts_and_a_keys_limit_raises_none(prometheus):
    raised = {rule["alert"] for rule in RULES if prometheus(rule["expr"])}
    assert raised == {"OctavoModelFailed", "OctavoReloadFailed", "OctavoRestartNeeded"}


def test_a_keys_limit_asks_the_autoscaler_for_no_pods(prometheus):
    blocks = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/deployment.md").read_text(), re.S)
    (rules,) = (yaml.safe_load(block) for block in blocks if "seriesQuery" in block)
    values = {}
    for rule in rules:
        name, query = rule["seriesQuery"].partition("{")[0], rule["metricsQuery"]
        for field, text in {"Series": name, "GroupBy": "job", "LabelMatchers": 'job!=""'}.items():
            query = query.replace(f"<<.{field}>>", text)
        (values[name],) = (each["value"] for each in prometheus(query))
    assert values["octavo_refusals_total"] == 0
    assert values["octavo_queue_used_requests"] <= 2
