"""The trailer in which a failed call carries its reason."""

from google.rpc import code_pb2, error_details_pb2, status_pb2

DETAILS_TRAILER = "grpc-status-details-bin"


def status_details(status: str, reason: str, message: str, field: str | None) -> bytes:
    """A google.rpc.Status with its ErrorInfo. `status` is a code's name, such as "NOT_FOUND"."""
    details = status_pb2.Status(code=code_pb2.Code.Value(status), message=message)
    about = {"field": field} if field else {}
    info = error_details_pb2.ErrorInfo(reason=reason, domain="octavo", metadata=about)
    details.details.add().Pack(info)
    return bytes(details.SerializeToString())
