import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamfit import Fleet, HumCanceller, checkpoint
from tests.scenarios import echo, hum

RATE = 1000
SAMPLE_COUNT = 20 * RATE


def create_noise(sample_count=SAMPLE_COUNT, seed=0):
    return np.random.default_rng(seed).normal(size=sample_count)


def create_hum(mean=50.0, deviation=0.0, sample_rate=RATE, sample_count=SAMPLE_COUNT):
    frequencies = hum.simulate_mains_frequency(sample_rate, sample_count, mean, deviation)
    return hum.simulate_hum(sample_rate, frequencies)


class TestRemoval:
    @pytest.mark.parametrize("sample_rate", [128, 250, 360, 8000, 44_100])
    @pytest.mark.parametrize("frequency", [49.5, 50.0, 60.0, 60.4])
    def test_frequency_is_found_and_hum_is_removed(self, sample_rate, frequency):
        noise, canceller = 0.1 * create_noise(6 * sample_rate), HumCanceller(sample_rate)
        output = canceller.process(noise + create_hum(frequency, 0, sample_rate, len(noise))).value
        assert canceller.frequency == pytest.approx(frequency, abs=0.03)
        assert np.std((output - noise)[3 * sample_rate :]) < 0.05

    @pytest.mark.parametrize("deviation", [0.0, 0.2])
    @pytest.mark.parametrize("level", [0.01, 0.1])
    def test_speech_is_10_db_cleaner_than_with_notch_filters(self, deviation, level):
        speech = echo.simulate_speech(0, 8000, 10)
        noisy = speech + level * create_hum(60, deviation, 8000, len(speech))
        notched = hum.apply_notch_bank(noisy, 8000, 60 * np.array([1, 2, 3, 5, 7]), 30)
        output = HumCanceller(8000).process(noisy).value
        assert (
            hum.compute_snr(speech, output, 16_000) > hum.compute_snr(speech, notched, 16_000) + 10
        )

    def test_recorded_ecg_is_3_db_cleaner_than_with_notch_filters(self, public_data):
        rate = hum.ECG_SAMPLE_RATE
        ecg = hum.remove_recorded_hum(hum.load_ecg(), rate, 60)
        noisy = ecg + 0.2 * create_hum(60, 0.03, rate, len(ecg))
        notched = hum.apply_notch_bank(noisy, rate, [60, 120], 30)
        output = HumCanceller(rate).process(noisy).value
        assert hum.compute_snr(ecg, output, 2 * rate) > hum.compute_snr(ecg, notched, 2 * rate) + 3

    def test_hum_that_starts_changes_and_stops_is_followed(self):
        noise, canceller = 0.1 * create_noise(), HumCanceller(RATE)
        for frequency in math.nan, 50.0, 60.0, math.nan:
            added = 0 if math.isnan(frequency) else create_hum(frequency)
            output = canceller.process(noise + added).value
            assert canceller.frequency == pytest.approx(frequency, abs=0.02, nan_ok=True)
            assert np.std((output - noise)[3 * RATE :]) < 0.03

    def test_given_frequency_and_harmonic_count_are_used(self):
        phase = math.tau * 16.7 * np.arange(SAMPLE_COUNT) / RATE
        kept = 0.01 * create_noise() + np.sin(3 * phase)
        canceller = HumCanceller(RATE, frequency=16.6, n_harmonics=2)
        output = canceller.process(kept + np.sin(phase) + np.cos(2 * phase)).value
        assert np.std((output - kept)[SAMPLE_COUNT // 2 :]) < 0.02
        assert canceller.frequency == pytest.approx(16.7, abs=0.01)
        assert repr(canceller.clone()) == repr(HumCanceller(RATE, 16.6, 2))


class TestSafety:
    @pytest.mark.parametrize(
        "values",
        [
            create_noise(80_000),
            np.cumsum(create_noise(80_000)),
            echo.simulate_speech(0, 8000, 20),
            np.sin(math.tau * 1000 * np.arange(80_000) / 8000) + 0.01 * create_noise(80_000),
            np.sin(math.tau * 440 * np.arange(80_000) / 8000),
            np.sin(math.tau * 10 * np.arange(80_000) / 8000) + 0.01 * create_noise(80_000),
            np.zeros(8000),
        ],
        ids=["noise", "random walk", "speech", "1 kHz", "440 Hz", "10 Hz", "silence"],
    )
    def test_signal_without_hum_passes_unchanged(self, values):
        canceller = HumCanceller(8000)
        np.testing.assert_array_equal(canceller.process(values).value, values)
        assert not canceller.hum_detected

    @given(exponent=st.integers(-30, 30), offset=st.floats(-1e4, 1e4))
    def test_scale_and_offset_do_not_change_the_hum_estimate(self, exponent, offset):
        values, scale = (create_noise() + create_hum())[: 3 * RATE], 10.0**exponent
        estimate = HumCanceller(RATE).process(scale * (values + offset)).error / scale
        np.testing.assert_allclose(estimate, HumCanceller(RATE).process(values).error, atol=1e-6)

    @pytest.mark.parametrize("start", [0, 5 * RATE])
    @pytest.mark.parametrize("length", [1, 2 * RATE])
    @pytest.mark.parametrize("scale", [math.nan, math.inf, 0.0, 1e3, 1e30, 1e99, 1e300])
    def test_bad_samples_give_finite_output_and_the_canceller_recovers(self, start, length, scale):
        noise = 0.1 * create_noise()
        values = noise + create_hum(50.1)
        values[start : start + length] = scale * create_noise(length)
        output = HumCanceller(RATE).process(values).value
        assert np.isfinite(output).all()
        assert np.std((output - noise)[11 * RATE :]) < 0.03

    def test_no_hum_is_added_to_digital_silence(self):
        output = HumCanceller(RATE).process(np.r_[create_hum(), np.zeros(RATE)]).value
        assert not output[SAMPLE_COUNT + RATE // 100 + 1 :].any()

    def test_missing_sample_repeats_the_previous_output(self):
        result = HumCanceller(RATE).process([1.0, 2.0, None, 3.0])
        assert result.value.tolist() == [1.0, 2.0, 2.0, 3.0]
        assert result.skipped.tolist() == [False, False, True, False]


class TestInterface:
    def test_samples_blocks_and_checkpoints_give_one_result(self):
        values, canceller = (create_noise() + create_hum())[: 4 * RATE], HumCanceller(RATE)
        outputs = [canceller.process_one(value) for value in values[:1501]]
        outputs += list(checkpoint.loads(checkpoint.dumps(canceller)).process(values[1501:]).value)
        expected = HumCanceller(RATE).process(values)
        np.testing.assert_array_equal(outputs, expected.value)
        assert expected.error[1000:].all()

    def test_columns_are_cleaned_separately_and_matched_by_name(self):
        frame = pd.DataFrame({"b": create_hum(60), "a": create_hum(50)}) + create_noise()[:, None]
        canceller = HumCanceller(RATE)
        first = canceller.process(frame[:5000]).value
        second = canceller.process(frame[5000:][["a", "b"]]).value[:, ::-1]
        expected = [HumCanceller(RATE).process(frame[name]).value for name in frame]
        np.testing.assert_array_equal(np.vstack([first, second]).T, expected)
        assert canceller.get_summary()["b_frequency"] == pytest.approx(60, abs=0.05)

    def test_fleet_reports_each_keys_frequency_and_level(self):
        fleet = Fleet(HumCanceller(RATE))
        values = np.c_[create_hum(50), 2 * create_hum(60)] + 0.1 * create_noise()[:, None]
        fleet.process(np.tile([0, 1], SAMPLE_COUNT), values.ravel())
        assert fleet.table()["frequency"].tolist() == pytest.approx([50, 60], abs=0.02)
        assert fleet.table()["hum_rms"].tolist() == pytest.approx([1, 2], abs=0.02)

    @pytest.mark.parametrize(
        "options",
        [
            {"sample_rate": 100},
            {"sample_rate": -1},
            {"frequency": "europe"},
            {"frequency": 1e-6},
            {"n_harmonics": 0},
            {"n_harmonics": 1.5},
        ],
    )
    def test_bad_option_raises_with_its_name(self, options):
        with pytest.raises((ValueError, TypeError), match=next(iter(options))):
            HumCanceller(**{"sample_rate": RATE} | options)
