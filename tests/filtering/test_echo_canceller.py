import functools
import itertools
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal

from streamfit import EchoCanceller, Fleet, checkpoint
from streamfit.runtime.serialization import iterate_fields
from tests.scenarios import echo

RATE = 8000
both_modes = pytest.mark.parametrize("suppress", [False, True])


@functools.cache
def create_call(sample_rate=RATE, duration=8, delay=0.02):
    far_end = echo.simulate_speech(0, sample_rate, duration)
    response = echo.simulate_room_response(0, sample_rate, delay=delay)
    return echo.simulate_call(sample_rate, far_end, response)


def cancel_call(call, **options):
    canceller = EchoCanceller(call.sample_rate, **options)
    return canceller, echo.cancel_echo(canceller, call.far_end, call.microphone)


def measure_erle(call, start=0.5, **options):
    return echo.compute_erle(call, cancel_call(call, **options)[1], start)


def add_double_talk(call, start=0.5):
    return echo.add_near_end(call, echo.simulate_speech(1, call.sample_rate, call.duration), start)


class TestCancellation:
    @pytest.mark.parametrize("sample_rate", [8000, 11_025, 16_000, 44_100, 48_000])
    def test_echo_is_cancelled_at_each_sample_rate(self, sample_rate):
        call = echo.resample_call(create_call(), sample_rate)
        canceller, output = cancel_call(call)
        assert echo.compute_erle(call, output) > 28
        assert canceller.delay == pytest.approx(0.02, abs=3e-4)
        assert 20 < canceller.erle < 40

    def test_weights_reproduce_the_echo(self):
        call = create_call()
        estimate = signal.fftconvolve(call.far_end, cancel_call(call)[0].weights)
        assert echo.compute_erle(call, call.echo - estimate[: len(call.echo)]) > 28

    @pytest.mark.parametrize("delay", [0.0, 0.25, 0.55])
    def test_delay_is_found(self, delay):
        call = create_call(delay=delay)
        canceller, output = cancel_call(call)
        assert canceller.delay == pytest.approx(delay, abs=3e-4)
        assert echo.compute_erle(call, output) > 27

    @pytest.mark.parametrize(("before", "after"), [(0.0, 0.013), (0.05, 0.35), (0.3, 0.0)])
    def test_delay_jump_keeps_the_learned_path(self, before, after):
        call = echo.add_delay_jump(create_call(), before, after, 0.5)
        output = cancel_call(call)[1]
        # From 0.8 s after the jump, against the last 1.6 s before it.
        assert echo.compute_erle(call, output, 0.6) > echo.compute_erle(call, output, 0.3, 0.5)

    @pytest.mark.parametrize("drift_ppm", [-150, 150, 400])
    def test_clock_drift_is_measured_and_compensated(self, drift_ppm):
        call = echo.add_clock_drift(create_call(16_000), drift_ppm)
        canceller, output = cancel_call(call)
        assert canceller.clock_drift_ppm == pytest.approx(drift_ppm, abs=10)
        assert echo.compute_erle(call, output) > 24

    def test_negative_drift_is_followed_after_an_early_arrival_has_gone(self):
        far_end, late = (
            create_call(duration=20).far_end,
            echo.simulate_room_response(0, RATE, 0.1, 0.04),
        )
        both = late + 0.5 * (np.arange(len(late)) == 8)
        call = echo.add_clock_drift(echo.simulate_call(RATE, far_end, both, late, (0.1, 0.1)), -150)
        canceller, output = cancel_call(call)
        assert canceller.clock_drift_ppm == pytest.approx(-150, abs=10)
        assert echo.compute_erle(call, output, 0.75) > 20

    @pytest.mark.parametrize(("start", "min_erle"), [(0.5, 22), (0.0, 13)])
    def test_double_talk_keeps_the_cancellation(self, start, min_erle):
        assert measure_erle(add_double_talk(create_call(), start)) > min_erle

    @pytest.mark.parametrize("delay", [0.021, 0.2])
    def test_changed_path_is_10_db_down_within_1_5_seconds(self, delay):
        responses = [
            echo.simulate_room_response(k, RATE, delay=d) for k, d in enumerate((0.02, delay))
        ]
        call = echo.simulate_call(RATE, create_call().far_end, *responses)
        assert echo.compute_recovery_time(call, cancel_call(call)[1]) < 1.5

    def test_diffuse_path_that_begins_before_the_first_tap_is_realigned(self, public_data):
        rate = 16_000
        far_end = echo.load_recording("single_talk_4").far_end[: 8 * rate]
        responses = echo.simulate_room_response(0, rate, 0.25, 0.01), echo.load_room_response(rate)
        call = echo.simulate_call(rate, far_end, *responses)
        assert echo.compute_recovery_time(call, cancel_call(call)[1]) < 3

    @pytest.mark.parametrize("far_end_gain", [0.0, 1e-3])
    def test_path_is_kept_while_only_the_near_end_speaks(self, far_end_gain):
        is_pause = abs(np.arange(16 * RATE) / RATE - 10) < 5
        noise = far_end_gain * np.random.default_rng(0).normal(0, 0.1, 16 * RATE)
        far_end = np.where(is_pause, noise, create_call(duration=16).far_end)
        call = echo.simulate_call(RATE, far_end, echo.simulate_room_response(0, RATE))
        call = call._replace(near_end=is_pause * echo.simulate_speech(1, RATE, 16))
        canceller, output = cancel_call(call)
        assert canceller.n_changes == 1 and echo.compute_erle(call, output, 15 / 16) > 20

    def test_echo_that_starts_late_is_cancelled(self):
        call = create_call()
        call = call._replace(echo=call.echo * np.where(np.arange(8 * RATE) < 3 * RATE, 0.003, 1))
        assert measure_erle(call, 0.7) > 18

    def test_tone_with_no_correlation_peak_is_cancelled(self):
        tone = np.sin(math.tau * 440 * np.arange(4 * RATE) / RATE)
        assert measure_erle(echo.simulate_call(RATE, tone, create_call().echo[:100])) > 25

    def test_suppressor_removes_more_echo_and_keeps_the_near_end(self):
        call = create_call()
        distorted = call._replace(echo=0.3 * np.tanh(call.echo / 0.3))
        assert measure_erle(distorted, suppress=True) > measure_erle(distorted) + 12
        assert measure_erle(add_double_talk(distorted), suppress=True) > 12

    def test_recordings_meet_the_documented_medians(self, public_data):
        calls = [echo.load_recording(name) for name in echo.SINGLE_TALK_RECORDINGS]
        double_talk = [
            echo.add_near_end(c, echo.load_near_end_speech(c.sample_rate)) for c in calls
        ]
        assert min(map(measure_erle, calls)) > 21
        assert np.median([measure_erle(call) for call in double_talk]) > 21
        assert np.median([measure_erle(call, suppress=True) for call in calls]) > 41
        assert np.median([measure_erle(call, suppress=True) for call in double_talk]) > 12


class TestSafety:
    @both_modes
    @pytest.mark.parametrize("far_end_gain", [0.0, 1e-3, 1.0])
    def test_speech_with_no_echo_passes_unchanged(self, suppress, far_end_gain):
        speech = echo.simulate_speech(1, RATE, 8)
        call = echo.Call.create(RATE, far_end_gain * create_call().far_end, speech)
        canceller, output = cancel_call(call, suppress=suppress)
        np.testing.assert_array_equal(output, speech)
        assert not canceller.echo_detected and math.isnan(canceller.delay)
        assert not canceller.weights.any() and canceller.erle == 0

    @both_modes
    @pytest.mark.parametrize("gain", [0.0, 1e-3, 0.1, -1.0])
    @pytest.mark.parametrize("index", [30_000, 33_333, 41_017])
    def test_no_second_is_1_db_louder_when_the_echo_changes(self, suppress, gain, index):
        call = create_call()
        call = call._replace(echo=np.r_[call.echo[:index], gain * call.echo[index:]])
        assert echo.compute_max_gain(call, cancel_call(call, suppress=suppress)[1]) < 1

    @pytest.mark.parametrize("scales", [(1e-30, 1e-30), (1e30, 1e30), (32_768, 1e-4), (1e-9, 1e9)])
    def test_scale_does_not_change_the_result(self, scales):
        call = create_call()
        output = echo.cancel_echo(EchoCanceller(RATE), *(np.c_[call[1:3]] * scales).T)
        np.testing.assert_allclose(output / scales[1], cancel_call(call)[1], atol=1e-7)

    @both_modes
    def test_offsets_change_nothing_and_stay_in_the_output(self, suppress):
        call = create_call()
        shifted = echo.Call.create(RATE, call.far_end - 30, call.echo + 2048)
        outputs = [cancel_call(item, suppress=suppress)[1] for item in (shifted, call)]
        assert np.std(outputs[0] - 2048 - outputs[1]) < 1e-3 * call.echo.std()
        assert outputs[0].mean() == pytest.approx(2048, abs=0.01)

    def test_integer_pcm_is_cancelled(self):
        call = create_call().transform_signals(lambda values: (10_000 * values).astype(np.int16))
        assert measure_erle(call._replace(near_end=np.zeros(8 * RATE))) > 28

    @both_modes
    @pytest.mark.parametrize("signal_index", [0, 1])
    @pytest.mark.parametrize("length", [1, RATE // 2])
    @pytest.mark.parametrize("scale", [math.nan, math.inf, 0.0, 1e3, 1e30, 1e99, 1e300])
    def test_bad_samples_give_finite_output_and_the_canceller_recovers(
        self, suppress, signal_index, length, scale
    ):
        call = create_call(duration=10)
        signals = [call.far_end.copy(), call.echo.copy()]
        signals[signal_index][3 * RATE :][:length] = scale * np.random.default_rng(0).normal(
            size=length
        )
        output = echo.cancel_echo(EchoCanceller(RATE, suppress=suppress), *signals)
        assert np.isfinite(output).all()
        assert (
            echo.compute_erle(call, np.where(np.arange(len(output)) < 7 * RATE, 0, output), 0.75)
            > 22
        )

    def test_clipped_microphone_is_not_amplified_and_the_canceller_recovers(self):
        call = create_call()
        limits = np.where(abs(np.arange(8 * RATE) - 3 * RATE) < RATE, 0.02, np.inf)
        call = call._replace(echo=np.clip(call.echo, -limits, limits))
        output = cancel_call(call)[1]
        assert echo.compute_max_gain(call, output) < 1
        assert echo.compute_erle(call, output, 0.75) > 20

    def test_missing_samples_are_flagged_on_their_own_outputs(self):
        far_end, microphone = np.ones((2, 1000))
        far_end[100], microphone[500] = math.nan, math.inf
        canceller = EchoCanceller(RATE, suppress=True)
        skipped = canceller.process(far_end, microphone).skipped
        assert (np.flatnonzero(skipped) - canceller.latency).tolist() == [100, 500]
        assert canceller.n_skipped == 2


class TestInterface:
    @both_modes
    @given(sample_rate=st.integers(8000, 96_000))
    def test_output_is_the_input_after_a_latency_of_at_most_10_ms(self, suppress, sample_rate):
        canceller = EchoCanceller(sample_rate, 0.02, 0.0, suppress)
        microphone = np.arange(1.0, 2000.0)
        assert canceller.latency <= sample_rate / 100
        output = echo.cancel_echo(canceller, np.zeros(len(microphone)), microphone)
        np.testing.assert_array_equal(output, microphone)

    @both_modes
    def test_calls_checkpoints_flushes_and_scratch_fields_do_not_change_results(self, suppress):
        call = add_double_talk(echo.add_delay_jump(create_call(), 0.0, 0.1, 0.4), 0.7)
        expected = EchoCanceller(RATE, suppress=suppress).process(call.far_end, call.microphone)
        canceller, outputs = EchoCanceller(RATE, suppress=suppress), []
        boundaries = sorted({0, 8 * RATE, *np.random.default_rng(0).integers(8 * RATE, size=80)})
        for start, stop in itertools.pairwise(boundaries):
            canceller = checkpoint.loads(checkpoint.dumps(canceller))
            for view in iterate_fields(canceller._state, canceller._state.memory[None]):
                if not view.key:
                    view.values[...] = math.nan
            canceller.flush()
            outputs.append(canceller.process(call.far_end[start:stop], call.microphone[start:stop]))
        np.testing.assert_array_equal(np.hstack([item.error for item in outputs]), expected.error)
        assert expected.drift.sum() == canceller.n_changes == 2

    def test_process_one_matches_process(self):
        far_end, microphone = (values[:RATE] for values in create_call()[1:3])
        outputs = list(map(EchoCanceller(RATE).process_one, far_end, microphone, strict=True))
        expected = EchoCanceller(RATE).process(far_end, microphone)
        np.testing.assert_array_equal(outputs, expected.error)
        assert expected.prediction.any()

    def test_fleet_finds_each_keys_delay(self):
        fleet = Fleet(EchoCanceller(RATE))
        far_end, microphone = np.dstack([create_call(delay=d)[1:3] for d in (0.0, 0.25)])
        fleet.process(np.tile([0, 1], 8 * RATE), far_end.ravel(), microphone.ravel())
        assert fleet.table()["delay"].tolist() == pytest.approx([0.0, 0.25], abs=3e-4)

    @pytest.mark.parametrize(
        ("far_end", "microphone", "message"),
        [
            (np.zeros(5), np.zeros(6), "far_end has 5 samples and microphone has 6"),
            (np.zeros((5, 2)), np.zeros(5), "far_end"),
            (np.zeros(2), ["a", "b"], "microphone"),
            (np.zeros(2, complex), np.zeros(2), "far_end"),
        ],
    )
    def test_bad_block_raises_before_the_state_changes(self, far_end, microphone, message):
        canceller = EchoCanceller(RATE)
        with pytest.raises((ValueError, TypeError), match=message):
            canceller.process(far_end, microphone)
        assert canceller.n_seen == 0

    @pytest.mark.parametrize(
        "options",
        [{"sample_rate": 16}, {"filter_duration": 256}, {"max_delay": -1}, {"suppress": "no"}],
    )
    def test_bad_option_raises_with_its_name(self, options):
        with pytest.raises((ValueError, TypeError), match=next(iter(options))):
            EchoCanceller(**{"sample_rate": RATE} | options)
