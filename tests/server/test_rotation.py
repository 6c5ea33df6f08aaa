"""Keys and certificates that change while a real server has calls."""

import http.client
import ssl
import subprocess
from contextlib import closing
from datetime import UTC, datetime, timedelta
from functools import partial

import grpc
import pytest
import trustme

from octavo.client import Tls
from support.fleets import calling, project
from support.servers import OCTAVO, Server, octavo, refusal, wait_until

OLD, NEW = "old-0123456789abcdef", "new-0123456789abcdef"


class Authority:
    def __init__(self, folder):
        folder.mkdir()
        self.pem, issued = (ca := trustme.CA()).cert_pem.bytes(), ca.issue_cert("127.0.0.1")
        self.files = {
            "crt": issued.cert_chain_pems[0].bytes(),
            "key": issued.private_key_pem.bytes(),
        }
        for name, content in {"ca": self.pem, **self.files}.items():
            (folder / name).write_bytes(content)
        self.tls = Tls(ca=folder / "ca", cert=folder / "crt", key=folder / "key")

    def connect(self, server):
        context = ssl.create_default_context(cafile=self.tls.ca)
        context.load_cert_chain(self.tls.cert, self.tls.key)
        address = server.http.removeprefix("https://")
        return http.client.HTTPSConnection(address, context=context, timeout=30)


def get(connection, key, path="/v1/models"):
    connection.request("GET", path, headers={"Authorization": f"Bearer {key}"})
    reply = connection.getresponse()
    return reply.status, reply.read().decode()


def new_connections(server, authority, key):
    """Whether one works on each port."""
    with server.client(tls=authority.tls, api_key=key) as client:
        try:
            on_grpc = bool(client.list_models())
        except grpc.RpcError:
            on_grpc = False
    with closing(authority.connect(server)) as connection:
        try:
            return on_grpc, get(connection, key)[0] == 200
        except OSError:
            return on_grpc, False


@pytest.mark.parametrize("mutual", [False, True])
def test_a_certificate_and_a_key_are_rotated_under_load(bundle, tmp_path, mutual):
    old, new = Authority(tmp_path / "old"), Authority(tmp_path / "new")
    project(secret := tmp_path / "secret", **old.files, ca=old.pem, keys=f"web {OLD}")
    paths = {"tls-cert": "crt", "tls-key": "key", "api-keys-file": "keys"}
    paths |= {"tls-client-ca": "ca"} if mutual else {}
    flags = [f"--{flag}={secret / name}" for flag, name in paths.items()]
    with Server(bundle("llama"), "--http-api", *flags) as server:
        project(secret, **old.files, ca=old.pem, keys=f"web {OLD}\nweb {NEW}")
        wait_until(lambda: new_connections(server, old, NEW) == (True, True))
        # These trust only the old authority, so they would fail if they had to connect again.
        client, web = server.client(tls=old.tls, api_key=NEW), old.connect(server)
        generate = partial(client.generate, "a", max_tokens=50, ignore_eos=True)
        with client, closing(web), calling(generate, generate, partial(get, web, NEW)) as results:
            project(
                secret, crt=new.files["crt"], key=old.files["key"], ca=old.pem, keys="web short"
            )
            wait_until(lambda: server.log.count("Not reloaded") == 2)
            with closing(old.connect(server)) as scrape:
                assert 'reload_failed{file="tls"} 1' in get(scrape, "", "/metrics")[1]
            assert new_connections(server, old, OLD) == (True, True)

            project(secret, **new.files, ca=new.pem, keys=f"web {NEW}")
            wait_until(lambda: new_connections(server, new, NEW) == (True, True))
            wait_until(lambda: new_connections(server, new, OLD) == (False, False))
            assert new_connections(server, old, NEW) == (False, False)
            counts = [*map(len, results)]
            wait_until(lambda: all(len(own) > n for own, n in zip(results, counts, strict=True)))
        assert {status for status, _ in results[2]} == {200}
        assert "Traceback" not in server.log


def test_a_certificate_that_would_not_work_is_not_taken(bundle, tmp_path):
    authority, ca = Authority(tmp_path / "first"), trustme.CA()
    expired = ca.issue_cert("127.0.0.1", not_after=datetime.now(UTC) - timedelta(days=1))
    make = "openssl req -x509 -newkey rsa-pss -nodes -subj /CN=a -keyout pss.key -out pss.crt"
    subprocess.run(make.split(), cwd=tmp_path, check=True, capture_output=True)
    faults = {
        "has expired": (expired.cert_chain_pems[0].bytes(), expired.private_key_pem.bytes()),
        "gRPC cannot use": [(tmp_path / name).read_bytes() for name in ("pss.crt", "pss.key")],
    }
    project(secret := tmp_path / "secret", **authority.files)
    flags = f"--tls-cert={secret}/crt", f"--tls-key={secret}/key"
    with Server(bundle("llama"), "--http-api", *flags) as server:
        for phrase, (crt, key) in faults.items():
            project(secret, crt=crt, key=key)
            wait_until(lambda: phrase in server.log)  # noqa: B023
            assert new_connections(server, authority, OLD) == (True, True)
    project(secret, crt=faults["has expired"][0], key=faults["has expired"][1])
    assert "has expired" in octavo("serve", bundle("llama"), "--check", *flags).stderr


def test_the_log_counts_a_names_keys_and_warns_of_a_model_that_is_not_served(bundle, tmp_path):
    (keys := tmp_path / "keys").write_text(f"web {OLD} models=lama")
    with Server(bundle("llama"), "--api-keys-file", keys) as server:
        assert "web names a model that is not served: lama" in server.log
        keys.write_text(f"web {OLD} models=llama,other\nweb {NEW} models=llama,other")
        wait_until(lambda: "not served: other" in server.log)
        assert "API keys: web (2 keys)" in server.log


def test_the_last_key_can_be_withdrawn(bundle, tmp_path):
    (keys := tmp_path / "keys").write_text(f"web {OLD}")
    with (
        Server(bundle("llama"), "--api-keys-file", keys) as server,
        server.client(api_key=OLD) as client,
        server.client() as keyless,
    ):
        assert client.list_models()
        keys.write_text("# none\n")
        wait_until(lambda: "has no keys now" in server.log)
        assert refusal(client.list_models)[1] == refusal(keyless.list_models)[1] == "INVALID_KEY"


def test_keys_from_a_pipe_are_read_once(bundle):
    command = "bash", "-c", f'exec "$@" --api-keys-file <(echo web {OLD})', "bash", OCTAVO
    with Server(bundle("llama"), command=command) as server, server.client(api_key=OLD) as client:
        wait_until(lambda: "is not read again" in server.log)
        assert client.list_models()
