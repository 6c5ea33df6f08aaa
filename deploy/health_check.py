"""The images' health check. It finds the server's port, and tries it without TLS and with."""

import argparse
import os
import ssl
import sys
from contextlib import suppress
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from pathlib import Path

# The file may be edited, or broken, while the server keeps the port that it started with.
LAST_PORT = Path(os.environ.get("TMPDIR") or "/tmp") / "octavo-http-port"


def given_settings() -> argparse.Namespace:
    """By the flags of the container's first process, or else by variables."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--http-port", default=os.environ.get("OCTAVO_HTTP_PORT"))
    parser.add_argument("--config", default=os.environ.get("OCTAVO_CONFIG"))
    words = []
    with suppress(OSError):
        words = os.fsdecode(Path("/proc/1/cmdline").read_bytes()).split("\0")
    is_server = "serve" in words and any("octavo" in word for word in words)
    return parser.parse_known_args(words if is_server else [])[0]


def ports_of(config: Path) -> list[int]:
    import yaml

    ports = []
    with suppress(OSError, ValueError):
        ports.append(int(LAST_PORT.read_text()))
    with suppress(OSError, ValueError, TypeError, AttributeError, yaml.YAMLError):
        ports.append(int(yaml.safe_load(config.read_bytes()).get("http_port") or 8000))
    return ports


def status_on(port: int) -> int | None:
    any_name = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # a certificate seldom names the loopback
    any_name.check_hostname, any_name.verify_mode = False, ssl.CERT_NONE
    address = "127.0.0.1", port
    for connection in (HTTPConnection(*address), HTTPSConnection(*address, context=any_name)):
        with suppress(OSError, HTTPException):
            connection.request("GET", "/ready")
            return connection.getresponse().status
    return None


given = given_settings()
is_in_file = given.config and not given.http_port
ports = ports_of(Path(given.config)) if is_in_file else [int(given.http_port or 8000)]
for port in dict.fromkeys(ports):
    if status := status_on(port):
        if is_in_file:
            with suppress(OSError):
                LAST_PORT.write_text(str(port))
        sys.exit(status != 200)
sys.exit(f"No server answers on port {ports[-1]}" if ports else f"{given.config} cannot be read")
