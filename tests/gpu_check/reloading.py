"""Replaces a model on the GPU again and again, while it and another have calls."""

import json
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from gpu_check import models
from gpu_check.server import Server
from octavo.client import Client

_NAMES = "replaced", "other"
_MOST_GROWTH = 32 * 2**20  # a cache that was not freed would be more
_FREEING_SECONDS = 2


def check(setup, results):
    bundle, _ = next(models.tiny_bundles(setup, "llama", setup.folder / "reload"))
    path, cache = setup.folder / "reload.yml", 2**20 if setup.emulated else 2 * _MOST_GROWTH

    def configure(number):
        entry = {"model": str(bundle), "kv_cache_size": cache}
        entries = entry | {"max_queue": 100 + number}, entry
        path.write_text(json.dumps({"models": dict(zip(_NAMES, entries, strict=True))}))

    configure(0)
    with Server(setup, f"--config={path}") as server, ThreadPoolExecutor(len(_NAMES)) as pool:
        server.wait_until_ready()
        client, is_over, used = Client(server.address, retries=0), threading.Event(), []

        def ask(name):
            return client.generate([9, 8, 7], model=name, max_tokens=8, ignore_eos=True).token_ids

        def keep_asking(name):
            answers = []
            while not is_over.is_set():
                answers.append(ask(name))
            return answers

        expected = ask("other")  # each has one call at a time, so no batch changes its rounding
        callers = [pool.submit(keep_asking, name) for name in _NAMES]
        try:
            for number in range(1, 3 if setup.tiny else 11):
                configure(number)
                server.process.send_signal(signal.SIGHUP)
                server.wait_for_log("Closed replaced", number)
                time.sleep(_FREEING_SECONDS)
                used.append(server.metrics()["gpu_memory_used_bytes"])
        finally:
            is_over.set()
        answers = [answer for caller in callers for answer in caller.result()]
    wrong = sum(answer != expected for answer in answers)
    results.save("answers", {"calls": len(answers), "wrong": wrong, "passed": not wrong})
    results.save("memory", {"used_bytes": used, "passed": used[-1] - used[0] < _MOST_GROWTH})
