"""A real server whose steps go wrong on demand. Run as a program, it is that server."""

import os
import time
from functools import partial
from pathlib import Path

from octavo.cli import serve
from octavo.cli.main import make_parser
from octavo.engine.backends.opening import open_backend
from octavo.engine.backends.probe import BundleBackend
from octavo.server import lifecycle
from octavo.server.text.grammars import Grammars


class FaultyBackend(BundleBackend):
    """Wraps a real one. `switch` is a file that names the fault, and is read before each step."""

    def __init__(self, switch, bundle, device):
        super().__init__(bundle.manifest)
        self._switch, self._real = switch, open_backend(bundle, device)
        self.limits = self._real.limits

    def reserve(self, pages):
        super().reserve(pages)
        self._real.reserve(pages)

    def submit(self, step):
        while self._switch.read_text() == "hang the probe":
            time.sleep(0.01)
        if step.selection:  # the probe's steps and an encoder's have none
            while (fault := self._switch.read_text()) == "hang":
                self._switch.with_suffix(".hung").touch()
                time.sleep(0.01)
            if fault in ("fail", "break"):
                tables = step.targets.tables.copy()
                tables[0] = -1  # the kernels refuse it
                step = step._replace(targets=step.targets._replace(tables=tables))
            elif fault and fault[0].isdigit():
                time.sleep(float(fault))
        self._real.submit(step)

    def collect(self):
        result = self._real.collect()
        if result.outputs and self._switch.read_text() == "break":
            return result._replace(outputs=[0 * each for each in result.outputs])
        return result


def slow_down_grammars(switch):
    compile_grammar = Grammars.compile

    def slow_compile(*arguments, **options):
        while switch.read_text() == "slow grammars":
            time.sleep(0.01)
        return compile_grammar(*arguments, **options)

    Grammars.compile = slow_compile


if __name__ == "__main__":
    switch = Path(os.environ["FAULT_SWITCH"])
    from support.faults import FaultyBackend as Importable  # for a replica's process

    slow_down_grammars(switch)
    faulty = partial(lifecycle.serve, open_backend=partial(Importable, switch))
    serve.run_server(make_parser().parse_args(), faulty)
