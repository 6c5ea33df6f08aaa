"""The Helm chart, against a real Kubernetes API server. No pod runs."""

import json
import secrets
import ssl
import sys
from functools import partial
from urllib.request import urlopen

import pytest
import trustme
import yaml

from support.programs import DEPLOY, attempt, free_port, is_listening, output_of, running
from support.servers import Server, wait_until

from .charts import CHART, VALUES, container_of, pod_of, render, spec_of

EVERYTHING = {
    "models": ["en-de=google-t5/t5-small"],
    "settings": {"max-queue-bytes": 64_000_000, "prefix-cache": False, "http-api": True},
    "env": [{"name": "OCTAVO_LOG_LEVEL", "value": "warning"}],
    "gpu": {"enabled": True, "runtimeClassName": "nvidia"},
    "secrets": {"apiKeys": "keys", "tls": "tls", "clientCa": "ca", "huggingFace": "hub"},
    "modelsClaim": "models",
    "serviceMonitor": {"enabled": True, "labels": {"release": "monitoring"}},
    "autoscaling": {"enabled": True, "expectedWaitSeconds": 0.5, "refusalsPerSecond": 2},
}
FLEET = {
    "config": {"http_api": True, "models": {"translate": "google-t5/t5-small"}},
    "readinessPath": "/ready/translate",
    "strategy": {"type": "Recreate"},
}
# It stands in for the Prometheus Operator's, so the API server checks no field of the spec.
SERVICE_MONITORS = """
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: servicemonitors.monitoring.coreos.com}
spec:
  group: monitoring.coreos.com
  names: {kind: ServiceMonitor, plural: servicemonitors}
  scope: Namespaced
  versions:
    - {name: v1, served: true, storage: true,
       schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}
"""


@pytest.fixture(scope="module")
def kubectl(tmp_path_factory):
    """Its command, for a namespace that warns of whatever the restricted policy forbids."""
    folder, token = tmp_path_factory.mktemp("cluster"), secrets.token_hex()
    (folder / "tokens").write_text(f"{token},admin,1,system:masters\n")
    trustme.CA(key_type=trustme.KeyType.RSA).private_key_pem.write_to_path(folder / "signing.key")
    store, peers, port = (
        f"http://127.0.0.1:{free_port()}",
        f"http://127.0.0.1:{free_port()}",
        free_port(),
    )
    etcd = f"""etcd --listen-client-urls={store} --advertise-client-urls={store}
        --listen-peer-urls={peers} --initial-advertise-peer-urls={peers}
        --initial-cluster=default={peers}"""
    api = f"""kube-apiserver --etcd-servers={store} --bind-address=127.0.0.1 --secure-port={port}
        --advertise-address=127.0.0.1 --endpoint-reconciler-type=none --cert-dir=.
        --token-auth-file=tokens --service-account-issuer=test
        --service-account-key-file=signing.key --service-account-signing-key-file=signing.key"""
    command = f"""kubectl --server=https://127.0.0.1:{port} --token={token} --namespace=test
        --certificate-authority={folder}/apiserver.crt --cache-dir={folder}/cache
        --kubeconfig=/dev/null""".split()
    with running(*etcd.split(), cwd=folder), running(*api.split(), cwd=folder):
        wait_until(partial(is_listening, port))
        wait_until(lambda: not attempt(*command, "get", "--raw=/readyz").returncode)
        output_of(*command, "create", "namespace", "test")
        output_of(*command, "label", "namespace/test", "pod-security.kubernetes.io/warn=restricted")
        output_of(*command, "apply", "-f-", input=SERVICE_MONITORS)
        output_of(*command, "wait", "--for=condition=established", "crd", "--all")
        yield command


@pytest.mark.parametrize(
    ("values", "objects"), [({}, 4), (EVERYTHING, 7), (FLEET, 6), ({"existingConfigMap": "a"}, 4)]
)
def test_the_api_server_accepts_it_under_the_restricted_policy(kubectl, values, objects):
    apply = (
        *kubectl,
        "apply",
        "--dry-run=server",
        "--validate=strict",
        "--warnings-as-errors",
        "-f-",
    )
    manifests = render(values)
    assert output_of(*apply, input=manifests).count("created") == objects
    as_root = manifests.replace("runAsNonRoot: true", "runAsNonRoot: false")
    assert "violate PodSecurity" in attempt(*apply, input=as_root).stderr


def test_an_upgrade_of_the_models_and_its_rollback_leave_the_deployment_alone(kubectl):
    given = dict(flag.removeprefix("--").split("=", 1) for flag in kubectl[1:])
    cluster = f"""--kube-apiserver={given["server"]} --kube-token={given["token"]} --namespace=test
        --kube-ca-file={given["certificate-authority"]} --kubeconfig=/dev/null""".split()

    def after(*arguments, values=None):
        output_of("helm", *arguments, *cluster, input=json.dumps(values))
        listed = output_of(*kubectl, "get", "deployment/fleet-octavo", "cm/fleet-octavo", "-ojson")
        deployment, config_map = json.loads(listed)["items"]
        models = yaml.safe_load(config_map["data"]["octavo.yml"])["models"]
        return deployment["metadata"]["generation"], models

    upgrade = "upgrade", "--install", "fleet", CHART, *VALUES
    old, new = {"m": "a/v1", "gone": "a/b"}, {"m": "a/v2"}
    assert after(*upgrade, values={"config": {"models": old}}) == (1, old)
    assert after(*upgrade, values={"config": {"models": new}}) == (1, new)
    assert after("rollback", "fleet") == (1, old)
    restarting = {"config": {"models": old, "threads": 1}, "strategy": {"type": "Recreate"}}
    assert after(*upgrade, values=restarting) == (2, old)


def test_it_lints_and_asks_for_its_image():
    output_of("helm", "lint", "--strict", CHART, "--set", "image.repository=example.test/octavo")
    assert "Set image.repository" in attempt("helm", "template", CHART).stderr


@pytest.mark.parametrize(
    ("values", "targets"),
    [
        ({}, {"octavo_queue_used_requests": "16"}),
        (
            {"queuePerReplica": 0, "expectedWaitSeconds": 0.5, "refusalsPerSecond": 2},
            {"octavo_expected_wait_seconds": "0.5", "octavo_refusals_per_second": "2"},
        ),
    ],
)
def test_the_autoscaler_follows_the_targets_that_are_set(values, targets):
    spec = spec_of(render({"autoscaling": {"enabled": True} | values}), "HorizontalPodAutoscaler")
    metrics = [each["pods"] for each in spec["metrics"]]
    assert {each["metric"]["name"]: each["target"]["averageValue"] for each in metrics} == targets


def test_an_autoscaler_with_no_target_is_refused():
    values = "image.repository=a,autoscaling.enabled=true,autoscaling.queuePerReplica=0"
    assert "above 0" in attempt("helm", "template", CHART, "--set", values).stderr


@pytest.mark.parametrize(
    ("has_gpu", "settings", "sizes"),
    [
        (False, {}, []),
        (False, {"kv-cache-size": "512MiB"}, ["512MiB"]),
        (True, {}, []),
        (True, {"kv-cache-size": "1GiB"}, ["1GiB"]),
        (True, {"kv-cache-size": 8_000_000_000}, ["8000000000"]),
        (True, {"kv-cache-size": None}, []),
    ],
)
def test_the_cache_is_left_to_the_server_unless_it_is_set(has_gpu, settings, sizes):
    container = container_of(render({"gpu": {"enabled": has_gpu}, "settings": settings}))
    assert [a.split("=")[1] for a in container["args"] if a.startswith("--kv-cache-size")] == sizes


@pytest.mark.parametrize(
    ("given", "rendered"),
    [
        ({}, {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}}),
        (None, {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}}),
        ({"rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}},) * 2,
        ({"type": "Recreate"},) * 2,
    ],
)
def test_a_rollout_need_not_take_a_spare_gpu(given, rendered):
    manifests = render({"gpu": {"enabled": True}, "strategy": given})
    assert spec_of(manifests, "Deployment")["strategy"] == rendered


def test_the_pod_has_what_the_server_needs():
    pod = pod_of(render(EVERYTHING))
    (container,) = pod["containers"]
    assert pod["enableServiceLinks"] is False
    assert pod["terminationGracePeriodSeconds"] > 10 + 30
    assert container["resources"]["limits"] == {"cpu": 2, "memory": "3Gi", "nvidia.com/gpu": 1}
    sources = pod["volumes"][-1]["projected"]["sources"]
    mounted = {f"/secrets/{item['path']}" for each in sources for item in each["secret"]["items"]}
    assert {flag.split("=")[1] for flag in container["args"] if "/secrets/" in flag} == mounted


@pytest.mark.parametrize(("tls", "http_api"), [("", True), ("tls", False), ("tls", True)])
def test_a_real_server_takes_the_pods_arguments_and_passes_every_probe(
    bundle, tmp_path, tls, http_api
):
    authority, trusting = trustme.CA(), ssl.create_default_context()
    authority.configure_trust(trusting)
    certificate = authority.issue_cert("127.0.0.1")
    certificate.cert_chain_pems[0].write_to_path(tmp_path / "tls.crt")
    certificate.private_key_pem.write_to_path(tmp_path / "tls.key")
    manifests = render(
        {
            "models": [f"mine={bundle('t5')}"],
            "settings": EVERYTHING["settings"] | {"http-api": http_api},
            "secrets": {"tls": tls},
            "serviceMonitor": {"enabled": True},
        }
    )
    (container,) = pod_of(manifests)["containers"]
    (endpoint,) = spec_of(manifests, "ServiceMonitor")["endpoints"]
    with Server(*(a.replace("/secrets", str(tmp_path)) for a in container["args"][1:])) as server:
        port = server.http.split(":")[-1]

        def get(path, scheme="http", **_):
            with urlopen(f"{scheme.lower()}://127.0.0.1:{port}{path}", context=trusting) as reply:
                return reply.read().decode()

        assert 'queue_capacity_bytes{model="mine"} 6.4e+07' in get("/metrics", **endpoint)
        for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
            assert get(**container[probe]["httpGet"]) in ("ready\n", "alive\n")
        health_check = sys.executable, DEPLOY / "health_check.py"
        output_of(*health_check, env={"OCTAVO_HTTP_PORT": port})
        assert "Traceback" not in server.log
    assert attempt(*health_check, env={"OCTAVO_HTTP_PORT": port}).returncode == 1
