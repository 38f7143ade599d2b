"""`HumCanceller` on recorded speech and ECG with added hum, beside banks of notch filters.

Run with `python -m benchmarks.accuracy.hum [added] [recorded]`. It needs the public data sets.
The notch filters are told the mean frequency and which harmonics are present.
"""

import sys

import numpy as np

import streamfit
from benchmarks.support.tables import print_tables
from tests.scenarios import echo, hum
from tests.scenarios.data import PUBLIC_DATA

ORDERS = np.array([1, 2, 3, 5, 7])
HUM_LEVELS_DB = 0, -20
SETTLING_SECONDS = 2
USUAL_QUALITY_FACTOR = 30
# The tuned bank is the best in hindsight of these, with one Q or one bandwidth for all harmonics.
QUALITY_FACTORS = 5, 10, 30, 60, 120, 300, 1000
# By label: the offset from the nominal frequency in Hz, and the drift's amplitude and period.
MAINS_CONDITIONS = {
    "Nominal": (0.0, 0.0, 20.0),
    "0.3 Hz off": (0.3, 0.0, 20.0),
    "Drift of ±0.05 Hz": (0.0, 0.05, 20.0),
    "Drift of ±0.2 Hz": (0.0, 0.2, 10.0),
}


def load_signals():
    """Return the sample rate and the recordings of each kind of signal."""
    far_ends = [echo.load_recording(name).far_end for name in ("single_talk_1", "clock_drift")]
    ecg = hum.remove_recorded_hum(hum.load_ecg(), hum.ECG_SAMPLE_RATE, 60)
    return {
        "Speech": (16_000, [echo.load_near_end_speech(16_000), *far_ends]),
        "ECG": (hum.ECG_SAMPLE_RATE, np.split(ecg, 3)),
    }


def measure_snrs(clean, rate, frequencies, level_db):
    """Return the SNR of our output, of the usual notch bank and of the tuned one."""
    noisy = clean + hum.simulate_hum(rate, frequencies, ORDERS) * clean.std() * 10 ** (
        level_db / 20
    )
    orders, start = ORDERS[ORDERS * frequencies.max() < 0.48 * rate], SETTLING_SECONDS * rate

    def measure_bank(quality):
        output = hum.apply_notch_bank(noisy, rate, orders * frequencies.mean(), quality)
        return hum.compute_snr(clean, output, start)

    ours = hum.compute_snr(clean, streamfit.HumCanceller(rate).process(noisy).value, start)
    tuned = max(measure_bank(q * factors) for q in QUALITY_FACTORS for factors in (1, orders))
    return ours, measure_bank(USUAL_QUALITY_FACTOR), tuned


def generate_added_rows():
    for kind, (rate, recordings) in load_signals().items():
        for label, (offset, *drift) in MAINS_CONDITIONS.items():
            ours, usual, tuned = np.transpose(
                [
                    measure_snrs(clean, rate, frequencies, level_db)
                    for clean in recordings
                    for nominal in (50, 60)
                    for frequencies in [
                        hum.simulate_mains_frequency(rate, len(clean), nominal + offset, *drift)
                    ]
                    for level_db in HUM_LEVELS_DB
                ]
            )
            medians = np.median([ours, usual, tuned, ours - tuned], axis=1)
            yield kind, label, *medians, np.min(ours - tuned)


def generate_recorded_rows():
    """Run on the recordings as they are. Some have hum of their own."""
    recordings = {"`ecg_mitbih_208`": (hum.ECG_SAMPLE_RATE, hum.load_ecg())}
    for path in sorted((PUBLIC_DATA / "echo").glob("*.wav")):
        call = echo.load_recording(path.stem)
        recordings[f"`{path.stem}`"] = call.sample_rate, call.microphone
    for label, (rate, values) in recordings.items():
        canceller = streamfit.HumCanceller(rate)
        output = canceller.process(values).value
        snr = hum.compute_snr(values, output)
        yield label, f"{canceller.frequency:.2f}" if canceller.hum_detected else "none", -snr


TABLES = {
    "added": (
        "Signal, Mains, SNR, Notches at Q = 30, Tuned notches, Median gain, Least gain",
        generate_added_rows,
    ),
    "recorded": ("Recording, Final frequency in Hz, Removed level in dB", generate_recorded_rows),
}

if __name__ == "__main__":
    print_tables(TABLES, sys.argv[1:])
