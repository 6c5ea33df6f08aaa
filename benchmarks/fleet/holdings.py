"""What a server and its processes hold."""

from collections import Counter
from typing import NamedTuple

import psutil

from benchmarks.fleet.rig import MIB
from benchmarks.processes import Server
from octavo.model.manifest import WEIGHTS_FILE


class Holdings(NamedTuple):
    memory: float  # proportional MiB, apart from mapped weights
    weights: float
    threads: int
    files: int

    @classmethod
    def of(cls, server: Server) -> "Holdings":
        family = [parent := psutil.Process(server.pid), *parent.children()]
        memory = Counter[bool]()
        for mapping in (each for process in family for each in process.memory_maps()):
            memory[mapping.path.endswith(WEIGHTS_FILE)] += mapping.pss
        threads, files = zip(*((p.num_threads(), p.num_fds()) for p in family), strict=True)
        return cls(memory[False] / MIB, memory[True] / MIB, sum(threads), sum(files))

    def __str__(self) -> str:
        sizes = f"{self.memory:.0f} MiB beside {self.weights:.0f} of weights"
        return f"{sizes}, {self.threads} threads, {self.files} open files"
