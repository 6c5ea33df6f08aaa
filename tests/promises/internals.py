"""Every private import of these tests. Run as a program, it is `octavo` with an emulated GPU."""

import os
import sys
from unittest.mock import patch

from octavo.cli import serve
from octavo.cli.main import main, make_parser
from octavo.server import errors
from octavo.server.models.replicas import process, remote
from octavo.server.settings import Settings, variables_of


def read_command(arguments, variables):
    """The values that a command would run with, by their names in the code."""
    with patch.dict(os.environ, variables, clear=True):
        parsed = make_parser().parse_args(arguments)
        if parsed.command == "serve":
            return serve.read_settings(parsed).model_dump()
    return vars(parsed)


def command_parsers():
    (commands,) = (action for action in make_parser()._actions if action.dest == "command")
    return commands.choices


def server_variables():
    """The flag that each variable stands for."""
    return {v: "--" + n.replace("_", "-") for n in Settings.model_fields for v in variables_of(n)}


def error_statuses():
    return {
        reason: {"grpc": status, "http": _http_status(reason, status)}
        for reason, status in errors.STATUSES.items()
    }


def _http_status(reason, status):
    """The first release's errors have none of their own."""
    return getattr(errors.CallError(reason, ""), "http_status", errors.HTTP_STATUSES[status])


def _emulate_gpu():
    from octavo.engine.backends import devices
    from support.emulation import StrictGpu

    class Gpu(StrictGpu):
        name = "emulated GPU"
        has_bf16 = True

        def memory(self):
            return 2**30, 2**30

    devices.CudaDevice = lambda index, has_context: Gpu()


if __name__ == "__main__":
    _emulate_gpu()
    remote.PROGRAM = "promises.internals"
    (main if sys.argv[1:] else process.main)()
