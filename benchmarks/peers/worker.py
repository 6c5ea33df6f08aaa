"""The loop that every peer's script runs, in the peer's own environment."""

import json
import sys
import time
from collections.abc import Callable
from typing import Any

Job = dict[str, Any]


def main(
    convert: Callable[[str, str, str], None], load: Callable[[Job], Callable[..., list[Any]]]
) -> None:
    """Given a model, a precision and a folder, converts. Without, runs a workload on each line."""
    if sys.argv[1:]:
        convert(*sys.argv[1:])
        return
    # They are here for converting, and must not count towards the peer's memory.
    hidden: dict[str, Any] = {"torch": None, "transformers": None}
    sys.modules.update(hidden)
    run = load(json.loads(input()))
    for arguments in map(json.loads, sys.stdin):
        started = time.perf_counter()
        answers = run(*arguments)
        print(
            json.dumps(
                [time.perf_counter() - started, answers], default=lambda array: array.tolist()
            ),
            flush=True,
        )
