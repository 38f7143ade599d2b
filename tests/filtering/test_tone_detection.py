import numpy as np
import pytest

from streamfit.filtering.kernels.tone_detection import ToneDetector


@pytest.mark.parametrize(("tone_count", "expected"), [(0, 0.0), (1, 1 / 2), (4, 1 / 8)])
def test_tonality_of_equal_tones_is_half_the_reciprocal_of_their_count(tone_count, expected):
    phases = np.outer(range(1600), 0.4 * np.arange(1, tone_count + 1))
    values = np.sin(phases).sum(axis=1) + np.random.default_rng(0).normal(0, 0.01, 1600)
    detector = ToneDetector.create()
    for value in values:
        detector.push_sample(value, is_emphasized=True)
    assert detector.compute_tonality() == pytest.approx(expected, abs=0.02)
