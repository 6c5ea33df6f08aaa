import http.client
import json
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from pydantic import ValidationError

from octavo.server.settings import Settings
from support.servers import FREE_PORTS, Server, assert_fails, octavo

KEY, LISTED = "web-0123456789abcdef", "https://app.example"
ALLOWED = "Access-Control-Allow-Origin"
ASKING = {"Access-Control-Request-Method": "POST"}
STREAM = {"prompt": "a", "max_tokens": 2, "stream": True}


class BlankPage(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.end_headers()


@pytest.fixture(scope="module")
def site():
    with ThreadingHTTPServer(("127.0.0.1", 0), BlankPage) as pages:
        threading.Thread(target=pages.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{pages.server_port}"
        pages.shutdown()


@pytest.fixture(scope="module")
def shared(bundle, site, tmp_path_factory):
    keys = tmp_path_factory.mktemp("keys") / "keys.txt"
    keys.write_text(f"web {KEY}\n")
    flags = "--http-api", "--api-keys-file", keys, "--cors-origins", f"{LISTED},{site}"
    with Server(bundle("llama"), *flags) as server:
        yield server


def send(server, method, path, headers, body=None):
    address = server.http.removeprefix("http://")
    with closing(http.client.HTTPConnection(address, timeout=60)) as connection:
        headers = {"Content-Type": "application/json"} | headers
        connection.request(method, path, body and json.dumps(body), headers)
        reply = connection.getresponse()
        return reply.status, reply.headers


def test_no_origin_is_allowed_by_default(server):
    status, headers = send(server, "OPTIONS", "/v1/completions", {"Origin": LISTED} | ASKING)
    assert status == 405 and ALLOWED not in headers
    assert ALLOWED not in send(server, "GET", "/v1/models", {"Origin": LISTED})[1]


def test_a_preflight_needs_no_key(shared):
    status, headers = send(shared, "OPTIONS", "/v1/completions", {"Origin": LISTED} | ASKING)
    assert (status, headers[ALLOWED], headers["Vary"]) == (204, LISTED, "Origin")
    assert "Authorization" in headers["Access-Control-Allow-Headers"]


@pytest.mark.parametrize(
    "origin", ["http://app.example", f"{LISTED}:444", f"{LISTED}.other.example", "null", "*"]
)
def test_another_origin_is_not_allowed(shared, origin):
    status, headers = send(shared, "OPTIONS", "/v1/completions", {"Origin": origin} | ASKING)
    assert status == 403 and ALLOWED not in headers
    keyed = {"Origin": origin, "Authorization": f"Bearer {KEY}"}
    assert ALLOWED not in send(shared, "GET", "/v1/models", keyed)[1]


@pytest.mark.parametrize(
    ("path", "key", "body", "status"),
    [
        ("/v1/completions", KEY, STREAM, 200),
        ("/v1/completions", KEY, {"prompt": 1}, 400),
        ("/v1/completions", "wrong", STREAM, 401),
        ("/v1/other", KEY, STREAM, 404),
    ],
)
def test_streams_and_errors_are_allowed_too(shared, path, key, body, status):
    given = {"Origin": LISTED, "Authorization": f"Bearer {key}"}
    found, headers = send(shared, "POST", path, given, body)
    assert (found, headers[ALLOWED]) == (status, LISTED)


def test_a_star_allows_any_origin_but_never_to_read_the_metrics(bundle):
    with Server(bundle("llama"), "--http-api", env={"OCTAVO_CORS_ORIGINS": "*"}) as server:
        assert send(server, "GET", "/v1/models", {"Origin": LISTED})[1][ALLOWED] == "*"
        assert ALLOWED not in send(server, "GET", "/metrics", {"Origin": LISTED})[1]


def test_a_browser_streams_from_a_listed_origin_and_from_no_other(shared, site, page):
    script = """async ([url, key, body]) => {
        const headers = {
            "Content-Type": "application/json", "Authorization": `Bearer ${key}`,
            "X-Request-Id": "mine", "X-Stainless-Lang": "js",
        };
        try {
            const reply = await fetch(url, {method: "POST", headers, body: JSON.stringify(body)});
            return [reply.status, reply.headers.get("x-request-id"), await reply.text()];
        } catch (error) {
            return error.name;
        }
    }"""

    def call(key):
        return page.evaluate(script, [f"{shared.http}/v1/completions", key, STREAM])

    page.goto(site)
    status, call_id, text = call(KEY)
    assert (status, call_id) == (200, "mine") and text.endswith("data: [DONE]\n\n")
    assert "INVALID_KEY" in call("wrong")[2]
    page.goto(site.replace("127.0.0.1", "localhost"))
    assert call(KEY) == "TypeError"


def test_origins_are_read_as_browsers_spell_them():
    given = "HTTPS://App.Example:443/, http://localhost:3000 http://[::1]:80,tauri://localhost"
    expected = [LISTED, "http://localhost:3000", "http://[::1]", "tauri://localhost"]
    assert Settings(cors_origins=given).cors_origins == expected


@pytest.mark.parametrize(
    "origin",
    [
        *("app.example", "localhost:3000", "null", "https://", "https://*.example"),
        *(f"{LISTED}/chat", f"{LISTED}:70000", "https://me@app.example", "https://büro.example"),
    ],
)
def test_what_is_no_origin_is_refused(origin):
    with pytest.raises(ValidationError, match="is not an origin"):
        Settings(cors_origins=f"{LISTED},{origin}")


@pytest.mark.parametrize(
    ("flags", "phrase"),
    [(["app.example", "--http-api"], "is not an origin"), ([LISTED], "needs --http-api")],
)
def test_the_server_does_not_start_with_origins_that_cannot_work(bundle, flags, phrase):
    process = octavo("serve", bundle("llama"), *FREE_PORTS, "--cors-origins", *flags)
    assert_fails(process, "--cors-origins", phrase)
