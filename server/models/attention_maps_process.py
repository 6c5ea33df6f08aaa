"""Runs a bundle's attention.onnx for each request, and answers with the weights as raw fp32.

Its arguments are GRAPH WEIGHTS KERNELS NICENESS, and a path by which `ps` tells its model.
"""

import mmap
import os
import sys
from pathlib import Path
from typing import cast


def main() -> None:
    os.nice(int(sys.argv[4]))  # before the imports, which take more time than most maps
    import numpy as np

    from octavo.engine.backends.cpu.library import Kernels
    from octavo.engine.backends.cpu.weights import options_with
    from octavo.engine.backends.sessions import open_session, ort, start_threads
    from octavo.server.subprocesses import answer_requests

    start_threads(1)
    with Path(sys.argv[2]).open("rb") as file:  # unguarded: SIGBUS ends only this process
        mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    options = options_with(mapped, cast(Kernels, sys.argv[3]))
    # So the weights stay a mapping of the bundle's file, and nothing is kept between calls.
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.disable_prepacking", "1")
    options.enable_cpu_mem_arena = False
    session = open_session(Path(sys.argv[1]), options)

    def weights(request: tuple[dict[str, list[int]], dict[str, list[int]]]) -> bytes:
        inputs, heads = request
        feeds = {node.name: np.array(inputs[node.name], np.int32) for node in session.get_inputs()}
        pairs = zip(session.run([*heads], feeds), heads.values(), strict=True)
        return b"".join(layer[chosen].tobytes() for layer, chosen in pairs)

    answer_requests(weights)


if __name__ == "__main__":
    main()
