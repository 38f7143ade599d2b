import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import soundfile
from numpy.testing import assert_array_equal

import streamfit
from streamfit.cli.alignment import RowAligner
from streamfit.cli.io import source
from streamfit.cli.types import Block
from tests.cli.support import get_error_line, invoke_cli, run_command, write_table
from tests.scenarios.despiking import despike_aligned

DEFAULT_DELAY = 5


def generate_readings(row_count=400):
    rng, rows = np.random.default_rng(0), np.arange(row_count)
    level = rng.normal(size=row_count) + 100 * (rows >= 200) + 500 * (rows % 37 == 0)
    unit = rng.choice(["p", "q", "r"], row_count, p=[0.6, 0.3, 0.1])
    return pd.DataFrame({"unit": np.where(rows == 3, "idle", unit), "level": level.round(3)})


def test_default_looks_ahead_to_keep_a_step_and_replace_the_first_row(tmp_path):
    output, _ = run_command("despike", write_table(generate_readings(), tmp_path / "log.csv"))
    assert np.flatnonzero(output.outlier).tolist() == [*range(0, 400, 37)]


@pytest.mark.parametrize("block_bytes", [40, 500, 10**6])
def test_look_ahead_by_key_equals_separate_models(tmp_path, monkeypatch, block_bytes):
    monkeypatch.setattr(source, "BLOCK_BYTES", block_bytes)
    data = generate_readings()
    output, _ = run_command("despike", write_table(data, tmp_path / "log.csv"), "--by", "unit")
    assert_array_equal(output[list(data)], data)
    for _, rows in output.groupby("unit"):
        assert_array_equal(rows.cleaned, despike_aligned(rows.level, delay=DEFAULT_DELAY)[0])


def test_resumed_run_by_key_outputs_each_row_once(tmp_path):
    data, options = generate_readings(), ["--by", "unit", "--state", tmp_path / "state"]
    whole, _ = run_command("despike", write_table(data, tmp_path / "whole.csv"), "--by", "unit")
    first, _ = run_command("despike", write_table(data[:130], tmp_path / "1.csv"), *options)
    second, _ = run_command("despike", write_table(data[130:], tmp_path / "2.csv"), *options)
    assert (len(first), second.cleaned.tolist()) == (130, whole.cleaned[130:].tolist())


def test_idle_key_of_a_live_input_delays_a_bounded_number_of_rows():
    fleet = streamfit.Fleet(streamfit.Despiker(delay=2))
    aligner, written = RowAligner(fleet, ["level"]), []
    for row in range(100):
        block = Block({"level": np.array([float(row)])}, pa.array(["busy" if row else "idle"]))
        result = fleet.process(block.keys, block.select_columns(["level"]))
        written.extend(aligner.align_block(block, result)[1].value)
    assert written == [*range(98)]


def test_wav_file_keeps_its_channels_rate_and_all_samples_but_the_clicks(tmp_path):
    time = np.arange(40_000)
    noise = np.random.default_rng(0).integers(-20, 20, (40_000, 2))
    expected = (3000 * np.sin(np.outer(time, [0.05, 0.02])) + noise).astype(np.int16)
    samples = expected.copy()
    samples[[5000, 32_767, 39_000], [0, 1, 1]] = 30_000
    soundfile.write(tmp_path / "in.wav", samples, 8000)
    result = invoke_cli("despike", tmp_path / "in.wav", "--output", tmp_path / "out.wav")
    assert result.exit_code == 0, result.stderr
    actual, sample_rate = soundfile.read(tmp_path / "out.wav", dtype="int16")
    assert (sample_rate, np.count_nonzero(actual != samples)) == (8000, 3)
    np.testing.assert_allclose(actual, expected, atol=50)


def test_wav_file_needs_a_wav_output_and_valid_audio(tmp_path):
    path = write_table("not audio", tmp_path / "in.wav")
    assert "--output NAME.wav" in get_error_line("despike", path)
    assert "cannot be read" in get_error_line("despike", path, "--output", tmp_path / "out.wav")
