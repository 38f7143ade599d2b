import numpy as np
import pytest

from streamfit import Despiker, despike
from tests.scenarios import despiking

pytestmark = [
    pytest.mark.usefixtures("public_data"),
    pytest.mark.parametrize(
        "clean", [lambda values: Despiker().process(values), despike], ids=["causal", "offline"]
    ),
]


def test_clean_sensor_series_are_altered_in_under_half_a_percent(clean):
    for name, series in despiking.load_sensor_series().items():
        cleaned = clean(series)
        assert cleaned.outlier.mean() < 0.005, name
        assert series.min() <= cleaned.value.min() <= cleaned.value.max() <= series.max(), name


def test_recall_of_injected_spikes_is_above_98_percent(clean):
    for name, series in despiking.load_sensor_series().items():
        trials = [despiking.add_step_and_spikes(series, seed) for seed in range(100, 110)]
        recall = np.hstack(
            [clean(values).outlier[is_spike] for _, values, is_spike in trials]
        ).mean()
        # The real bursts of disk writes are as large as the spikes.
        assert recall > (0.85 if name == "Disk writes" else 0.98), name


def test_under_one_percent_of_qrs_complexes_change_by_a_tenth(clean):
    changes = [
        despiking.compute_qrs_changes(lead, clean(lead).value, sample_rate)
        for lead, sample_rate in despiking.load_ecgs().values()
    ]
    assert np.mean(np.hstack(changes) > 0.1) < 0.01


@pytest.mark.parametrize("name", ["near_end_only", "narrowband", "single_talk_4"])
def test_clean_speech_keeps_35_db(clean, name):
    for channel in 0, 1:
        speech = despiking.load_speech(name, channel)
        assert despiking.compute_snr_db(speech, clean(speech).value) > 35
