"""A real `octavo serve` process, at its default settings."""

import os
import re
import subprocess
import sys
import threading
import time
import urllib.request

from prometheus_client.parser import text_string_to_metric_families

_READY = re.compile(r"gRPC on ([^\s,]+), metrics on (\S+/metrics)")


def store_of(setup):
    return str(setup.folder / "store")


class Server:
    """It starts at once, so the caller can work until it needs `wait_until_ready`."""

    def __init__(self, setup, model, *flags):
        program = "gpu_check.emulated" if setup.emulated else "octavo.cli"
        flags = [*(flags or ["--device", "cuda"]), "--grpc-port", "0", "--http-port", "0"]
        env = {name: value for name, value in os.environ.items() if not name.startswith("OCTAVO_")}
        self._log, self._started = setup.folder / f"server-{os.getpid()}.log", time.monotonic()
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", program, "serve", model, *flags],
                stderr=log,
                env=env | {"OCTAVO_CACHE_DIR": store_of(setup)},
            )
        threading.Thread(target=self._echo, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()

    def wait_until_ready(self):
        """Returns a record of how it started."""
        while not (ready := _READY.search(log := self._log.read_text())):
            if self.process.poll() is not None:
                status, log = self.process.returncode, self._log.read_text()
                raise RuntimeError(f"The server ended with status {status}: {log[-2000:]}")
            time.sleep(0.02)
        self.address, self._metrics = ready.groups()
        metrics = self.metrics()
        names = "gpu_fused_graphs", "gpu_graph_replay", "kv_cache_capacity_bytes"
        record = {name: metrics.get(name) for name in names}
        return record | {"ready_after_seconds": time.monotonic() - self._started, "log": log}

    def wait_for_log(self, phrase, times):
        while (log := self._log.read_text()).count(phrase) < times:
            if " ERROR " in log or self.process.poll() is not None:
                raise RuntimeError(f"The server failed: {log[-2000:]}")
            time.sleep(0.02)

    def metrics(self):
        """By name, whatever their labels."""
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(self._metrics, timeout=30) as response:
            families = text_string_to_metric_families(response.read().decode())
        samples = (sample for family in families for sample in family.samples)
        return {sample.name.removeprefix("octavo_"): sample.value for sample in samples}

    def _echo(self):
        """Into the part's output, where it outlives a kill. Calls that went well are left out."""
        with self._log.open(errors="replace") as log:
            while self.process.returncode is None:
                time.sleep(0.5)
                sys.stderr.writelines(line for line in log.readlines() if " INFO " not in line)
