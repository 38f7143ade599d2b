import json

import numpy as np
import pandas as pd
import pytest
import soundfile
from numpy.testing import assert_allclose, assert_array_equal

import streamfit
from tests.cli.support import get_error_line, invoke_cli, run_command, write_table
from tests.scenarios import echo, hum

RATE = 8000


@pytest.fixture(autouse=True)
def use_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def call():
    response = echo.simulate_room_response(0, RATE, delay=0.16)
    call = echo.simulate_call(RATE, echo.simulate_speech(0, RATE, 6), response)
    return echo.add_clock_drift(call, 100)


def write_wav(name, *channels, sample_rate=RATE):
    soundfile.write(name, np.column_stack(channels), sample_rate, "DOUBLE")
    return name


def run_audio_command(*arguments):
    """Return the output's samples and the JSON summary."""
    result = invoke_cli(*arguments, "-o", "out.wav", "--json")
    assert result.exit_code == 0, result.stderr
    return soundfile.read("out.wav")[0], json.loads(result.stderr)


class TestCancel:
    @pytest.mark.parametrize("suppress", [False, True])
    def test_wav_output_is_the_aligned_library_result(self, call, suppress):
        paths = write_wav("mic.wav", call.echo), "--reference", write_wav("far.wav", call.far_end)
        output, summary = run_audio_command("cancel", *paths, *["--suppress"] * suppress)
        canceller = streamfit.EchoCanceller(RATE, suppress=suppress)
        assert_array_equal(output, echo.cancel_echo(canceller, call.far_end, call.echo))
        assert summary["model"] == "EchoCanceller" and "warning" not in summary
        assert summary["erle"] == pytest.approx(20 * np.log10(call.echo.std() / output.std()), 0.01)
        assert summary["delay"] == pytest.approx(0.16, abs=0.002)
        assert summary["clock_drift_ppm"] == pytest.approx(100, abs=15)

    @pytest.mark.parametrize("length", [1, 50, 40_000])
    def test_wav_with_no_echo_is_unchanged_and_has_a_warning(self, call, length):
        speech = echo.simulate_speech(1, RATE, 5)[:length]
        path = write_wav("both.wav", speech, call.far_end[:length])
        output, summary = run_audio_command("cancel", path)
        assert_array_equal(output, speech)
        assert "almost nothing was removed" in summary["warning"] and summary["delay"] is None

    def test_state_continues_the_cancellation_in_the_next_file(self, call):
        for name, part in ("a.wav", slice(0, 32_000)), ("b.wav", slice(32_000, None)):
            path = write_wav(name, call.echo[part], call.far_end[part])
            result = invoke_cli("cancel", path, "--state", "s.ckpt", "-o", f"out_{name}")
            assert result.exit_code == 0, result.stderr
        expected = echo.cancel_echo(streamfit.EchoCanceller(RATE), call.far_end, call.echo)
        assert_array_equal(soundfile.read("out_b.wav")[0], expected[32_000:])
        arguments = "cancel", "b.wav", "--state", "s.ckpt", "-o", "c.wav"
        assert "EchoCanceller" in get_error_line(*arguments, "--taps", 4)

    @pytest.mark.parametrize(
        ("sample_rate", "channel_count", "arguments"),
        [(RATE, 2, ["--taps", 4]), (RATE, 3, []), (1000, 2, [])],
    )
    def test_adaptive_filter_takes_other_wav_runs(self, sample_rate, channel_count, arguments):
        channels = np.random.default_rng(0).normal(0, 0.1, (channel_count, 500))
        path = write_wav("in.wav", *channels, sample_rate=sample_rate)
        assert run_audio_command("cancel", path, *arguments)[1]["model"] == "AdaptiveFilter"
        line = get_error_line("cancel", path, *arguments, "--suppress", "-o", "other.wav")
        assert "--suppress cannot be used with" in line

    def test_saved_adaptive_filter_is_resumed_without_taps(self, call):
        streamfit.save(streamfit.AdaptiveFilter(4), "s.ckpt")
        path = write_wav("in.wav", call.echo[:500], call.far_end[:500])
        assert run_audio_command("cancel", path, "--state", "s.ckpt")[1]["taps"] == 4

    def test_plot_is_written(self, call, tmp_path):
        run_audio_command("cancel", write_wav("in.wav", call.echo, call.far_end), "--plot", "a.svg")
        assert "impulse response" in (tmp_path / "a.svg").read_text()


class TestDehum:
    @pytest.fixture
    def signals(self):
        noise = np.random.default_rng(0).normal(0, 0.01, (2, 4000))
        return noise + [0.1 * hum.simulate_hum(1000, np.full(4000, f)) for f in (50.0, 60.0)]

    def test_table_equals_the_library_result(self, signals, tmp_path):
        path = write_table(pd.DataFrame({"v": signals[0]}), tmp_path / "a.csv")
        output, summary = run_command("dehum", path, "--sample-rate", 1000, "--plot", "a.svg")
        assert_allclose(output.cleaned, streamfit.HumCanceller(1000).process(output.v).value)
        assert_allclose(output.cleaned + output.hum, output.v)
        assert summary["frequency"] == pytest.approx(50, abs=0.02)
        assert summary["hum_rms"] == pytest.approx(0.1, abs=0.005)
        assert "cleaned" in (tmp_path / "a.svg").read_text()

    def test_each_key_has_its_own_frequency(self, signals, tmp_path):
        table = pd.DataFrame({"k": ["a", "b"] * 4000, "v": signals.T.ravel()})
        path = write_table(table, tmp_path / "a.csv")
        models = run_command("dehum", path, "--sample-rate", 1000, "--by", "k")[1]["models"]
        assert [models[key]["frequency"] for key in "ab"] == pytest.approx([50, 60], abs=0.02)

    def test_wav_keeps_its_channels(self, signals):
        output, _ = run_audio_command("dehum", write_wav("in.wav", *signals, sample_rate=1000))
        assert_array_equal(output, streamfit.HumCanceller(1000).process(signals.T).value)

    def test_wav_without_hum_is_unchanged_and_has_a_warning(self, call):
        output, summary = run_audio_command("dehum", write_wav("in.wav", call.far_end))
        assert_array_equal(output, call.far_end)
        assert "no hum was found" in summary["warning"]

    def test_missing_or_contradictory_sample_rate_is_an_error(self, tmp_path):
        table, path = write_table("v\n1\n2\n", tmp_path / "a.csv"), write_wav("in.wav", np.zeros(9))
        assert "--sample-rate" in get_error_line("dehum", table)
        assert "102 Hz" in get_error_line("dehum", table, "--sample-rate", 10)
        assert "8000 Hz" in get_error_line("dehum", path, "--sample-rate", 1000, "-o", "out.wav")
