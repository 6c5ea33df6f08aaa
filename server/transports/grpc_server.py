"""The gRPC port: its TLS, its connection settings, and standard health and reflection."""

import asyncio
import logging

import grpc
from grpc_health.v1 import health_pb2_grpc

from octavo.proto.v1 import MESSAGE_SIZE_OPTIONS, SMALL_MESSAGE_BYTES
from octavo.server.errors import StartError
from octavo.server.service.service import Service
from octavo.server.settings import Settings
from octavo.server.transports import join_address
from octavo.server.transports.grpc_calls import SERVICE, add_methods
from octavo.server.transports.health import Health
from octavo.server.transports.open_files import files_for_connections
from octavo.server.transports.reflection import add_reflection
from octavo.server.transports.tls import Tls

_OPTIONS = (
    *MESSAGE_SIZE_OPTIONS,
    ("grpc.so_reuseport", 0),  # or a second server would silently take half of the connections
    # By default a client that pings during a long silent call is hung up on.
    ("grpc.http2.min_ping_interval_without_data_ms", 5000),
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.keepalive_time_ms", 60_000),  # finds clients that vanished, and cancels their calls
    # All that a client may send of a message that is not being read. Probing would make it MiBs.
    ("grpc.http2.lookahead_bytes", SMALL_MESSAGE_BYTES),
    ("grpc.http2.bdp_probe", 0),
    ("grpc.http2.max_frame_size", SMALL_MESSAGE_BYTES),
    # Past these gRPC cancels a burst of calls before our own queue has seen them.
    ("grpc.server.max_pending_requests", 100_000),
    ("grpc.server.max_pending_requests_hard_limit", 100_000),
)


class GrpcServer:
    """Takes its port when it is made, so that a clash shows before any model is loaded."""

    def __init__(self, settings: Settings, tls: Tls | None) -> None:
        logging.getLogger("grpc._cython.cygrpc").addFilter(_is_our_fault)
        options = list(_OPTIONS)
        # Less the server's own files, and a few for health checks over HTTP.
        options.append(("grpc.max_allowed_incoming_connections", files_for_connections() - 32))
        if settings.max_connection_age:  # calls that are open then still finish
            options.append(("grpc.max_connection_age_ms", int(settings.max_connection_age * 1000)))
        self._server = grpc.aio.server(options=options)
        self._health = Health()
        self._client_timeout = settings.client_timeout
        self._closing: asyncio.Task[None] | None = None
        address = join_address(settings.host, settings.grpc_port)
        try:
            if tls:
                port = self._server.add_secure_port(address, tls.grpc_credentials())
            else:
                port = self._server.add_insecure_port(address)
        except RuntimeError as error:
            raise StartError(
                f"Cannot listen for gRPC on {address}: the port is in use, or the address is not "
                "this machine's. Change --grpc-port or --host."
            ) from error
        self.address = join_address(settings.host, port)

    async def start(self, service: Service) -> None:
        add_methods(self._server, service, self._client_timeout)
        health_pb2_grpc.add_HealthServicer_to_server(self._health, self._server)
        add_reflection(self._server, service)
        await self.report(service)
        await self._server.start()

    async def report(self, service: Service) -> None:
        registry, is_open = service.registry, not service.draining
        models = {name: is_open and slot.state == "ready" for name, slot in registry.models.items()}
        await self._health.report(
            models | dict.fromkeys(("", SERVICE), is_open and registry.is_ready)
        )

    def send_clients_away(self, grace: float) -> None:
        """Closes the port and sends GOAWAY. Calls that are open go on for `grace` seconds."""
        self._closing = asyncio.create_task(self._server.stop(grace))

    async def stop(self) -> None:
        # Enough to flush the last replies. An open health watch would hold it for any longer.
        await self._server.stop(grace=1)
        if self._closing:
            await self._closing


def _is_our_fault(record: logging.LogRecord) -> bool:
    """gRPC logs a traceback where a client leaves between a reply and the status after it."""
    error = record.exc_info and record.exc_info[1]
    return not (isinstance(error, grpc.aio.InternalError) and "SendStatusFromServer" in str(error))
