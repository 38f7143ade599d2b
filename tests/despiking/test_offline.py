import numpy as np
import pandas as pd
import pytest

from streamfit import despike

INDICES = np.arange(500)
NOISE = np.random.default_rng(3).normal(size=500)


@pytest.mark.parametrize("spikes", [[0], [0, 1], [2], [250, 251], [498], [499], [498, 499]])
@pytest.mark.parametrize("trend", [0 * INDICES, 20 * np.sin(INDICES / 15)], ids=["level", "sine"])
def test_spikes_are_replaced_at_any_index(trend, spikes):
    true_values = 21 + trend + 0.2 * NOISE
    values = true_values.copy()
    values[spikes] = 85
    cleaned = despike(values)
    assert np.flatnonzero(cleaned.outlier).tolist() == spikes
    np.testing.assert_array_equal(cleaned.value[~cleaned.outlier], values[~cleaned.outlier])
    np.testing.assert_allclose(cleaned.value, true_values, atol=3)
    np.testing.assert_array_equal(cleaned.error, values - cleaned.value)


PEAK_SHAPES = {
    "gaussian": lambda x: 0.5 ** (x**2),
    "lorentzian": lambda x: 1 / (1 + x**2),
    "triangle": lambda x: np.maximum(1 - abs(x), 0),
}


@pytest.mark.parametrize("height", [10, 30, 1000, 1e6])
@pytest.mark.parametrize("center", [8, 250, 250.4, 492])
@pytest.mark.parametrize("shape", PEAK_SHAPES)
def test_peak_of_half_width_3_is_kept_within_5_percent(shape, center, height):
    values = NOISE + height * PEAK_SHAPES[shape]((INDICES - center) / 3)
    assert np.abs(despike(values).value - values).max() < 0.05 * height


def test_step_is_unchanged():
    assert not despike(NOISE + 100 * (INDICES >= 250)).outlier.any()


def test_long_gap_is_interpolated_in_time_and_the_ends_are_held():
    times = np.abs(NOISE).cumsum()
    values = 3 * times
    values[:3] = values[100:300] = values[-2:] = np.nan
    cleaned = despike(values, times)
    np.testing.assert_allclose(cleaned.value, 3 * times.clip(times[3], times[-3]))
    np.testing.assert_array_equal(cleaned.skipped, np.isnan(values))


def test_columns_are_separate_signals_and_an_empty_one_stays_missing():
    frame = pd.DataFrame({"b": NOISE + 50 * (INDICES == 9), "a": 1e9 * NOISE, "empty": np.nan})
    cleaned = despike(frame)
    for column, name in enumerate(frame):
        np.testing.assert_array_equal(cleaned.value[:, column], despike(frame[name]).value)
    assert np.isnan(cleaned.value[:, 2]).all()


@pytest.mark.parametrize("length", [0, 1, 2, 3, 12, 24])
def test_short_clean_input_is_unchanged(length):
    np.testing.assert_array_equal(despike(NOISE[:length]).value, NOISE[:length])


def test_width_sets_the_longest_spike():
    values = NOISE + 50 * ((INDICES >= 200) & (INDICES < 220))
    assert not despike(values).outlier.any()
    assert np.flatnonzero(despike(values, width=20).outlier).tolist() == [*range(200, 220)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"t": [1, 2]}, "one time for each"),
        ({"width": 0}, "width"),
        ({"threshold": 0}, "threshold"),
    ],
)
def test_invalid_argument_raises(options, message):
    with pytest.raises(ValueError, match=message):
        despike(NOISE, **options)
