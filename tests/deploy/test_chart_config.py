"""The chart's config file and Secrets, under real servers."""

import json
import re
import ssl
from urllib.error import HTTPError
from urllib.request import urlopen

import grpc
import pytest
import trustme
import yaml

from octavo.client import Tls
from octavo.model.manifest import read_manifest
from octavo.server.config import parse_config
from octavo.server.settings import INHERITED, OLD_NAMES, Settings
from support.programs import DEPLOY
from support.servers import refusal, wait_until

from .charts import CHART, Pod, all_of, complaint_about, container_of, file_of, render

MODELS = {"models": {"m": "a/b"}}
OLD_KEY, NEW_KEY = "old-key-0123456789", "new-key-0123456789"


def pod_template_of(manifests):
    """As it was rendered, to the byte."""
    (deployment,) = (part for part in manifests.split("\n---\n") if "\nkind: Deployment" in part)
    return deployment.partition("\n  template:\n")[2]


def as_the_server_reads(manifests):
    return parse_config(file_of(manifests).encode(), Settings(config="/config/octavo.yml"))


def probe(server, path, scheme, authority=None, **_):
    trusting = ssl.create_default_context()
    if authority:
        authority.configure_trust(trusting)
    url = f"{scheme.lower()}://127.0.0.1:{server.http.split(':')[-1]}{path}"
    try:
        with urlopen(url, context=trusting) as reply:
            return reply.status
    except HTTPError as error:
        return error.code


def tls_secret(authority):
    certificate = authority.issue_cert("127.0.0.1")
    return {
        "tls.crt": certificate.cert_chain_pems[0].bytes().decode(),
        "tls.key": certificate.private_key_pem.bytes().decode(),
    }


def test_a_running_pod_replaces_a_model_and_rolls_back(bundle, tmp_path):
    def release(folder, **more):
        config = {"log_format": "text", "max_queue_bytes": 64_000_000, **more}
        return render({"config": config | {"models": {"no": str(folder)}}})

    old, new = bundle("t5"), bundle("llama")
    first, second = release(old), release(new, max_queue=7)
    assert pod_template_of(first) == pod_template_of(second) != ""
    pod = Pod(first, tmp_path)
    with pod.server(OCTAVO_MODELS="/bundle") as server, server.client() as client:

        def serves(folder):
            reply = client.generate("Hello", model="no", max_tokens=2)
            return reply.digest == read_manifest(folder).digest

        assert serves(old)
        assert server.metric("queue_capacity_bytes", model="no") == 64_000_000
        pod.update(second)
        wait_until(lambda: serves(new))
        assert server.metric("queue_capacity_requests", model="no") == 7
        pod.update(first)
        wait_until(lambda: serves(old))
        assert server.metric("restart_needed") == server.metric("reload_failures_total") == 0
        assert not re.search("overrides|Traceback|^{", server.log, re.M)


def test_an_existing_config_map_is_followed_and_the_readiness_probe_waits_for_its_model(
    bundle, tmp_path
):
    def holding(*names):
        models = {name: str(bundle("t5")) for name in names}
        return {"octavo.yml": json.dumps({"log_format": "text", "models": models})}

    manifests = render({"existingConfigMap": "mine", "readinessPath": "/ready/org/b"})
    assert not all_of(manifests, "ConfigMap")
    pod = Pod(manifests, tmp_path, mine=holding("a"))
    startup, readiness = (pod.container[p]["httpGet"] for p in ("startupProbe", "readinessProbe"))
    with pod.server(OCTAVO_MODELS="/bundle") as server:
        assert (probe(server, **startup), probe(server, **readiness)) == (200, 404)
        pod.update(mine=holding("a", "org/b"))
        wait_until(lambda: probe(server, **readiness) == 200)
        assert not re.search("overrides|Traceback|^{", server.log, re.M)


def test_a_running_pod_takes_new_keys_and_a_new_certificate(bundle, tmp_path):
    old, new = trustme.CA(), trustme.CA()
    config = {"http_api": True, "models": {"m": str(bundle("t5"))}}
    manifests = render({"config": config, "secrets": {"apiKeys": "keys", "tls": "tls"}})
    pod = Pod(manifests, tmp_path, keys={"keys": f"app {OLD_KEY}"}, tls=tls_secret(old))
    with pod.server() as server:

        def call(authority, key):
            authority.cert_pem.write_to_path(tmp_path / "ca.crt")
            with server.client(api_key=key, tls=Tls(ca=tmp_path / "ca.crt")) as client:
                return client.generate("Hello", max_tokens=2)

        def works(authority, key):
            try:
                return call(authority, key)
            except grpc.RpcError:
                return False

        assert works(old, OLD_KEY) and not works(old, NEW_KEY) and not works(new, OLD_KEY)
        pod.update(keys={"keys": f"app {NEW_KEY}"}, tls=tls_secret(new))
        wait_until(lambda: works(new, NEW_KEY))
        assert refusal(call, new, OLD_KEY)[1] == "INVALID_KEY"
        for name in ("startupProbe", "readinessProbe", "livenessProbe"):
            assert probe(server, authority=new, **pod.container[name]["httpGet"]) == 200


def test_only_the_settings_that_need_a_restart_change_the_pod():
    def template_with(**settings):
        return pod_template_of(render({"config": MODELS | settings}))

    owned = {"models", "config", "host", "grpc_port", "http_port", "drain_seconds", "api_keys_file"}
    names = {*Settings.model_fields, *OLD_NAMES.values()} - owned
    before = template_with()
    live = {n for n in names if not n.startswith("tls_") and template_with(**{n: 3}) == before}
    assert live == {*INHERITED, *(OLD_NAMES[name] for name in OLD_NAMES if name in INHERITED)}


def test_every_setting_changes_the_pod_if_the_models_are_flags():
    first, second = (render({"models": ["a/b"], "config": {"max_queue": n}}) for n in (1, 2))
    assert pod_template_of(first) != pod_template_of(second)
    assert container_of(first)["args"][1] == "a/b" and not container_of(first)["env"]


def test_text_reaches_the_server_as_it_was_written(tmp_path):
    text = "# ours\nmodels:\n  no: &one {model: a/b, revision: 1.10}\n  on: {<<: *one}\n"
    (tmp_path / "octavo.yml").write_text(text)
    manifests = render({"readinessPath": "/ready/no"}, f"--set-file=config={tmp_path}/octavo.yml")
    assert file_of(manifests) == text
    models = as_the_server_reads(manifests).models
    assert {name: own.revision for name, own in models.items()} == {"no": "1.10", "on": "1.10"}
    example = render({}, f"--set-file=config={DEPLOY}/config/octavo.yml")
    assert pod_template_of(example) == pod_template_of(manifests).replace("/ready/no", "/ready")


def test_keys_and_values_reach_it_unchanged_and_null_removes_one():
    values = """config:
      kv_cache_size: 80000000000
      threads: 4
      models:
        "no": {model: a/b, revision: "1.10", max_wait: 0.00001, max_queue_bytes: 1e9}
        old: a/c"""
    config = as_the_server_reads(render(values, "--set=config.models.old=null,config.threads=null"))
    assert (config.settings.kv_cache_size, config.settings.threads) == (80 * 10**9, None)
    ((name, own),) = config.models.items()
    assert (name, own.revision, own.max_wait, own.max_queue_bytes) == ("no", "1.10", 1e-5, 10**9)


def test_the_charts_default_flags_give_way_to_the_file_and_others_stay():
    def flags_of(values):
        return {flag.partition("=")[0] for flag in container_of(render(values))["args"][1:]}

    defaults = yaml.safe_load((CHART / "values.yaml").read_text())["settings"]
    in_file = {name.replace("-", "_"): 1 for name in defaults}
    always = {"--drain-seconds", "--config"}
    assert flags_of({"config": in_file}) == always
    assert flags_of({"config": MODELS}) == flags_of({}) | always
    always |= {"--grpc-port", "--http-port"}
    existing = {"existingConfigMap": "mine"}
    assert flags_of(existing) == always
    assert flags_of(existing | {"settings": {"log-format": "text"}}) == always | {"--log-format"}
    assert "--no-http-api" in flags_of(existing | {"secrets": {"tls": "tls"}})


@pytest.mark.parametrize(("http_api", "is_on"), [(True, True), ("Yes", True), ("false", False)])
def test_the_probes_and_the_services_follow_the_files_http_api(http_api, is_on):
    manifests = render({"config": {"http_api": http_api}, "secrets": {"tls": "tls"}})
    assert as_the_server_reads(manifests).settings.http_api is is_on
    assert (container_of(manifests)["livenessProbe"]["httpGet"]["scheme"] == "HTTPS") is is_on
    assert len(all_of(manifests, "Service")) == 2 + is_on


def test_the_file_may_repeat_what_the_chart_sets():
    config = {"host": "0.0.0.0", "http_port": 8000, "drain_seconds": 60, "device": "cuda"}
    config |= {"api_keys_file": "/secrets/keys"}
    values = {"drainSeconds": 60, "gpu": {"enabled": True}, "secrets": {"apiKeys": "keys"}}
    assert yaml.safe_load(file_of(render(values | {"config": config}))) == config


@pytest.mark.parametrize(
    ("values", "phrase"),
    [
        ("{config: {models: {m: a/b}}, models: [a/c]}", "config.models is also given as models"),
        ("{config: {models: {m: a}}, env: [{name: OCTAVO_MODELS, value: b}]}", "OCTAVO_MODELS in"),
        ("{config: {max_queue: 1}, settings: {max-queue: 2}}", "also given as settings.max-queue"),
        ("{config: {guess: true}, settings: {speculative-decoding: false}}", "in one place"),
        ("{config: {http_api: false}, settings: {http-api: true}}", "as settings.http-api"),
        ("{config: {threads: 1}, existingConfigMap: mine}", "not both"),
        ("{existingConfigMap: mine, settings: {config: /a}}", "the chart mounts another"),
        ("config: {http_port: 9000}", "The probes and the Services use 8000"),
        ("config: 'grpc_port: 9000'", "The Services use 50051"),
        ("config: {host: 127.0.0.1}", "settings.host"),
        ("config: {drain_seconds: 60}", "Set drainSeconds"),
        ("config: {api_keys_file: /secrets/keys}", "Set secrets.apiKeys"),
        ("{config: {tls_cert: a.crt}, secrets: {tls: tls}}", "Leave config.tls_cert out"),
        ("config: {tls_client_ca: a.crt}", "Set secrets.clientCa"),
        ("{config: {device: cpu}, gpu: {enabled: true}}", "a device of its own"),
        ("config: {http-api: true}", "must be written http_api"),
        ("config: {models: [a/b]}", "at least one model"),
        ("config: {models: {}}", "at least one model"),
        ("config: {models: {no: a/b}}", "called false"),
        ("config: {models: {1.10: a/b}}", "called 1.1,"),
        ("config: {models: {m: {model: a/b, revision: 1.10}}}", "m.revision must be text"),
        ("config: {models: {m: {model: a/b, revision: 1234e56}}}", "m.revision must be text"),
        ("config: 'models: {'", "config is not YAML"),
        ("config: '# nothing'", "no settings and no models"),
        ("config: ''", "config is an empty text"),
        ("config: [a]", "keys and values, or its text"),
        ("{config: {models: {m: a/b}}, readinessPath: /ready/n}", "no pod would ever be ready"),
    ],
)
def test_what_would_not_work_is_refused_with_its_cure(values, phrase):
    assert phrase in complaint_about(values)
