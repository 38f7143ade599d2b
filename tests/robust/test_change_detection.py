import numpy as np
import pytest

from streamfit.robust.change_detection import ChangeDetector


def measure_increments(name, scores):
    detector, increments = ChangeDetector.create(), []
    for score in scores:
        getattr(detector, name).value = 10.0
        detector.observe(score, score, 1.0)
        increments.append(getattr(detector, name).value - 10.0)
    return np.array(increments)


@pytest.mark.parametrize(("name", "theta"), [("misfit", 0.66), ("overdispersion", 0.6)])
@pytest.mark.parametrize("outlier_rate", [0.0, 0.35])
def test_stated_false_alarm_exponent_satisfies_lordens_condition(name, theta, outlier_rate):
    scores = np.arange(0.0025, 6, 0.005)
    densities = np.exp(-(scores**2) / 2)
    inlier_mean = np.average(np.exp(theta * measure_increments(name, scores)), weights=densities)
    outlier_mean = np.exp(theta * measure_increments(name, [1e6])[0])
    assert (1 - outlier_rate) * inlier_mean + outlier_rate * outlier_mean <= 1.0
