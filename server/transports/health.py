"""gRPC's standard health service: for the server, and for each model under its name."""

from collections.abc import Mapping
from typing import Any

import grpc
from grpc_health.v1 import health, health_pb2

_STATES = health_pb2.HealthCheckResponse


class Health(health.aio.HealthServicer):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self._reported: Mapping[str, bool] = {}

    async def report(self, are_serving: Mapping[str, bool]) -> None:
        before, self._reported = self._reported, are_serving
        for name in before.keys() - are_serving.keys():
            await self.set(name, _STATES.SERVICE_UNKNOWN)
        for name, is_serving in are_serving.items() - before.items():
            await self.set(name, _STATES.SERVING if is_serving else _STATES.NOT_SERVING)

    async def Check(self, request: Any, context: Any) -> Any:
        """The library cannot forget a name, and only a watch may be told SERVICE_UNKNOWN."""
        if request.service not in self._reported:
            await context.abort(grpc.StatusCode.NOT_FOUND)
        return await super().Check(request, context)
