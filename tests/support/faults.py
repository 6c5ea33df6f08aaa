"""A real server whose steps go wrong on demand. Run as a program, it is that server."""

import os
import time
from pathlib import Path

from octavo.cli.main import main
from octavo.engine.backends.cpu.generator import CpuRunner
from octavo.server.text.grammars import Grammars


def inject(switch):
    """`switch` is a file that names the fault, and is read before each step."""
    run, logits, compile_grammar = CpuRunner.run, CpuRunner.logits, Grammars.compile

    def faulty_run(self, step, selection):
        while (fault := switch.read_text()) == "hang":
            time.sleep(0.01)
        if fault in ("fail", "break"):
            step.targets.tables[0] = [-1] * len(step.targets.tables[0])  # the kernels refuse it
        elif fault and fault != "slow grammars":
            time.sleep(float(fault))
        return run(self, step, selection)

    def faulty_logits(self, step):
        return logits(self, step) * (switch.read_text() != "break")

    def slow_compile(*arguments):
        while switch.read_text() == "slow grammars":
            time.sleep(0.01)
        return compile_grammar(*arguments)

    CpuRunner.run, CpuRunner.logits, Grammars.compile = faulty_run, faulty_logits, slow_compile


if __name__ == "__main__":
    inject(Path(os.environ["FAULT_SWITCH"]))
    main()
