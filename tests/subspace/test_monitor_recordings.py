"""ProcessMonitor's defaults on recorded sensor arrays."""

import numpy as np
import pytest

from streamfit import ProcessMonitor
from tests.scenarios import monitoring

pytestmark = pytest.mark.usefixtures("public_data")


def test_skab_f1_is_at_least_0_8_with_at_most_20_percent_false_alarms():
    f1, false_alarm_rate = monitoring.evaluate_skab(ProcessMonitor, monitoring.list_skab_files())
    assert f1 >= 0.8
    assert false_alarm_rate <= 0.2


def test_tennessee_eastman_detection_is_at_least_64_percent():
    detection_rates, false_alarm_rate = monitoring.evaluate_tennessee(ProcessMonitor)
    assert detection_rates.mean() >= 0.64
    assert false_alarm_rate <= 0.03


def test_alarm_rate_while_adapting_is_at_most_twice_false_alarm_rate():
    for X in monitoring.read_skab("anomaly_free")[0], monitoring.read_air_quality():
        assert ProcessMonitor().process(X).outlier.mean() <= 0.02


@pytest.mark.parametrize("read_array", [monitoring.read_air_quality, monitoring.read_ett])
def test_faults_are_isolated_in_90_percent_of_rows_on_average(read_array):
    windows = monitoring.create_windows(ProcessMonitor, read_array())
    rates = [monitoring.evaluate_isolation(windows, kind, False) for kind in monitoring.FAULT_KINDS]
    assert np.mean(rates, axis=0)[1] >= 0.9


@pytest.mark.parametrize("read_array", [monitoring.read_air_quality, monitoring.read_ett])
def test_gaps_of_24_rows_are_reconstructed_in_quiet_windows(read_array):
    windows = monitoring.create_windows(ProcessMonitor, read_array(), stride=1000)
    windows = list(filter(monitoring.is_window_quiet, windows))
    assert monitoring.evaluate_reconstruction(windows, gap_rows=24) <= 0.25
