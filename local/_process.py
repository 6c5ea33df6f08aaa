"""A LocalClient's process: SOCKET CLIENT_PID. It ends when its client has gone."""

import socket
import sys
from collections.abc import Mapping
from typing import Any

import uvloop
from pydantic import ValidationError

from octavo.local._errors import LoadError
from octavo.local._messages import receive, send
from octavo.local._wording import without_server
from octavo.server.errors import LOAD_FAULTS
from octavo.server.logs import exit_at_once, start_logging
from octavo.server.settings import Settings, setting_of

# A server bounds what a caller may take from the others. Here a call only waits for its turn.
_FIXED = {"max_queue": 2**20, "max_wait": None, "log_format": "json", "log_level": "info"}


def main(connection: socket.socket, client_pid: int) -> None:
    start_logging("json", "info")
    messages = receive(connection)
    if (given := next(messages, None)) is None:
        return
    try:
        settings = Settings(**{**given, **_FIXED})
    except ValidationError as error:
        send(connection, _setting_error(error, given))
        return
    try:
        from octavo.local._serving import serve  # which fails if ONNX Runtime is not installed

        uvloop.run(serve(settings, connection, messages, client_pid))
    except LOAD_FAULTS as error:
        send(connection, LoadError(without_server(str(error))))


def _setting_error(error: ValidationError, given: Mapping[str, Any]) -> ValueError:
    fault = error.errors()[0]
    name = setting_of(fault)
    origin = name if name in given else f"OCTAVO_{name.upper()}"
    return ValueError(f"{origin} is {fault['input']!r}: {fault['msg']}")


if __name__ == "__main__":
    main(socket.socket(fileno=int(sys.argv[1])), int(sys.argv[2]))
    exit_at_once(0)
