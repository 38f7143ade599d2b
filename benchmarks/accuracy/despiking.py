"""The despiker on recorded data: injected spikes, and the damage to clean signals.

Run with `python -m benchmarks.accuracy.despiking [spikes] [sensors] [ecg] [speech]`. It needs the
public data sets.
"""

import sys

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import streamfit
from benchmarks.support.tables import print_tables
from tests.scenarios import despiking
from tests.scenarios.data import PUBLIC_DATA

MAX_ALTERED_FRACTION = 0.005
MAX_QRS_CHANGE = 0.1
SPEECH_SPIKE_RATE = 0.003
SENSOR_TABLES = (
    "sensor_air_quality",
    "stream_etth1",
    "stream_debutanizer",
    "stream_swiss_nox",
    "stream_bike_dc",
    "mag_accel_ckexplorer",
)


def despike_causally(values):
    return streamfit.Despiker().process(values)


METHODS = {"`Despiker()`": despike_causally, "`despike`": streamfit.despike}


def generate_causal_hampel_outputs(values):
    for width in 3, 5, 7, 9, 13, 21:
        windows = sliding_window_view(np.r_[np.full(width - 1, values[0]), values], width)
        median = np.median(windows, axis=1)
        sd = 1.4826 * np.median(np.abs(windows - median[:, None]), axis=1)
        for threshold in 2, 3, 4, 6, 10, 20, 40:
            yield np.where(np.abs(values - median) > threshold * sd, median, values)


def generate_spike_rows():
    for name, series in despiking.load_sensor_series().items():
        errors, flags, spikes = [], [], []
        for seed in range(100, 110):
            true_values, values, is_spike = despiking.add_step_and_spikes(series, seed)
            causal, offline = (method(values) for method in METHODS.values())
            outputs = causal.value, offline.value, *generate_causal_hampel_outputs(values)
            errors.append(np.array(outputs) - true_values)
            flags.append(causal.outlier)
            spikes.append(is_spike)
        errors, flags, spikes = np.hstack(errors), np.hstack(flags), np.hstack(spikes)
        rmse, mae = np.sqrt(np.mean(errors**2, axis=1)), np.abs(errors).mean(axis=1)
        yield (
            name,
            f"{rmse[0] / rmse[2:].min():.2f}",
            f"{mae[0] / mae[2:].min():.2f}",
            f"{flags[spikes].mean():.3f}",
            f"{despike_causally(series).outlier.mean():.2%}",
            f"{rmse[1] / rmse[2:].min():.2f}",
        )


def compute_mean_recall(method, signals, rate=despiking.SPIKE_RATE):
    trials = (despiking.add_step_and_spikes(values, 100, 0.0, rate) for values in signals)
    return np.mean([method(values).outlier[is_spike].mean() for _, values, is_spike in trials])


def generate_sensor_rows():
    columns = {}
    for path in sorted((PUBLIC_DATA / "skab").iterdir()):
        columns |= despiking.load_columns(f"skab/{path.stem}", sep=";")
    for name in SENSOR_TABLES:
        columns |= despiking.load_columns(name)
    signals = [values for values in columns.values() if np.ptp(values) > 0]
    for name, method in METHODS.items():
        altered = np.array([method(values).outlier.mean() for values in signals])
        yield (
            name,
            f"{altered.mean():.2%}",
            f"{altered.max():.2%}",
            f"{(altered >= MAX_ALTERED_FRACTION).sum()} of {len(signals)}",
            f"{compute_mean_recall(method, signals):.3f}",
        )


def generate_ecg_rows():
    adult, *fetal = despiking.load_ecgs().values()
    for name, method in METHODS.items():
        cells = []
        for leads in [adult], fetal:
            changes = np.hstack(
                [despiking.compute_qrs_changes(x, method(x).value, rate) for x, rate in leads]
            )
            cells.append(f"{(changes > MAX_QRS_CHANGE).sum()} of {len(changes)}")
            cells.append(f"{compute_mean_recall(method, [lead for lead, _ in leads]):.3f}")
        yield name, *cells


def generate_speech_rows():
    paths = sorted((PUBLIC_DATA / "echo").iterdir())
    signals = [despiking.load_speech(path.stem, channel) for path in paths for channel in (0, 1)]
    for name, method in METHODS.items():
        ratios = [despiking.compute_snr_db(values, method(values).value) for values in signals]
        recall = compute_mean_recall(method, signals, SPEECH_SPIKE_RATE)
        unchanged = f"{np.isinf(ratios).sum()} of {len(signals)}"
        yield name, f"{min(ratios):.0f}", unchanged, f"{recall:.3f}"


TABLES = {
    "spikes": (
        "Series, RMSE / Hampel's, MAE / Hampel's, Recall, Altered if clean, `despike`'s RMSE",
        generate_spike_rows,
    ),
    "sensors": ("Method, Mean altered, Largest, Series from 0.5%, Recall", generate_sensor_rows),
    "ecg": ("Method, MIT-BIH 208, Recall, DaISy, Recall", generate_ecg_rows),
    "speech": ("Method, Lowest SNR in dB, Unchanged, Recall", generate_speech_rows),
}

if __name__ == "__main__":
    print_tables(TABLES, sys.argv[1:])
