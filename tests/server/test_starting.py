"""A server whose models are still loading."""

import signal

import psutil
import pytest

from support.programs import free_port, is_listening
from support.servers import Server, wait_until


@pytest.mark.parametrize(
    ("number", "flags"), [(signal.SIGTERM, []), (signal.SIGINT, ["--http-api"])]
)
def test_it_is_alive_but_not_ready_and_a_signal_ends_it_with_its_export(
    checkpoint, tmp_path, number, flags
):
    port, env = free_port(), {"OCTAVO_CACHE_DIR": str(tmp_path)}
    server = Server(checkpoint("llama"), "--http-port", port, *flags, env=env)
    server.http = f"http://127.0.0.1:{port}"
    try:
        (export,) = wait_until(psutil.Process(server.process.pid).children)
        export.suspend()
        assert is_listening(port)
        assert server.get("/health") == (200, "alive\n")
        for path in ("/ready", "/metrics", "/v1/models"):
            assert server.get(path) == (503, "starting\n")
        server.process.send_signal(number)
        export.resume()
        assert server.process.wait(60) == 128 + number
        assert not export.is_running()
        assert not [path for path in tmp_path.iterdir() if path.is_dir()]
        assert "Traceback" not in server.log
    finally:
        server.__exit__()
