import numpy as np
import pytest

from octavo.engine.backends.cpu.crowding import Crowding, Sample, take_sample
from octavo.engine.backends.cpu.library import limit_threads
from octavo.engine.backends.devices import device_for
from octavo.engine.backends.opening import open_backend
from octavo.engine.backends.probe import outputs_of
from octavo.model.bundle import Bundle


def widths(threads, seconds):
    """Each second has the cores that others left spare, and the threads that waited."""
    crowding, totals = Crowding(threads, Sample(0, 0, 0)), np.cumsum(seconds, axis=0)
    return [crowding.width(Sample(time + 1, *total)) for time, total in enumerate(totals)]


@pytest.mark.parametrize(
    ("threads", "seconds", "expected"),
    [
        (2, [(2, 1)], [2]),  # it waits only for itself
        (2, [(0, 0)], [2]),  # it is idle
        (2, [(1.6, 0.8)], [2]),  # a light neighbour
        (2, [(1, 1), (1, 0), (2, 0)], [1, 1, 2]),  # a second server, which then rests
        (16, [(8, 8), (8, 0), (12, 0)], [8, 8, 12]),
        (2, [(1, 1)] + [(1, 0)] * 9, [1] * 8 + [2, 2]),  # the neighbour turns out to give way
    ],
)
def test_threads_give_way_only_while_others_take_the_cores(threads, seconds, expected):
    assert widths(threads, seconds) == expected


def test_this_system_can_be_sampled():
    first, second = take_sample(with_waits=False), take_sample(with_waits=True)
    assert first.waited is None
    assert second.waited >= 0
    assert abs(second.spare - first.spare) < 60


def test_answers_do_not_depend_on_the_limit(bundle):
    opened = Bundle(bundle("llama", "int8"))
    backend = open_backend(opened, device_for(opened.manifest, "cpu", "auto"))
    backend.reserve(8)
    outputs = []
    for limit in (1, 2, None):
        limit_threads(limit)
        outputs.append(outputs_of(backend, opened.manifest, [], range(4, 64)).tobytes())
    assert len(set(outputs)) == 1
