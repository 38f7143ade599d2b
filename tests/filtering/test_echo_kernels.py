"""The echo kernels, run as Python, against direct NumPy formulas."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from streamfit.filtering.kernels.echo_clock import ClockTracker, delay_response
from streamfit.filtering.kernels.echo_delay import DelayEstimator
from streamfit.filtering.kernels.echo_input import SampleHistory
from streamfit.filtering.kernels.echo_linear import LinearCanceller
from streamfit.filtering.kernels.echo_output import Limiter
from streamfit.filtering.kernels.echo_suppressor import Suppressor

BLOCK_LENGTH = 16


def create_history(samples):
    history = SampleHistory(samples=np.zeros(len(samples)))
    history.append_block(samples)
    return history


@given(lengths=st.lists(st.integers(1, 20), min_size=1, max_size=8), age=st.integers(-12, 10))
def test_history_reads_equal_slices_of_the_zero_padded_signal(lengths, age):
    history, values = SampleHistory(samples=np.zeros(20)), np.arange(1.0, sum(lengths) + 1)
    for block in np.split(values, np.cumsum(lengths)[:-1]):
        history.append_block(block)
    history.read_samples(target := np.empty(10), age)
    stop = 30 + len(values) - age
    assert_array_equal(target, np.pad(values, 30)[stop - 10 : stop])


@given(delay=st.floats(8, 40))
def test_clock_delays_a_sine_by_a_fraction_of_a_sample(delay):
    clock, times = ClockTracker.create(BLOCK_LENGTH, 40), np.arange(100.0)
    clock.reset_delay(delay)
    clock.read_block(create_history(np.sin(times)), 0, block := np.empty(BLOCK_LENGTH))
    assert_allclose(block, np.sin(times[-BLOCK_LENGTH:] - delay), atol=2e-3)
    convolved = np.convolve(np.sin(times), delay_response(np.ones(1), delay))
    assert_allclose(block, convolved[100 - BLOCK_LENGTH : 100], atol=1e-5)


def test_partitioned_estimate_equals_direct_convolution():
    rng, linear = np.random.default_rng(0), LinearCanceller.create(BLOCK_LENGTH, 3, 0)
    response, far_end = rng.normal(size=(3, BLOCK_LENGTH)), rng.normal(size=(6, BLOCK_LENGTH))
    spectra, history = np.fft.rfft(response, 2 * BLOCK_LENGTH), create_history(np.zeros(64))
    linear.filters[0].path.real[:], linear.filters[0].path.imag[:] = spectra.real, spectra.imag
    estimates = []
    for block in far_end:
        history.append_block(block)
        linear.push_far_end(history, 0)
        linear.process_block(is_learned=False)
        estimates.extend(linear.estimate)
    expected = np.convolve(far_end.ravel(), response.ravel())[: far_end.size]
    assert_allclose(estimates, expected, atol=1e-9)
    assert_allclose(linear.impulse_response, response.ravel(), atol=1e-12)


@pytest.mark.parametrize("lag", [0, 37, 1000])
def test_correlation_peaks_at_the_lag_of_an_inverted_echo(lag):
    estimator, far_end = (
        DelayEstimator.create(8000, 2000),
        np.random.default_rng(0).normal(size=6000),
    )
    estimator.far_end.push_block(far_end)
    estimator.microphone.push_block(-np.r_[np.zeros(2 * lag), far_end][:6000])
    estimator.update_correlation(1.0)
    peak_lag, peak = estimator.find_peak(0, 1000)
    assert peak_lag == estimator.find_onset(peak_lag, peak) == lag


@given(seed=st.integers(0, 1000), scale=st.floats(0.01, 100))
def test_limiter_without_credit_keeps_a_block_within_1_db(seed, scale):
    microphone, estimate = np.random.default_rng(seed).normal(size=(2, 80)) * [[1], [scale]]
    Limiter().limit_estimate(microphone, estimate)
    assert 20 * math.log10(np.linalg.norm(microphone - estimate) / np.linalg.norm(microphone)) < 1


def test_suppressor_windows_overlap_to_one():
    suppressor = Suppressor.create(BLOCK_LENGTH, 4)
    product = suppressor.analysis_window[BLOCK_LENGTH - 4 :] * suppressor.synthesis_window
    assert_allclose(product[:BLOCK_LENGTH] + np.pad(product[BLOCK_LENGTH:], (0, 12)), 1.0)
