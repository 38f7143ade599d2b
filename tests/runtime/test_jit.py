"""Compiled code can be called from numba's own functions, and threads survive a fork."""

import multiprocessing
import os

import numba
import numpy as np
import pytest

import streamfit
from streamfit.runtime import codegen, jit


@jit.kernel
def compute_total(values):
    total = 0.0
    for i in range(len(values)):
        total += values[i]
    return total


@jit.kernel
def compute_doubled_total(values):
    return 2.0 * compute_total(values)


def test_kernel_runs_with_its_callees_in_a_plain_numba_function():
    assert numba.njit(lambda values: compute_doubled_total(values))(np.arange(4.0)) == 12.0


def test_two_entry_points_share_the_machine_code_of_a_unit(monkeypatch):
    @jit.kernel
    def compute_product(values):
        product = 1.0
        for i in range(len(values)):
            product *= values[i]
        return product

    @jit.kernel
    def negate_product(values):
        return -compute_product(values)

    monkeypatch.setattr(codegen, "_MIN_UNIT_INSTRUCTIONS", 1)
    options = jit.KERNEL_OPTIONS | {"no_cpython_wrapper": False}
    functions = [lambda values: negate_product(values), lambda values: 1.0 + negate_product(values)]
    first, second = (codegen.generate_machine_code(f, (jit.VECTOR,), options) for f in functions)
    assert len(first.object_files) == 2
    assert first.object_files[1] is second.object_files[1]
    assert jit.compile_entry(functions[1], jit.VECTOR)(np.array([2.0, 3.0])) == -5.0


def test_entry_point_returns_an_array_and_raises_exceptions():
    def create_zeros(size):
        if size > 3:
            raise ValueError("size is above 3")
        return np.zeros(size)

    entry = jit.compile_entry(create_zeros, jit.INTEGER)
    assert entry(2).tolist() == [0.0, 0.0]
    with pytest.raises(ValueError, match="size is above 3"):
        entry(4)


def compute_fleet_predictions(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(20_000, 2))
    fleet = streamfit.Fleet(streamfit.RobustRLS(), threads=2)
    return fleet.process(rng.integers(50, size=len(X)), X, X.sum(axis=1)).prediction


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_threads_give_the_same_results_after_a_fork():
    expected = compute_fleet_predictions(0)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        actual = pool.apply_async(compute_fleet_predictions, [0]).get(timeout=120)
    np.testing.assert_array_equal(actual, expected)
