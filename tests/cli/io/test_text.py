"""Each text dialect gives the result of standard CSV, or an error that names the cause."""

import csv
import io
import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import streamfit
from streamfit.cli.io import source
from tests.cli.support import (
    generate_linear_table,
    get_error_line,
    invoke_cli,
    run_command,
    write_table,
)

DATA = generate_linear_table(60)
STANDARD_CSV = DATA.to_csv(index=False)
DATA_ROWS = STANDARD_CSV.partition("\n")[2]
TIMESTAMPED = DATA.assign(time=pd.date_range("2024-01-01", periods=60, freq="h"), id="007")


def use_decimal_commas(text, separator=";"):
    return text.replace(",", separator).replace(".", ",")


def insert_line(number, line):
    lines = STANDARD_CSV.splitlines()
    return "\n".join([*lines[: number - 1], line, *lines[number - 1 :]])


def get_fit_summary(path, *arguments):
    return run_command("fit", path, "--target", "y", *arguments, sep="\0")[1]


VARIANTS = {
    "semicolons": STANDARD_CSV.replace(",", ";"),
    "decimal commas": use_decimal_commas(STANDARD_CSV),
    "tabs": STANDARD_CSV.replace(",", "\t"),
    "tabs and decimal commas": use_decimal_commas(STANDARD_CSV, "\t"),
    "spaces": STANDARD_CSV.replace(",", " "),
    "aligned": DATA.to_string(index=False),
    "space after commas": STANDARD_CSV.replace(",", ", "),
    "quoted": DATA.to_csv(index=False, quoting=csv.QUOTE_ALL),
    "byte-order mark": "\ufeff" + STANDARD_CSV,
    "windows": STANDARD_CSV.replace("\n", "\r\n"),
    "old mac": STANDARD_CSV.replace("\n", "\r"),
    "no last newline": STANDARD_CSV.strip(),
    "blank rows": "\n" + STANDARD_CSV.replace("\n", "\n  \n,,\n", 5) + "\n\n",
    "title": "Bench run 7\nExported,2024,\n\n" + STANDARD_CSV,
    "title over semicolons": "Bench, run 7\n" + use_decimal_commas(STANDARD_CSV),
    "separator ends rows": "a,b,y\n" + DATA_ROWS.replace("\n", ",\n"),
    "separator ends header": "a,b,y,\n" + DATA_ROWS,
    "empty columns": STANDARD_CSV.replace("\n", ",,\n"),
    "index": DATA.to_csv(),
    "timestamp and id": TIMESTAMPED.to_csv(index=False),
    "units row": "a,b,y\nm/s,[kg],°C\n" + DATA_ROWS,
    "group names": "inputs,,outputs\n" + STANDARD_CSV,
    "semicolons in text": DATA.assign(note="p;q;r;s").to_csv(index=False),
    "bars in text": DATA.assign(note="p|1|2|3").to_csv(index=False),
    "space before quotes": DATA.to_csv(index=False, quoting=csv.QUOTE_ALL).replace(",", ", "),
    "quoted decimal commas": DATA.to_csv(index=False, decimal=","),
    "labeled totals": TIMESTAMPED.to_csv(index=False) + "1,2,3,Total,\n4,5,6,Average:,\n",
    "label in numeric column": STANDARD_CSV + "Total,,70\n",
    "unlabeled totals": STANDARD_CSV + ",".join(f"{total:.4f}" for total in DATA.sum()),
    "capitals": "a,b,Y \n" + DATA_ROWS,
}


@pytest.mark.parametrize("name", VARIANTS)
def test_dialect_variant_and_its_output_give_standard_result(tmp_path, name):
    expected = get_fit_summary(write_table(STANDARD_CSV, tmp_path / "standard.csv"))
    path, output = write_table(VARIANTS[name], tmp_path / "variant.csv"), tmp_path / "output.csv"
    assert invoke_cli("fit", path, "--target", "y", "--output", output).exit_code == 0
    for summary in get_fit_summary(path), get_fit_summary(output):
        assert (summary["rows"], summary["weights"]) == (60, expected["weights"])


@pytest.mark.parametrize(
    "text",
    [
        DATA_ROWS,
        use_decimal_commas(DATA_ROWS),
        DATA_ROWS.replace(",", "  "),
        "Bench run 7\noffsets: 1.5, 2.5, 3.5\nstart\n" + DATA_ROWS,
    ],
)
def test_headerless_columns_are_selected_by_position(tmp_path, text):
    expected = get_fit_summary(write_table(STANDARD_CSV, tmp_path / "standard.csv"))
    _, summary = run_command(
        "fit", write_table(text, tmp_path / "bare.txt"), "--target", 3, sep="\0"
    )
    assert summary["rows"] == 60
    assert list(summary["weights"].values()) == list(expected["weights"].values())


@pytest.mark.parametrize("units", ["V,mA,°C", "(volts),(amperes),(degrees)", "-,-,m/s"])
def test_units_row_is_not_header_when_no_column_is_named(tmp_path, units):
    path = write_table(f"a,b,y\n{units}\n{DATA_ROWS}", tmp_path / "a.csv")
    _, summary = run_command("despike", path)
    assert (summary["columns"], summary["input"]["units_rows"]) == (["a", "b", "y"], 1)


def test_first_row_of_missing_values_is_data(tmp_path):
    _, summary = run_command(
        "despike", write_table("a,b,y\nNA,NA,NA\n" + DATA_ROWS, tmp_path / "a")
    )
    assert (summary["columns"], summary["rows"]) == (["a", "b", "y"], 61)


@pytest.mark.parametrize("block_bytes", [40, 1 << 20])
def test_recurring_label_total_is_data(tmp_path, monkeypatch, block_bytes):
    monkeypatch.setattr(source, "BLOCK_BYTES", block_bytes)
    path = write_table(DATA.assign(meter=["east", "total"] * 30), tmp_path / "a.csv")
    assert get_fit_summary(path, "--by", "meter")["models"]["total"]["rows"] == 30


def test_output_uses_input_dialect(tmp_path):
    expected, _ = run_command("fit", write_table(STANDARD_CSV, tmp_path / "a"), "--target", "y")
    actual, _ = run_command(
        "fit",
        write_table(use_decimal_commas(STANDARD_CSV), tmp_path / "b"),
        "--target",
        "y",
        sep=";",
        decimal=",",
    )
    pd.testing.assert_frame_equal(expected, actual)


def test_options_resolve_ambiguous_dialect(tmp_path):
    path = write_table("flow\n1,5\n2,5\n", tmp_path / "a.csv")
    assert "--separator" in get_error_line("despike", path)
    output, _ = run_command("despike", path, "--separator", ";", sep=";", decimal=",")
    assert output.cleaned.tolist() == [1.5, 2.5]
    assert "--decimal" in get_error_line("despike", write_table("a\tb\n1,234\t5\n", path))
    assert run_command(
        "despike", write_table("junk\n10,20\n1,2\n", path), "--skip-rows", 1, "--header"
    )[1]["columns"] == ["10", "20"]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-8"])
@pytest.mark.parametrize("is_detected", [True, False])
def test_output_has_encoding_of_input(tmp_path, encoding, is_detected):
    path = tmp_path / "a.csv"
    path.write_text("°C\n20\n21\n", encoding=encoding)
    output = invoke_cli("despike", path, *[] if is_detected else ["--encoding", encoding])
    assert output.stdout_bytes.decode(encoding) == "°C,cleaned,outlier\n20,20,0\n21,21,0\n"


def test_encoding_option_removes_byte_order_mark(tmp_path):
    path = write_table("\ufeff" + STANDARD_CSV, tmp_path / "a.csv")
    assert get_fit_summary(path, "--encoding", "utf-8")["features"] == ["a", "b"]


@pytest.mark.parametrize("line", [b"1,2\x81,3", b"1,2\xff,3"])
def test_invalid_byte_is_bad_row(tmp_path, line):
    path = tmp_path / "a.csv"
    path.write_bytes(insert_line(30, "@").encode().replace(b"@", line))
    assert "line 30 has" in get_error_line("fit", path, "--target", "y")
    result = invoke_cli("fit", path, "--target", "y", "--skip-bad-rows", "--json")
    assert (len(result.stdout_bytes.splitlines()), json.loads(result.stderr)["skipped"]) == (62, 1)


@pytest.mark.parametrize("cell", ["", "NA", "nan", "n/a", "-200", "-200.0", "ERR", "inf"])
def test_row_with_missing_value_is_predicted_but_not_learned(tmp_path, cell):
    expected = get_fit_summary(write_table(STANDARD_CSV, tmp_path / "standard.csv"))
    path = write_table(insert_line(30, f"{cell},1,1"), tmp_path / "a.csv")
    output, summary = run_command(
        "fit", path, "--target", "y", "--missing", -200, "--missing", "ERR"
    )
    assert (len(output), summary["skipped"]) == (61, 1)
    assert np.isfinite(output.prediction).all()
    assert summary["weights"] == pytest.approx(expected["weights"])


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("1,broken,3", "line 30 has 'broken' in column 'b'"),
        ('1,"1,5",3', "needs the decimal mark ','"),
        ("1,2%,3", "has the unit '%', where earlier rows have none"),
        ("1,2", "line 30 has 2 cells, not 3"),
        ("1,2,3,4", "line 30 has 4 cells, not 3"),
    ],
)
def test_malformed_row_stops_run_unless_skip_bad_rows(tmp_path, line, message, monkeypatch):
    monkeypatch.setattr(source, "BLOCK_BYTES", 400)
    path = write_table(insert_line(30, line), tmp_path / "a.csv")
    assert message in get_error_line("fit", path, "--target", "y")
    assert len(invoke_cli("fit", path, "--target", "y").stdout.splitlines()) == 29
    output, summary = run_command("fit", path, "--target", "y", "--skip-bad-rows")
    assert (len(output), summary["skipped"]) == (61, 1)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("\n \n", "empty"),
        ("some,words\nmore,words\n", "no numbers"),
        (insert_line(30, '1,"2,3'), "line 30 opens a quote"),
        ("1,2\n" + DATA_ROWS, "--no-header"),
        ("\0\1\2\n", "not a table"),
        ("a,a,y\n" + DATA_ROWS, "several columns"),
    ],
)
def test_unparsable_file_is_rejected(tmp_path, text, message):
    assert message in get_error_line("despike", write_table(text, tmp_path / "a.csv"))


def test_numeric_rows_above_header_are_rejected(tmp_path):
    assert "--skip-rows" in get_error_line(
        "fit", write_table(DATA_ROWS + STANDARD_CSV, tmp_path / "a.csv"), "--target", "y"
    )


def test_number_in_column_excluded_as_empty_stops_run(tmp_path, monkeypatch):
    path = write_table(DATA.assign(b=DATA.b.where(DATA.index > 40)), tmp_path / "a.csv")
    assert get_fit_summary(path)["features"] == ["a", "b"]
    monkeypatch.setattr(source, "BLOCK_BYTES", 200)
    assert "line 43 has a number in column 'b'" in get_error_line("fit", path, "--target", "y")


def test_run_fails_if_every_row_is_skipped(tmp_path):
    path = write_table(DATA.assign(y=np.nan), tmp_path / "a.csv")
    assert "nothing was learned" in get_error_line("fit", path, "--target", "y", "--quiet")


def test_header_only_input_gives_header_only_output(tmp_path):
    output, summary = run_command(
        "fit", write_table("a,b,y\n", tmp_path / "a.csv"), "--target", "y"
    )
    assert (output.shape, summary["rows"]) == ((0, 6), 0)


def test_rows_are_copied_verbatim_and_appended_names_are_unique(tmp_path):
    lines = ["id,note,error,y", '007,"a, b",1.50,+2', '008,5" pipe,1e0,2.0', '"009",,2,3']
    path = write_table("\n".join(lines), tmp_path / "a.csv")
    output_rows = invoke_cli("fit", path, "--target", "y").stdout.splitlines()
    assert [line.rsplit(",", 3)[0] for line in output_rows] == lines
    assert output_rows[0].endswith(",prediction_2,error_2,outlier_2")


def test_spreadsheet_formulas_are_escaped_unless_verbatim(tmp_path):
    notes = ["=1+1", "@SUM(A1)", '+HYPERLINK("x", "y")', "-5", "+44 20 7946", "-"]
    path = write_table(pd.DataFrame({"=note": notes, "y": range(6)}), tmp_path / "a.csv")
    output, _ = run_command("despike", path, "--columns", "y")
    assert output["'=note"].tolist() == ["'" + note for note in notes[:3]] + notes[3:]
    assert (
        run_command("despike", path, "--columns", "y", "--verbatim")[0]["=note"].tolist() == notes
    )


@given(st.lists(st.text('aé1 ,;"\n\t|', max_size=6), min_size=1, max_size=30), st.integers(8, 200))
def test_text_cells_round_trip_for_any_block_size(tmp_path_factory, notes, block_bytes):
    rows = pd.DataFrame({"note": notes, "y": range(len(notes))})
    path = write_table(rows, tmp_path_factory.getbasetemp() / "notes.csv")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(source, "BLOCK_BYTES", block_bytes)
        output = invoke_cli("despike", path, "--columns", "y", "--separator", ",").stdout
    output_rows = [row[:2] for row in csv.reader(io.StringIO(output))][1:]
    assert output_rows == [[note, str(i)] for i, note in enumerate(notes)]


def test_fit_on_original_air_quality_file_equals_library_result(public_data):
    path = public_data / "as-saved" / "AirQualityUCI_head.csv"
    features = ["PT08.S1(CO)", "PT08.S2(NMHC)", "T"]
    arguments = "--target", "CO(GT)", "--features", ",".join(features), "--missing", -200
    output, _ = run_command("fit", path, *arguments, sep=";", decimal=",")
    data = pd.read_csv(path, sep=";", decimal=",", na_values=[-200])
    expected = streamfit.RobustRLS().process(data[features], data["CO(GT)"])
    assert_allclose(output.prediction, expected.prediction)
    assert_array_equal(output.Time, data.Time)


@pytest.mark.parametrize(
    ("name", "center"),
    [("mag-readings.txt", [28.557, -39.981, -27.428]), ("mag_out.txt", [-68.1, 82.9, -133.4])],
)
def test_calibrate_on_original_magnetometer_file_finds_center(public_data, name, center):
    _, summary = run_command("calibrate", public_data / "as-saved" / name, sep=r"\s+")
    assert_allclose(summary["center"], center, atol=0.03 * summary["field"])


def test_identify_on_original_heater_file_has_small_median_error(public_data):
    arguments = "--target", "Temperature 1 (degC)", "--inputs", "Heater 1 (%),Heater 2 (%)"
    output, _ = run_command("identify", public_data / "as-saved" / "tclab_data.txt", *arguments)
    assert len(output) == 599
    assert output.error.abs().median() < 0.3
