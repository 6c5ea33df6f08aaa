"""The operators' door: /metrics, /health and /ready."""

import logging
import socket
import ssl
import sys
import threading
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from octavo.server.errors import StartError
from octavo.server.service.service import Service
from octavo.server.transports import join_address

logger = logging.getLogger(__name__)

_NOT_FOUND = b"This port serves /metrics, /health and /ready. --http-api adds the rest.\n"
PATHS = ("/metrics", "/health", "/ready")


class OperationsServer(ThreadingHTTPServer):
    """Answers from its own threads, from the start: alive at once, and ready with a service."""

    service: Service | None = None
    request_queue_size = 128

    def __init__(self, host: str, port: int, tls: ssl.SSLContext | None) -> None:
        self.tls = tls
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            super().__init__((host, port), _Handler)
        except OSError as error:
            raise StartError(
                f"Cannot listen for HTTP on {join_address(host, port)}: {error.strerror}. "
                "Change --http-port or --host."
            ) from error
        self.url = f"{'https' if tls else 'http'}://{join_address(host, self.server_port)}"
        threading.Thread(
            target=self.serve_forever, args=(0.1,), name="octavo-http", daemon=True
        ).start()

    def stop(self) -> None:
        self.shutdown()
        self.server_close()

    def hand_over(self) -> socket.socket:
        """Stops accepting. Connections wait in the socket for whoever takes it."""
        self.shutdown()
        return self.socket.dup()

    def get_request(self) -> tuple[socket.socket, Any]:
        connection, address = super().get_request()
        if self.tls:  # its handshake is left to the connection's own thread
            connection = self.tls.wrap_socket(connection, True, do_handshake_on_connect=False)
        return connection, address

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(
            sys.exception(), ConnectionError | ssl.SSLError
        ):  # a probe may give up and leave
            logger.exception("An HTTP request failed")

    def answer(self, path: str) -> tuple[HTTPStatus, bytes]:
        service = self.service
        if path in ("/health", "/ready") and service and not service.is_alive:
            return HTTPStatus.SERVICE_UNAVAILABLE, b"the engine has failed or is stuck\n"
        if path == "/health":
            return HTTPStatus.OK, b"alive\n"
        if not service:
            return HTTPStatus.SERVICE_UNAVAILABLE, b"starting\n"
        if path not in PATHS:
            return HTTPStatus.NOT_FOUND, _NOT_FOUND
        if path == "/metrics":
            return HTTPStatus.OK, generate_latest(service.reporter.metrics.registry)
        if service.draining:
            return HTTPStatus.SERVICE_UNAVAILABLE, b"draining\n"
        return HTTPStatus.OK, b"ready\n"


class _Handler(BaseHTTPRequestHandler):
    server: OperationsServer
    timeout = 10

    def do_GET(self) -> None:
        status, body = self.server.answer(self.path.partition("?")[0])
        self.send_response(status)
        self.send_header("Content-Type", CONTENT_TYPE_PLAIN_0_0_4)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_GET  # a client of the API learns why it has none

    def log_message(self, format: str, *args: Any) -> None:
        """Probes and scrapes would drown the log."""
