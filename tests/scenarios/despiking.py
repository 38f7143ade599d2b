"""Recorded series for the despiker, injected spikes, and the measures of damage to clean data."""

import numpy as np
import pandas as pd
from river import datasets
from scipy import signal
from scipy.io import wavfile

from streamfit import Despiker
from tests.scenarios.data import PUBLIC_DATA

SPIKE_RATE = 0.03
# The window around an R peak, and the shortest interval between two peaks.
QRS_HALF_WIDTH_SECONDS = 0.056
MIN_BEAT_SECONDS = 0.278


def despike_aligned(values, t=None, **options):
    """Return the cleaned values and the outlier flags, with the delay removed."""
    despiker = Despiker(**options)
    parts = despiker.process(values, t), despiker.flush()
    return (
        np.concatenate([part.value for part in parts])[despiker.delay :],
        np.concatenate([part.outlier for part in parts])[despiker.delay :],
    )


def read_table(name, **options):
    return pd.read_csv(PUBLIC_DATA / f"{name}.csv", **options)


def load_sensor_series():
    air = read_table("sensor_air_quality")
    return {
        "Machine temperature": read_table("sensor_nab_machine_temperature").value.to_numpy(),
        "Air temperature": air.temp_c.dropna().to_numpy(),
        "Humidity": air.rh_pct.dropna().to_numpy(),
        "CO sensor": air.s1_co.dropna().to_numpy(),
        "NOx sensor": air.s3_nox.dropna().to_numpy(),
        "Heater": read_table("sysid_tclab").temp2_c.to_numpy(),
        "Water flow": np.array([y for _, y in datasets.WaterFlow()]),
        "CPU load": read_table("sensor_nab_cpu").value.to_numpy(),
        "Disk writes": read_table("sensor_nab_disk_write").value.to_numpy(),
    }


def load_columns(name, **options):
    """Return each numeric column of a table, without its missing values."""
    table = read_table(name, **options).select_dtypes("number")
    table = table.drop(columns=["anomaly", "changepoint"], errors="ignore")
    return {f"{name}: {column}": table[column].dropna().to_numpy(float) for column in table}


def load_ecgs():
    """Return each lead with its sample rate in Hz."""
    return {
        name: (lead, sample_rate)
        for table, sample_rate in (("ecg_mitbih_208", 360), ("ecg_foetal_daisy", 250))
        for name, lead in load_columns(table).items()
    }


def load_speech(name, channel):
    """Return the microphone (channel 0) or the far end (channel 1) of a recorded call."""
    return wavfile.read(PUBLIC_DATA / "echo" / f"{name}.wav")[1][:, channel].astype(float)


def add_step_and_spikes(series, seed, step_sd=3.0, rate=SPIKE_RATE):
    """Add a step at the midpoint, and spikes of ±4 to 10 SD to a fraction `rate` of the samples."""
    rng, n = np.random.default_rng(seed), len(series)
    true_values = series + step_sd * series.std() * (np.arange(n) >= n // 2)
    is_spike = rng.random(n) < rate
    amplitudes = series.std() * rng.uniform(4, 10, n) * rng.choice([-1, 1], n)
    return true_values, true_values + is_spike * amplitudes, is_spike


def compute_qrs_changes(ecg, cleaned, sample_rate):
    """Return the largest change in each QRS complex, relative to the complex's height."""
    deviations = ecg - np.median(ecg)
    upright = deviations if deviations.max() > -deviations.min() else -deviations
    distance, half_width = (
        round(seconds * sample_rate) for seconds in (MIN_BEAT_SECONDS, QRS_HALF_WIDTH_SECONDS)
    )
    peaks, _ = signal.find_peaks(upright, distance=distance, prominence=1.5 * ecg.std())
    windows = [slice(max(peak - half_width, 0), peak + half_width) for peak in peaks]
    return np.array([np.abs(cleaned - ecg)[part].max() / np.ptp(ecg[part]) for part in windows])


def compute_snr_db(true_values, cleaned):
    with np.errstate(divide="ignore"):
        return 10 * np.log10(np.sum(true_values**2) / np.sum((cleaned - true_values) ** 2))
