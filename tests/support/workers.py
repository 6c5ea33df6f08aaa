"""A pytest plugin that lays the tests out over pytest-xdist's workers.

Kernel threads spin, so each worker keeps to one CPU. What it starts inherits that, and so sizes
its own thread pools at one.
"""

import os

import pytest

from octavo.engine.backends.cores import usable_cores

MOST_WORKERS = 4  # each holds PyTorch and real models, and the shared server's tests are serial


def all_cpus():
    """The CPUs that the run was given, before a worker chose its own."""
    return sorted(os.sched_getaffinity(os.getppid() if _worker() else 0))


def _worker():
    return os.environ.get("PYTEST_XDIST_WORKER")


@pytest.hookimpl(tryfirst=True)
def pytest_xdist_auto_num_workers():
    # Two hardware threads of one core are worth two workers.
    return min(max(usable_cores(), 2), len(all_cpus()), MOST_WORKERS)


def pytest_configure():
    if worker := _worker():
        cpus, count = all_cpus(), int(os.environ["PYTEST_XDIST_WORKER_COUNT"])
        own = cpus[int(worker.removeprefix("gw")) * len(cpus) // count % len(cpus)]
        for thread in os.listdir("/proc/self/task"):  # noqa: PTH208
            os.sched_setaffinity(int(thread), {own})
        os.environ.update(OMP_NUM_THREADS="1", TOKENIZERS_PARALLELISM="false")


def _shared_fixture(item):
    """The name of a costly fixture of ours that outlives this test, if it has one."""
    definitions = [found[-1] for found in item._fixtureinfo.name2fixturedefs.values()]
    if any(each.argname == "server" and each.scope == "session" for each in definitions):
        return "server"
    if any(each.scope == "module" for each in definitions):
        return item.path.stem
    return None


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests that share a server go to one worker, so that it starts once."""
    for item in items:
        if group := _shared_fixture(item):
            item.add_marker(pytest.mark.xdist_group(group))
