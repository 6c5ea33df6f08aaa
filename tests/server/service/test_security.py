import json
import shutil
import ssl
from urllib.request import Request, urlopen

import grpc
import pytest
import trustme
from grpc_reflection.v1alpha import reflection_pb2

from octavo.client import Tls
from octavo.server.errors import StartError
from octavo.server.reloading import read_keys
from octavo.server.settings import Settings
from octavo.server.text.chat import ChatTemplate, Conversation, TemplateError
from support.damage import rewrite
from support.servers import FREE_PORTS, SERVICE, Server, assert_fails, octavo, refusal, wait_until

WEB, BATCH = "web-0123456789abcdef", "YmF0Y2gtMDEyMzQ1Njc4OQ=="


@pytest.fixture(scope="module")
def keyed(bundle, tmp_path_factory):
    keys = tmp_path_factory.mktemp("keys") / "keys.txt"
    keys.write_text(f"web {WEB}\nbatch {BATCH}\n")
    with Server(bundle("llama"), bundle("t5"), "--api-keys-file", keys) as server:
        yield server


@pytest.mark.parametrize("key", [None, "wrong-0123456789abcdef", WEB[:-1], WEB + "0", "web"])
def test_every_method_needs_a_key_and_tells_nothing_without(keyed, key):
    with keyed.client(api_key=key) as client:
        for call in (
            client.list_models,
            lambda: client.generate("a", model="unknown"),
            lambda: list(client.stream("a", model="llama")),
            lambda: client.tokenize("a", model="llama"),
            lambda: client.embed(["a"]),
            lambda: client.classify(["a"]),
            lambda: client.rerank("a", ["b"]),
            lambda: client.tag(["a"]),
            lambda: client.answer("a", context="b"),
        ):
            assert refusal(call)[:2] == ("UNAUTHENTICATED", "INVALID_KEY")


@pytest.mark.parametrize("version", ["v1", "v1alpha"])
def test_reflection_needs_a_key_and_health_does_not(keyed, version):
    assert (keyed.health(), keyed.get("/ready")[0]) == ("SERVING", 200)
    name, key = f"grpc.reflection.{version}.ServerReflection", [("authorization", f"bearer {WEB}")]
    question = reflection_pb2.ServerReflectionRequest
    with grpc.insecure_channel(keyed.address) as channel:
        ask = channel.stream_stream(
            f"/{name}/ServerReflectionInfo",
            question.SerializeToString,
            reflection_pb2.ServerReflectionResponse.FromString,
        )
        assert refusal(list, ask(iter([question(list_services="")])))[0] == "UNAUTHENTICATED"
        (reply,) = ask(iter([question(list_services="")]), metadata=key)
        listed = [each.name for each in reply.list_services_response.service]
        assert {SERVICE, name} <= set(listed)
        replies = ask((question(file_containing_symbol=each) for each in listed), metadata=key)
        assert [each.HasField("file_descriptor_response") for each in replies] == [True] * 4


def test_the_log_names_the_key_and_never_shows_it(keyed):
    command = ["generate", "a", "--server", keyed.address, "--model", "llama", "--max-tokens", 1]
    assert octavo(*command, env={"OCTAVO_API_KEY": BATCH}).returncode == 0
    assert_fails(octavo(*command), "UNAUTHENTICATED")
    wait_until(lambda: "key=batch" in keyed.log)
    assert not any(secret in keyed.log + keyed.get("/metrics")[1] for secret in (WEB, BATCH))


@pytest.mark.parametrize("model", ["llama", "t5"])
def test_prefix_reuse_does_not_cross_keys(keyed, model):
    def cached(key):
        with keyed.client(api_key=key) as client:
            return client.generate([7] * 40, model=model, max_tokens=1).cached_tokens > 0

    assert [cached(key) for key in (WEB, BATCH, WEB, BATCH)] == [False, False, True, True]


@pytest.mark.parametrize(
    "content",
    [
        f"\ufeffweb\t{WEB}\r\n\r\nbatch   {BATCH}  \r\n",
        f"# Ours\nweb={WEB}  # since-last-december\nbatch = {BATCH}",
        f"web: {WEB}\nbatch:{BATCH}\n",
        f'Keys production-cluster-north,\n\nName,Key\n"web","{WEB}"\n,\nbatch,{BATCH},,\n',
        f"NAME;KEY\nweb;{WEB}\nbatch;{BATCH}\nweb;{WEB}\n",
    ],
)
def test_a_keys_file_as_people_save_it(tmp_path, content):
    (tmp_path / "keys").write_text(content, newline="")
    keys = read_keys(Settings(api_keys_file=tmp_path / "keys"))
    assert keys.names == [keys.identify(f"Bearer {key}").name for key in (WEB, BATCH)]
    assert keys.names == ["web", "batch"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("# none yet\n", "has no keys"),
        (f"web {WEB}\n{BATCH}\n", "line 2, must have a one-word name"),
        ("web secret\n", "line 1, .*16 or more"),
        (f"web {WEB}\n\nother {WEB}\n", "line 3, repeats a key"),
    ],
)
def test_a_bad_keys_file_is_refused_without_showing_a_key(tmp_path, content, message):
    (tmp_path / "keys").write_text(content)
    with pytest.raises(StartError, match=message) as caught:
        read_keys(Settings(api_keys_file=tmp_path / "keys"))
    assert not any(secret in str(caught.value) for secret in (WEB, BATCH[:-2], "secret"))


@pytest.fixture(scope="module")
def pems(tmp_path_factory):
    folder, ours, other = tmp_path_factory.mktemp("pems"), trustme.CA(), trustme.CA()
    ours.cert_pem.write_to_path(folder / "ca")
    other.cert_pem.write_to_path(folder / "other-ca")
    for name, authority in (("server", ours), ("client", ours), ("stranger", other)):
        issued = authority.issue_cert("127.0.0.1")
        issued.cert_chain_pems[0].write_to_path(folder / name)
        issued.private_key_pem.write_to_path(folder / f"{name}.key")
    return folder


@pytest.mark.parametrize("mutual", [False, True])
def test_tls(bundle, pems, mutual):
    flags = ["--tls-cert", pems / "server", "--tls-key", pems / "server.key"]
    flags += ["--tls-client-ca", pems / "ca"] * mutual
    with Server(bundle("llama"), *flags) as server:

        def connects(tls):
            with server.client(tls=tls) as client:
                try:
                    return bool(client.generate("a", max_tokens=1, timeout=30))
                except grpc.RpcError:
                    return False

        def identity(name):
            return Tls(ca=pems / "ca", cert=pems / name, key=pems / f"{name}.key")

        assert connects(identity("client"))
        assert not any(map(connects, (False, True, Tls(ca=pems / "other-ca"))))
        assert connects(Tls(ca=pems / "ca")) == connects(identity("stranger")) == (not mutual)
        own = ["--tls-cert", pems / "client", "--tls-key", pems / "client.key"] * mutual
        bench = octavo(
            "bench", "--server", server.address, "--calls", 2, "--tls-ca", pems / "ca", *own
        )
        assert "2 OK" in bench.stdout


@pytest.mark.parametrize("mutual", [False, True])
def test_the_http_api_has_the_same_tls_and_keys(bundle, pems, tmp_path, mutual):
    (tmp_path / "keys").write_text(f"web {WEB}")
    flags = ["--tls-cert", pems / "server", "--tls-key", pems / "server.key", "--http-api"]
    flags += ["--tls-client-ca", pems / "ca"] * mutual + ["--api-keys-file", tmp_path / "keys"]
    with Server(bundle("llama"), *flags) as server:

        def status(path, name=None, key=WEB, scheme="https"):
            tls = ssl.create_default_context(cafile=pems / "ca")
            if name:
                tls.load_cert_chain(pems / name, pems / f"{name}.key")
            url = server.http.replace("https", scheme) + path
            try:
                request = Request(url, headers={"Authorization": f"Bearer {key}"})
                return urlopen(request, context=tls, timeout=30).status
            except OSError as error:
                return getattr(error, "code", "no connection")

        assert status("/v1/models", "client") == status("/ready", key="") == 200
        assert status("/v1/models", "client", key=BATCH) == status("/api/models", key="") == 401
        assert status("/v1/models") == (401 if mutual else 200)
        assert status("/v1/models", "stranger") == ("no connection" if mutual else 200)
        assert status("/v1/models", scheme="http") == "no connection"
        assert "Traceback" not in server.log


@pytest.mark.parametrize(
    ("files", "phrase"),
    [
        ({"client-ca": "ca"}, "needs both"),
        ({"cert": "server", "key": "client.key"}, "its unencrypted key"),
        ({"cert": "server", "key": "server.key", "client-ca": "server.key"}, "PEM certificates"),
    ],
)
def test_bad_tls_files_are_named(bundle, pems, files, phrase):
    flags = [f"--tls-{flag}={pems / name}" for flag, name in files.items()]
    assert_fails(octavo("serve", bundle("llama"), *FREE_PORTS, *flags), phrase)


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("{{ messages.__class__.__mro__ }}", "unsafe"),
        ("{{ messages.append(1) }}", "unsafe"),
        ("{% include 'octavo.json' %}", "no loader"),
        ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "recursion"),
        ("{{ 'a'.ljust(messages | length * 2**32) }}", "more than 1073741824 bytes"),
        ("{{ 'a' * 3000000 }}", "adds more than"),
        ("{{ '\\ud800' }}", "surrogate"),
        ("{{ (messages | length * 7) ** 99999999 }}", "2 s at most"),
    ],
)
def test_a_template_is_kept_from_python_and_from_the_servers_time_and_memory(code, message):
    template = ChatTemplate("{% if messages[0].content %}" + code + "{% endif %}fine", {})
    with pytest.raises(TemplateError, match=message):
        template.render(Conversation([{"role": "user", "content": "go"}]))
    assert template.render(Conversation([{"role": "user", "content": ""}])) == "fine"


def test_an_endless_template_fails_only_its_own_call(bundle, tmp_path):
    folder = shutil.copytree(bundle("llama"), tmp_path / "copy")
    loop = "{% for _ in range(99999) %}" * 3 + "{% endfor %}" * 3
    rewrite(folder, chat_template=loop)
    with Server(folder, "--log-format", "json") as server, server.client() as client:
        status, _, message = refusal(client.generate, messages=[{"role": "user", "content": "a"}])
        assert (status, "2 s at most" in message) == ("INVALID_ARGUMENT", True)
        assert client.generate("a", max_tokens=1).token_ids
        assert all(map(json.loads, server.log.splitlines()))


def test_onnx_runtimes_telemetry_is_off(monkeypatch, tmp_path):
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    octavo("doctor", env={"HOME": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path)})
    assert not list(tmp_path.rglob("*onnxruntime*")), "it stored its device id and its events"
