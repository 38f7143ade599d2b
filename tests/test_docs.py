"""Every snippet in the manual runs, and the examples and the demo print accurate results."""

import re
import runpy
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest
from click.testing import CliRunner

from streamfit.cli import main

ROOT_DIRECTORY = Path(__file__).resolve().parents[1]
PAGES = [ROOT_DIRECTORY / "README.md", *sorted(ROOT_DIRECTORY.glob("docs/*.md"))]
SNIPPET_PATTERN = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
LINK_PATTERN = re.compile(r"\]\((?!https?:)([^)#]+)")

NUMBER = r"(-?[\d,]*\.?\d+)"
# For each example: a pattern in its output, where # is a number, and that number's bounds.
EXPECTED_VALUES = {
    # The simulated hard-iron offset is (35, -20, 60).
    "calibration": [(r"hard.iron.*?\[ *#", 34.5, 35.5), (r"hard.iron.*? #\]", 59.5, 60.5)],
    # The second plant has A = [1, -1.6, 0.85].
    "changing_plant": [(r"A = \[ *1\. +#", -1.62, -1.58), (r"A = \[.*? # *\]", 0.83, 0.87)],
    # The spikes alone add a mean absolute error of about 1.1.
    "despiking": [("delay=0: .*?error #", 0.01, 0.5), ("delay=2: .*?error #", 0.01, 0.15)],
    "drifting_hyperplane": [
        ("NMCA: median error #", 0.1, 1.0),
        ("gradient solver: median error #", 0.1, 1.5),
        ("plain minor component analysis: median error #", 3.0, 10.0),
    ],
    "echo_cancellation": [("enhancement # dB", 45, 80)],
    # The simulated fetal signal and the noise have an SD of 2.4, and must remain.
    "foetal_ecg": [("SD # before", 6, 9), ("# after", 2.2, 2.8)],
    "hum_removal": [
        ("mains frequency #", 59.95, 60.0),
        ("recorded: .*Hz # dB", -20, -13),
        ("cleaned: .*Hz # dB", -70, -35),
    ],
    # A drift is undetectable at first, and the simulated noise SD is 0.1.
    "process_monitor": [("isolated: #%", 85, 100), ("reconstruction error: #", 0.02, 0.2)],
    "live_echo_cancellation": [("delay # ms", 119, 121), ("last second # dB", 35, 60)],
    # The simulated oven has a gain of 1.8.
    "pid_tuning": [("^gain #", 1.77, 1.83), ("sensitivity #", 1.1, 1.8), ("value #", 0.99, 1.01)],
    "river_pipeline": [
        (r"river\nMedianAbsoluteError: #", 0.5, 0.7),
        (r"streamfit\nMedianAbsoluteError: #", 0.1, 0.35),
    ],
    # The simulated noise SD is 0.1.
    "robust_curve": [("noise.*? #", 0.085, 0.115)],
    # The simulated faults: 25% spikes, a noise SD of 0.5, and a gain of 1.2.
    "sensor_fleet": [
        ("pump-0017 has outlier_rate #", 0.2, 0.3),
        ("pump-1234 has scale #", 0.45, 0.55),
        ("pump-0404 has weight_0 #", 1.15, 1.25),
    ],
    # The noise SD is 0.2. Outliers: 15 burst rows, about 90 spikes, and the detection delay.
    "stream": [("true signal: #", 0.005, 0.1), ("# outliers", 100, 160), ("# change", 1, 1)],
}
EXAMPLES_WITHOUT_FIGURE = {"live_echo_cancellation", "river_pipeline", "sensor_fleet"}
# Empty axes, with their labels, are black and white. Every figure draws its data in color.
MIN_COLORED_FRACTION = 0.005


def measure_colored_fraction(path):
    """Return the fraction of an image's pixels that are not gray."""
    return (np.ptp(plt.imread(path)[..., :3], axis=2) > 0.1).mean()


@pytest.fixture(autouse=True)
def use_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    yield
    plt.close("all")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page_snippets_run_and_link_targets_exist(page):
    text, namespace = page.read_text(encoding="utf-8"), {}
    assert [link for link in LINK_PATTERN.findall(text) if not (page.parent / link).exists()] == []
    for snippet in SNIPPET_PATTERN.findall(text):
        exec(compile(snippet, page.name, "exec"), namespace)


@pytest.mark.parametrize(
    "example", sorted(ROOT_DIRECTORY.glob("examples/*.py")), ids=lambda path: path.name
)
def test_example_prints_values_within_bounds_and_draws_data(example, tmp_path, monkeypatch, capsys):
    assert example.stem in EXPECTED_VALUES, "add the example's printed values to EXPECTED_VALUES"
    monkeypatch.setattr(sys, "argv", [str(example)])
    runpy.run_path(str(example), run_name="__main__")
    output = capsys.readouterr().out
    for pattern, lower, upper in EXPECTED_VALUES[example.stem]:
        match = re.search(pattern.replace("#", NUMBER), output)
        assert match, f"{pattern!r} is not in:\n{output}"
        assert lower <= float(match[1].replace(",", "")) <= upper, match[0]
    figures = list(tmp_path.glob("*.png"))
    assert len(figures) == (example.stem not in EXAMPLES_WITHOUT_FIGURE)
    for figure in figures:
        assert measure_colored_fraction(figure) > MIN_COLORED_FRACTION


def test_figure_with_only_axes_and_legend_counts_as_blank():
    figure, axes = plt.subplots(figsize=(8, 3.5))
    axes.plot([np.nan], label="missing data")
    axes.set(title="Title", xlabel="x", ylabel="y")
    axes.legend()
    figure.savefig("blank.png")
    assert measure_colored_fraction("blank.png") < MIN_COLORED_FRACTION


def test_demo_leads_with_recordings_and_streamfit_has_the_lowest_error_under_outliers(tmp_path):
    output = CliRunner().invoke(main, ["demo"], catch_exceptions=False).output
    assert re.search(r"^Recorded .* previous y .*^Simulated ", output, re.MULTILINE | re.DOTALL)
    table = re.findall(r"^(.{24})\w+((?: +\d+\.\d{3}){5})$", output, re.MULTILINE)
    assert len(table) == 10
    for index, (title, row) in enumerate(table):
        ours, previous_target, *peers = map(float, row.split())
        assert ours < min(peers), title
        # On the water flow as recorded, the previous target follows each real jump a row sooner.
        has_outliers = "spikes" in title or index >= 6
        assert ours < (1.0 if has_outliers else 1.4) * previous_target, title
    assert measure_colored_fraction(tmp_path / "streamfit_demo.png") > MIN_COLORED_FRACTION
