import copy
import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal

from streamfit import AdaptiveFilter, Fleet, NMCARegressor, RobustNLMS, RobustRLS, checkpoint
from tests.regression_data.files import V1_DIRECTORY
from tests.scenarios import signals
from tests.scenarios.despiking import load_speech
from tests.scenarios.echo import load_safety_calls, simulate_speech
from tests.scenarios.signals import NOISE_SD, generate_echo_inputs, measure_hum_removal


def compute_echo(path, u):
    return signal.lfilter(path, 1, u)


@pytest.mark.parametrize("level", [1e-9, 1.0, 3e4])
@pytest.mark.parametrize("taps", [8, 256])
def test_residual_echo_is_near_the_least_squares_bound(taps, level):
    u, path, noise = generate_echo_inputs(taps)
    result = AdaptiveFilter(taps).process(level * u, level * (compute_echo(path, u) + noise))
    residual = (result.prediction / level - compute_echo(path, u))[-2000:]
    assert np.mean(residual**2) < 3 * NOISE_SD**2 * taps / len(u)
    assert result.outlier[4000:][np.abs(noise[4000:]) > 0.5].all()
    assert result.outlier[np.abs(noise) < 3 * NOISE_SD].mean() < 0.005


@pytest.mark.parametrize("model", [None, RobustRLS(), NMCARegressor()], ids=str)
@given(boundaries=st.lists(st.integers(0, 700), max_size=6))
def test_block_boundaries_and_copies_do_not_change_the_result(model, boundaries):
    u, path, noise = generate_echo_inputs(4, 700)
    d = compute_echo(path, u) + noise + np.sin(np.arange(700) / 30)
    u[300], d[400] = np.nan, np.nan
    expected = AdaptiveFilter(4, model).process(u, d)
    canceller, blocks = AdaptiveFilter(4, model), []
    for start, stop in itertools.pairwise([0, *sorted(boundaries), 700]):
        canceller = copy.deepcopy(canceller)
        blocks.append(canceller.process(u[start:stop], d[start:stop]).error)
    np.testing.assert_array_equal(np.concatenate(blocks), expected.error)
    assert np.isfinite(expected.prediction).all()


@pytest.mark.parametrize("dtype", [np.int16, np.float32])
def test_strided_read_only_and_single_samples_match_float64_blocks(dtype):
    u, path, noise = generate_echo_inputs(4, 500)
    stereo = (1000 * np.c_[u, compute_echo(path, u) + noise]).astype(dtype)
    stereo.flags.writeable = False
    expected = AdaptiveFilter(4).process(*stereo.T.astype(float)).error
    np.testing.assert_array_equal(AdaptiveFilter(4).process(*stereo.T).error, expected)
    canceller = AdaptiveFilter(4)
    assert [canceller.process_one(*pair) for pair in stereo] == expected.tolist()


@pytest.mark.parametrize(
    "disturbance", ["silence", "near silence", "tone", "double talk", "offset", "gaps"]
)
def test_disturbance_after_convergence_keeps_the_weights_accurate(disturbance):
    u, path, noise = generate_echo_inputs(seed=3)
    interval = slice(5000, None)
    if "silence" in disturbance:
        u[interval] *= 1e-7 * (disturbance == "near silence")
    elif disturbance == "tone":
        u[interval] = np.sin(0.3 * np.arange(15_000))
    elif disturbance == "double talk":
        noise[interval] += (
            generate_echo_inputs(seed=4)[0][interval] * np.sin(np.arange(15_000) / 500) ** 2
        )
    elif disturbance == "offset":
        noise[interval] += 5
    d = compute_echo(path, u) + noise
    if disturbance == "gaps":
        u[::97], d[::89] = np.nan, np.nan
    canceller = AdaptiveFilter(32)
    canceller.process(u, d)
    assert np.linalg.norm(canceller.weights - path) < 0.02


def test_reference_onset_resets_weights_fitted_during_silence():
    u, path, noise = generate_echo_inputs()
    u[:10_000] *= 1e-9
    prediction = AdaptiveFilter(32).process(u, compute_echo(path, u) + noise).prediction
    assert np.abs(prediction).max() < 10
    assert np.std((prediction - compute_echo(path, u))[12_000:]) < NOISE_SD


@pytest.mark.parametrize("glitch", [1e6, 1e90, 1e300])
@pytest.mark.parametrize("column", [0, 1])
def test_residual_echo_returns_below_noise_after_a_glitch(glitch, column):
    u, path, noise = generate_echo_inputs()
    signals = np.array([u, compute_echo(path, u) + noise])
    signals[column, 5000] = glitch
    prediction = AdaptiveFilter(32).process(*signals).prediction
    assert np.isfinite(prediction).all()
    assert np.std((prediction - compute_echo(path, u))[-2000:]) < NOISE_SD


def test_path_change_is_flagged_and_the_filter_reconverges():
    residual_sds = []
    for seed in range(5):
        u, path, noise = generate_echo_inputs(64, seed=seed)
        true_echo = compute_echo(path, u) * np.where(np.arange(len(u)) < 10_000, 1, -1)
        result = AdaptiveFilter(64).process(u, true_echo + noise)
        residual_sds.append(np.std((result.prediction - true_echo)[11_500:12_000]))
        assert result.drift[10_000:10_100].any()
    assert np.median(residual_sds) < NOISE_SD / 2
    assert max(residual_sds) < 1.5 * NOISE_SD


@pytest.mark.parametrize("model", [None, RobustRLS()], ids=str)
def test_channels_in_different_units_converge_and_adapt_false_freezes_them(model):
    (u, path, noise), (v, other_path, _) = generate_echo_inputs(8), generate_echo_inputs(8, seed=1)
    frame = pd.DataFrame({"left": u, "right": 1e4 * v})
    canceller = AdaptiveFilter(8, model)
    canceller.process(frame, compute_echo(path, u) + compute_echo(other_path, v) + noise)
    weights = canceller.weights
    np.testing.assert_allclose(weights * [[1], [1e4]], [path, other_path], atol=2e-3)
    frozen = canceller.process(frame[["right", "left"]], noise, adapt=False)
    np.testing.assert_array_equal(canceller.weights, weights)
    expected = compute_echo(weights[0], u) + compute_echo(weights[1], 1e4 * v)
    np.testing.assert_allclose(frozen.prediction[8:], expected[8:], atol=1e-9)


def test_total_least_squares_is_unbiased_by_a_noisy_reference():
    clean, u_noise, d_noise = np.random.default_rng(0).normal(size=(3, 20_000))
    canceller = AdaptiveFilter(2, NMCARegressor())
    canceller.process(clean + u_noise / 2, compute_echo([1, 0.5], clean) + d_noise / 2)
    np.testing.assert_allclose(canceller.weights, [1, 0.5], atol=0.05)


@pytest.mark.parametrize("n_points", [4, 100])
def test_frequency_response_matches_scipy(n_points):
    _, path, _ = generate_echo_inputs()
    canceller = AdaptiveFilter(32, RobustNLMS(initial_weights=path))
    actual = canceller.frequency_response(n_points, sample_rate=8000)
    np.testing.assert_allclose(actual, signal.freqz(path, worN=n_points, fs=8000), atol=1e-12)


def test_invalid_input_raises_before_the_state_changes():
    with pytest.raises(ValueError, match="taps"):
        AdaptiveFilter(10**9)
    with pytest.raises(ValueError, match="RobustRLS takes at most"):
        AdaptiveFilter(5000, RobustRLS())
    canceller = AdaptiveFilter(4)
    canceller.process([1, 2], [1, 2])
    with pytest.raises(ValueError, match="d has 1 values"):
        canceller.process([1, 2], [1])
    with pytest.raises(ValueError, match="2 channels"):
        canceller.process_one([1, 2], 1)
    with pytest.raises(TypeError, match="u must be a real number"):
        canceller.process(["a"], [1])
    with pytest.raises(ValueError, match="adapt"):
        canceller.process([1], [1], adapt=0.5)
    assert canceller.n_seen == 2


def test_hum_in_recorded_ecg_is_attenuated_and_qrs_peaks_are_preserved(public_data):
    ecg = np.loadtxt(public_data / "ecg_mitbih_208.csv", skiprows=1)
    attenuation_db, peak_changes = measure_hum_removal(ecg, 2)
    assert attenuation_db > 12
    assert np.quantile(peak_changes, 0.99) < 0.02


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("level", [1.0, 1e-3, 1e-6])
@pytest.mark.parametrize("pitch, harmonic_count", [(0.2, 1), (0.11, 4), (0.09, 10), (0.9, 3)])
def test_harmonic_double_talk_does_not_misalign_a_long_filter(pitch, harmonic_count, level, seed):
    (u, path, noise), pitches = (
        generate_echo_inputs(512, 50_000, seed),
        pitch * np.arange(1, harmonic_count + 1),
    )
    u[20_000:] *= level
    noise[20_000:] += np.sin(np.outer(np.arange(30_000), pitches)).sum(axis=1)
    canceller = AdaptiveFilter(512)
    canceller.process(u, compute_echo(path, u) + noise)
    assert np.linalg.norm(canceller.weights - path) < 0.02


@pytest.mark.parametrize("model", [None, RobustRLS(), NMCARegressor()], ids=str)
def test_a_reference_that_fades_in_causes_no_burst(model):
    u, path, noise = generate_echo_inputs(16, 6000)
    u *= np.clip(np.arange(-1000, 5000) / 1000, 0, 1) ** 4
    d = compute_echo(path, u) + noise
    result = AdaptiveFilter(16, model).process(u, d)
    assert np.abs(result.error).max() < 11 * np.abs(d).max()
    assert np.std((result.prediction - compute_echo(path, u))[-2000:]) < NOISE_SD


MODELS = pytest.mark.parametrize("model", [None, RobustRLS(), NMCARegressor()], ids=str)


@MODELS
@pytest.mark.parametrize(
    "event", ["mute", "attenuation", "inversion", "loud reference", "clipping"]
)
def test_no_second_of_output_is_1_db_louder_than_the_input(model, event):
    u, path, noise = generate_echo_inputs(16, 30_000)
    echo, later = compute_echo(path, u), slice(12_000, None)
    if event == "loud reference":
        u[later] *= 1000
    elif event == "clipping":
        echo[later] = echo[later].clip(-0.05, 0.05)
    else:
        echo[later] *= {"mute": 0, "attenuation": 0.1, "inversion": -1}[event]
    d = echo + noise.clip(-3 * NOISE_SD, 3 * NOISE_SD)
    error = AdaptiveFilter(16, model).process(u, d).error
    assert signals.compute_max_gain_db(d, error, 8000) < 1


@MODELS
@pytest.mark.parametrize("name", ["double_talk_moving", "single_talk_4", "clock_drift"])
def test_no_second_of_a_recorded_call_is_1_db_louder(public_data, model, name):
    d, u = (load_speech(name, channel) for channel in (0, 1))
    error = AdaptiveFilter(16 if model else 1024, model).process(u, d).error
    assert signals.compute_max_gain_db(d, error, 16_000) < 1


@MODELS
@pytest.mark.parametrize("name", ["double_talk", "near_end_only"])
def test_recorded_speech_without_echo_is_unchanged(public_data, model, name):
    d, u = (load_speech(name, channel) for channel in (0, 1))
    np.testing.assert_array_equal(
        AdaptiveFilter(16 if model else 1024, model).process(u, d).error, d
    )


def test_coinciding_harmonics_of_unrelated_speech_do_not_open_the_guard(public_data):
    for call in load_safety_calls()[1]:
        assert not AdaptiveFilter(1024).process(call.far_end, call.echo).prediction.any()


@MODELS
def test_simulated_speech_without_echo_is_unchanged(model):
    u, d = (simulate_speech(seed, 8000, 4) for seed in (0, 1))
    np.testing.assert_array_equal(AdaptiveFilter(16, model).process(u, d).error, d)


def test_echo_is_cancelled_soon_after_near_end_speech_over_a_quiet_reference():
    u = np.random.default_rng(0).normal(size=20_000) * np.repeat([1e-3, 0.1], [16_000, 4000])
    d = 0.5 * u + np.pad(simulate_speech(0, 16_000, 1), (0, 4000))
    error = AdaptiveFilter(1024).process(u, d).error
    assert error[16_000:].std() < 0.7 * d[16_000:].std()


@MODELS
@pytest.mark.parametrize("offsets", [(100, 100), (1e6, -1e7), (0, 100), (100, 0)])
def test_constant_offsets_do_not_change_the_cancellation(model, offsets):
    u, path, noise = generate_echo_inputs(16, 6000)
    echo = compute_echo(path, u)
    result = AdaptiveFilter(16, model).process(u + offsets[0], echo + noise + offsets[1])
    assert np.std((result.prediction - echo)[-2000:]) < NOISE_SD / 3
    assert np.median(result.error[-2000:]) == pytest.approx(offsets[1], abs=echo.std())


@pytest.mark.parametrize("seed", [0, 100, 104])
@pytest.mark.parametrize(
    ("generate_inputs", "taps"),
    [
        (signals.generate_equalizer_inputs, 15),
        (signals.generate_beamformer_inputs, 1),
        (signals.generate_array_inputs, 4),
    ],
)
def test_default_is_within_1_db_of_rls_on_complex_or_correlated_channels(
    generate_inputs, taps, seed
):
    u, d = generate_inputs(seed)
    errors = AdaptiveFilter(taps).process(u, d).error, signals.run_reference_rls(u, d, taps)[0]
    actual, expected = (signals.compute_power_db(error[2000:]) for error in errors)
    assert actual < expected + 1


def test_long_filter_identifies_strongly_correlated_channels():
    (u, path, noise), (v, other_path, _) = (
        generate_echo_inputs(64),
        generate_echo_inputs(64, seed=1),
    )
    channels = np.c_[u, 2 * u + 0.05 * v]
    canceller = AdaptiveFilter(64)
    canceller.process(
        channels, compute_echo(path, u) + compute_echo(other_path, channels[:, 1]) + noise
    )
    np.testing.assert_allclose(canceller.weights, [path, other_path], atol=0.03)


@pytest.mark.parametrize("convert_row", [np.array, list, tuple])
def test_single_samples_of_several_channels_match_a_block(convert_row):
    u, d = signals.generate_array_inputs(0, 300)
    canceller = AdaptiveFilter(2)
    actual = [
        canceller.process_one(convert_row(row), value) for row, value in zip(u, d, strict=True)
    ]
    assert actual == AdaptiveFilter(2).process(u, d).error.tolist()
    with pytest.raises(ValueError, match="7 channels"):
        canceller.process_one(convert_row(u[0, :7]), 0.0)


def generate_complex_echo():
    rng = np.random.default_rng(0)
    u, path = signals.draw_complex_noise(rng, 1500), signals.draw_complex_noise(rng, 3)
    noise = signals.draw_complex_noise(rng, 1500) * np.where(rng.random(1500) < 0.02, 10, NOISE_SD)
    return u, path, compute_echo(path, u) + noise


def test_complex_path_is_identified_despite_impulses_offsets_and_gaps():
    u, path, d = generate_complex_echo()
    u[500:520], d[700] = np.nan, complex(1, np.inf)
    canceller = AdaptiveFilter(3)
    result = canceller.process(u + 50 - 20j, d + 7j)
    assert np.isfinite(result.prediction).all()
    assert result.skipped[700]
    np.testing.assert_allclose(canceller.weights, path, atol=0.005)
    frequencies, gains = canceller.frequency_response(8, sample_rate=8)
    np.testing.assert_array_equal(frequencies, np.arange(-4, 4))
    np.testing.assert_allclose(gains, signal.freqz(canceller.weights, worN=frequencies, fs=8)[1])


def test_complex_filter_continues_from_a_checkpoint_sample_by_sample():
    u, _, d = generate_complex_echo()
    canceller = AdaptiveFilter(3)
    canceller.process(u[:1400], d[:1400])
    canceller = checkpoint.loads(checkpoint.dumps(canceller))
    actual = [canceller.process_one(*pair) for pair in zip(u[1400:], d[1400:], strict=True)]
    assert actual == AdaptiveFilter(3).process(u, d).error[1400:].tolist()
    with pytest.raises(ValueError, match="d has 1 values for 2 rows"):
        canceller.process(u[:2], d[:1])
    with pytest.raises(ValueError, match="2 channels, but the filter has 1"):
        canceller.process([[1j, 1j]], [1j])
    assert canceller.n_seen == 1500


@pytest.mark.parametrize("channel_count", [1, 2])
def test_fleet_matches_separate_filters(channel_count):
    u, path, noise = generate_echo_inputs(4, 600)
    d, keys = compute_echo(path, u) + noise, np.arange(600) // 50 % 2
    u, fleet = np.c_[u, u[::-1]][:, :channel_count], Fleet(AdaptiveFilter(4))
    errors = fleet.process(keys[:300], u[:300], d[:300]).error
    fleet = checkpoint.loads(checkpoint.dumps(fleet))
    errors = np.append(errors, fleet.process(keys[300:], u[300:], d[300:]).error)
    for key in 0, 1:
        canceller, rows = AdaptiveFilter(4), keys == key
        np.testing.assert_array_equal(errors[rows], canceller.process(u[rows], d[rows]).error)
        assert fleet.table()["scale"][key] == canceller.scale
    with pytest.raises(ValueError, match="3 channels"):
        fleet.process([0], [[1, 2, 3]], [1])


def test_format_1_multichannel_default_keeps_its_learner_and_weights():
    path = V1_DIRECTORY / "state" / "multichannel_filter.ckpt"
    canceller = checkpoint.load(path)
    assert isinstance(canceller.model, RobustNLMS)
    np.testing.assert_allclose(canceller.weights, checkpoint.read_note(path)["weights"])
    reloaded = checkpoint.loads(checkpoint.dumps(canceller))
    np.testing.assert_array_equal(reloaded.weights, canceller.weights)
