"""Other people's programs, for the checks of the deployment files."""

import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"
PROMPT = "translate English to German: The house is wonderful."
TRANSLATION = "Das Haus ist wunderbar."


def attempt(*command, **how):
    return subprocess.run([*map(str, command)], capture_output=True, text=True, timeout=1800, **how)


def output_of(*command, **how):
    process = attempt(*command, **how)
    assert process.returncode == 0, (process.stdout + process.stderr)[-5000:]
    return process.stdout


@contextmanager
def running(*command, **how):
    """Its output is shown if the block fails."""
    with tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen([*map(str, command)], stdout=log, stderr=log, **how)
        try:
            yield process
        except BaseException:
            log.seek(0)
            print(log.read()[-5000:])
            raise
        finally:
            process.kill()
            process.wait()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
