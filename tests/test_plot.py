import io
import sys

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose, assert_array_equal
from scipy import signal

import streamfit
from streamfit import plot, streams
from tests.scenarios.plants import train_model
from tests.scenarios.polynomial_plants import SCENARIOS


@pytest.fixture(autouse=True)
def use_agg_backend():
    pyplot.switch_backend("agg")
    yield
    pyplot.close("all")


def render_lines(figure):
    """Render the figure, and return its lines by label."""
    figure.savefig(io.BytesIO(), dpi=30)
    return {line.get_label(): line for ax in figure.axes for line in ax.lines}


@pytest.fixture(scope="module")
def data():
    return streams.Spikes(streams.Hyperplane(n_samples=400), rate=0.1).arrays()


def test_stream_marks_every_outlier_and_excludes_extremes_from_limits(data):
    y = data.y.copy()
    y[[100, 200]] = 1e300, np.nan
    result = streamfit.RobustRLS().process(data.X, y)
    (ax,) = plot.stream(y, result, truth=data.y_clean).axes
    render_lines(ax.figure)
    marked_rows = [
        x for line in ax.lines if line.get_marker() in list("x^v") for x in line.get_xdata()
    ]
    assert_array_equal(sorted(marked_rows), np.flatnonzero(result.outlier))
    assert np.ptp(ax.get_ylim()) < 3 * np.ptp(data.y_clean)


def test_stream_accepts_dates_and_despiker_result():
    y, times = np.ones(50), pd.date_range("2024-01-01", periods=50)
    lines = render_lines(plot.stream(y, streamfit.Despiker().process(y), t=times))
    assert_array_equal(lines["fit"].get_ydata(), y)


def test_feature_names_are_not_parsed_as_mathtext():
    names = [r"$\nonsense$", "_private", "cost in $ or $"]
    figure = plot.weights([dict.fromkeys(names[:2], 1.0), dict.fromkeys(names, 2.0)])
    render_lines(figure)
    assert [text.get_text() for text in figure.axes[0].get_legend().get_texts()] == names
    render_lines(plot.stream([1.0], streamfit.Despiker().process([1.0]), name=names[0]))


def test_window_marks_trimmed_rows(data):
    model = streamfit.LTSLasso(window_size=100)
    model.learn_many(data.X, data.y)
    trimmed = render_lines(plot.window(model))["trimmed"].get_xdata()
    assert_array_equal(trimmed + 99, np.flatnonzero(~model.window.kept))


def test_arx_response_matches_scipy_freqz():
    record, plant = streams.ARXPlant(n_samples=500).arrays(), streamfit.ARX(2, 2)
    plant.learn_many(record.u, record.y)
    figure = plot.response(plant, sample_rate=50)
    frequencies, decibels = figure.axes[0].lines[0].get_data()
    _, gains = signal.freqz(plant.B, plant.A, frequencies, fs=50)
    assert_allclose(decibels, 20 * np.log10(abs(gains)), atol=1e-8)
    assert_allclose(render_lines(figure)["poles"].get_xdata(), plant.poles.real)


def test_response_has_one_line_per_input_output_pair():
    u, y = np.split(np.random.default_rng(0).normal(size=(300, 5)), [3], axis=1)
    plant, canceller = streamfit.ARX(1, 1), streamfit.AdaptiveFilter(4)
    plant.learn_many(u, y)
    canceller.process(u, y[:, 0])
    assert len(plot.response(plant).axes[0].lines) == 6
    assert len(plot.response(canceller).axes[0].lines) == 3
    with pytest.raises(TypeError, match="ARX or an AdaptiveFilter"):
        plot.response(streamfit.Despiker())


def test_calibration_shows_constant_norm_or_status():
    angles, model = np.arange(300) / 9, streamfit.Ellipsoid(field=1.0)
    points = pd.DataFrame({"x": 7 + 9 * np.cos(angles), "y": 2 + 4 * np.sin(angles)})
    assert "too few points" in plot.calibration(model, points).axes[1].texts[0].get_text()
    model.learn_many(points)
    assert_allclose(
        render_lines(plot.calibration(model, points[["y", "x"]]))["after"].get_ydata(), 1
    )


def test_missing_matplotlib_raises_error_with_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(ImportError, match=r"streamfit\[plot\]"):
        plot.weights([{"a": 1.0}])


def test_monitor_heat_map_keeps_a_single_alarm_of_a_long_stream():
    X = streams.SensorPlant(20_000, faults=[("bias", 3, 15_001, 15_002, 30)]).arrays().X
    result = streamfit.ProcessMonitor().process(X)
    figure = plot.monitor(result)
    assert_array_equal(render_lines(figure)["alarms"].get_xdata(), np.flatnonzero(result.outlier))
    cells = figure.axes[1].collections[0].get_array()
    assert cells.shape == (8, 1000)
    assert cells[3, 750] == cells.max() == result.score[15_001]


def test_plant_figures_draw_the_bands_and_the_validation_of_the_model():
    scenario = SCENARIOS["OE"]
    model = train_model(scenario.create_model(), *scenario.simulate(0, 500))
    band, result = model.compute_step_response(), model.validate(*scenario.simulate(1, 500))
    (step_axes,) = plot.step(model).axes
    np.testing.assert_array_equal(step_axes.lines[0].get_ydata(), band.value)
    assert step_axes.collections[0].get_paths()[0].vertices[:, 1].max() == band.upper.max()
    assert [len(axes.collections) for axes in plot.bode(model, dt=0.1).axes] == [1, 1]
    simulation_axes = plot.validation(result).axes[0]
    np.testing.assert_array_equal(simulation_axes.lines[1].get_ydata(), result.simulated)


def test_step_figure_of_a_biased_model_has_a_note_and_no_band():
    (axes,) = plot.step(train_model(streamfit.ARX(), *SCENARIOS["OE"].simulate(0))).axes
    assert not axes.collections
    assert "no band" in axes.texts[0].get_text()
