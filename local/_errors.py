"""What a LocalClient raises."""

import grpc

from octavo.proto.v1.status import DETAILS_TRAILER, status_details

Metadata = tuple[tuple[str, bytes], ...]


class LoadError(Exception):
    """A model cannot be found, exported or loaded."""


class LocalRpcError(grpc.RpcError):
    """A failed call, with the members of gRPC's own error. Its arguments are a `Failure`'s."""

    def code(self) -> grpc.StatusCode:
        return grpc.StatusCode[self.args[0]]

    def details(self) -> str:
        return str(self.args[2])

    def initial_metadata(self) -> Metadata:
        return ()

    def trailing_metadata(self) -> Metadata:  # type: ignore[override]
        return ((DETAILS_TRAILER, status_details(*self.args)),) if self.args[1] else ()

    def __str__(self) -> str:
        return f"{self.code().name}: {self.details()}"
