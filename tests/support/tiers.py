"""Splits a sweep over many models between `make test` and `make test-slow`."""

import pytest


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def slow_except(values, *quick):
    assert set(quick) <= set(values)
    return [value if value in quick else slow(value) for value in values]
