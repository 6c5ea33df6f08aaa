"""Where a step's time goes, on the device and on the host."""

import gc
import os
import time
from collections import Counter, defaultdict

import torch
from torch.profiler import ProfilerActivity

from gpu_check import models
from gpu_check.driving import Driver
from gpu_check.speed import SEARCHES
from octavo.engine.backends.cuda.modes import modes_of
from octavo.model.manifest import read_manifest

_STEPS = 10
_TOP_KERNELS = 25


def profile(setup, name, results):
    os.environ["TEARDOWN_CUPTI"] = "0"  # starting it again can crash on captured graphs
    bundle = models.folder_of(setup, name, setup.precision)
    rows, length = (4, 8) if setup.tiny else (128, 128)
    driver = Driver(bundle, setup.new_gpu(), modes_of(read_manifest(bundle))[0], 640 * rows)
    spent = _time_calls(driver.backend)
    gc.freeze()

    def decode_steps(count, search):
        """Each yield leaves the engine ready for the step that is wanted."""
        jobs = [driver.add(length, max_tokens=100, **SEARCHES[search]) for _ in range(count)]
        for _ in range(12):  # past the prefill, and the capture
            driver.engine.step()
        yield from range(_STEPS)
        for job in jobs:
            driver.engine.cancel(job)

    def prefill_steps(count):
        for number in range(-2, _STEPS):
            for _ in range(count):
                driver.add(length, max_tokens=1)
            if number >= 0:
                yield
            driver.finish()

    cases = {
        f"{search} decode at {count}": (decode_steps, count, search)
        for search in ("greedy", "sampled")
        for count in (1, rows)
    } | {f"beams decode at {rows // 4}": (decode_steps, rows // 4, "beams")}
    cases |= {f"prefill of {count} x {length}": (prefill_steps, count) for count in (1, 16)}
    # All of the host's times come first, since the profiler slows every call once it has started.
    for case, (steps, *arguments) in cases.items():
        results.attempt(case, _on_host, driver.engine, steps(*arguments), spent)
    for case, (steps, *arguments) in cases.items():
        results.attempt(case, _on_device, setup, driver.engine, steps(*arguments))


def _time_calls(backend):
    spent = Counter()

    def timed(name, call):
        def run(*arguments):
            started = time.perf_counter()
            result = call(*arguments)
            spent[name] += time.perf_counter() - started
            return result

        return run

    for name in ("submit", "collect"):
        setattr(backend, name, timed(name, getattr(backend, name)))
    return spent


def _on_host(engine, steps, spent):
    """Microseconds a step. `collect` includes the wait for the device."""
    totals = Counter()
    for _ in steps:
        spent.clear()
        started = time.perf_counter()
        engine.step()
        totals.update(spent, rest=time.perf_counter() - started - spent.total())
    return {"host_us": {name: seconds / _STEPS * 1e6 for name, seconds in totals.items()}}


def _on_device(setup, engine, steps):
    """Per step. CUPTI sees every kernel and copy of the process, ONNX Runtime's among them."""
    kind = setup.torch_device.upper()
    torch.zeros(1, device=setup.torch_device).cpu()  # the profiler needs torch's own start
    next(steps)
    with torch.profiler.profile(activities=[getattr(ProfilerActivity, kind)]) as profiler:
        for number in range(_STEPS):
            if number:
                next(steps)
            with torch.profiler.record_function("step"):
                engine.step()
    list(steps)
    times = defaultdict(list)
    for event in profiler.events():
        # With no GPU, the steps themselves stand in for kernels.
        if event.device_type.name == kind and (setup.emulated or event.name != "step"):
            times[event.name].append(event.time_range.elapsed_us())
    kernels = [
        {"us": sum(each) / _STEPS, "count": len(each) / _STEPS, "name": name[:200]}
        for name, each in times.items()
    ]
    return {
        "launches": sum(kernel["count"] for kernel in kernels),
        "device_us": sum(kernel["us"] for kernel in kernels),
        "kernels": sorted(kernels, key=lambda kernel: -kernel["us"])[:_TOP_KERNELS],
        "passed": bool(kernels),
    }
