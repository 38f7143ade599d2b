"""Parquet, JSON Lines, spreadsheets and compressed text, as input and as output."""

import json

import pandas as pd
import pytest
import xlsxwriter

from streamfit.cli.io import source, typed_readers
from tests.cli.support import (
    generate_linear_table,
    get_error_line,
    invoke_cli,
    run_command,
    start_process,
    write_table,
)

# pandas calls python-calamine with a deprecated default.
pytestmark = pytest.mark.filterwarnings("ignore:The default load_merged_cells")

DATA = generate_linear_table(60).assign(id="007", note='é, "x"')
EXTENSIONS = [".csv", ".tsv", ".csv.gz", ".csv.bz2", ".jsonl", ".jsonl.gz", ".parquet", ".xlsx"]


def write_frame(frame, path):
    if ".jsonl" in path.suffixes:
        frame.to_json(path, orient="records", lines=True)
    elif path.suffix == ".parquet":
        frame.to_parquet(path)
    elif path.suffix == ".xlsx":
        frame.to_excel(path, index=False, engine="xlsxwriter")
    else:
        frame.to_csv(path, index=False, sep="\t" if path.suffix == ".tsv" else ",")
    return path


def read_frame(path):
    if ".jsonl" in path.suffixes:
        return pd.read_json(path, lines=True, dtype=False, precise_float=True)
    if path.suffix == ".parquet":
        return pd.read_parquet(path)
    if path.suffix == ".xlsx":
        return pd.read_excel(path, engine="calamine", dtype={"id": str})
    return pd.read_csv(path, sep="\t" if path.suffix == ".tsv" else ",", dtype={"id": str})


@pytest.mark.parametrize("input_extension", EXTENSIONS)
@pytest.mark.parametrize("output_extension", EXTENSIONS)
def test_each_format_pair_gives_result_of_csv(
    tmp_path, monkeypatch, input_extension, output_extension
):
    expected, _ = run_command(
        "fit", write_table(DATA, tmp_path / "plain"), "--target", "y", dtype={"id": str}
    )
    monkeypatch.setattr(source, "BLOCK_BYTES", 1000)
    monkeypatch.setattr(typed_readers, "_BATCH_CELLS", 100)
    path = write_frame(DATA, tmp_path / f"in{input_extension}")
    output = tmp_path / f"out{output_extension}"
    assert invoke_cli("fit", path, "--target", "y", "-o", output).exit_code == 0
    pd.testing.assert_frame_equal(read_frame(output), expected, check_dtype=False, rtol=1e-13)


def test_parquet_columns_keep_their_types(tmp_path):
    data = DATA.assign(
        time=pd.date_range("2024-01-01", periods=60, freq="s", tz="Europe/Paris"),
        count=range(60),
        is_on=True,
        tags=[["p", "q"]] * 60,
        site=pd.Categorical(["north"] * 60),
    )
    path, output = write_frame(data, tmp_path / "a.parquet"), tmp_path / "b.parquet"
    result = invoke_cli("despike", path, "--time", "time", "--delay", 2, "-o", output, "--json")
    assert json.loads(result.stderr)["columns"] == ["a", "b", "y", "count", "is_on"]
    pd.testing.assert_frame_equal(read_frame(output)[list(data)], read_frame(path))


def test_text_in_numeric_parquet_column_is_rejected(tmp_path, monkeypatch):
    monkeypatch.setattr(source, "BLOCK_BYTES", 500)
    path = write_table(DATA.assign(code=[1] * 59 + ["x"]), tmp_path / "a.csv")
    arguments = "despike", path, "--columns", "y", "-o", tmp_path / "b.parquet"
    assert "column 'code' is numeric, and cannot hold 'x'" in get_error_line(*arguments)


def test_json_lines_pipe_keeps_its_objects():
    lines = ['{"y": 1.50, "tags": [1]}', '{"y": null}', "{}", '{"y": 2, "unit": "m"}']
    output = start_process("despike", "-").communicate("\n".join(lines))[0].splitlines()
    assert output[0] == '{"y": 1.50, "tags": [1], "cleaned": 1.5, "outlier": 0}'
    assert [json.loads(line)["outlier"] for line in output] == [0, 1, 1, 0]


def test_invalid_json_line_is_bad_row(tmp_path):
    path = write_table('{"y": 1}\n\n{"y": \n{"y": 2}\n', tmp_path / "a.jsonl")
    assert "line 3 is not a JSON object" in get_error_line("despike", path)
    assert len(invoke_cli("despike", path, "--skip-bad-rows").stdout.splitlines()) == 3


def test_spreadsheet_with_cover_sheet_title_units_and_totals_is_read(tmp_path):
    path = tmp_path / "a.xlsx"
    with xlsxwriter.Workbook(path) as workbook:
        workbook.add_worksheet("cover").write("A1", "Bench run")
        sheet = workbook.add_worksheet("log")
        rows = [["Run", 7], [], ["key", "p", "q"], ["", "V", "°C"]]
        rows += [["k", i, i / 2] for i in range(20)] + [["Total", 190, 95]]
        for index, row in enumerate(rows):
            sheet.write_row(index, 0, row)
    output, summary = run_command("despike", path)
    assert (output.p.tolist(), summary["input"]["sheet"]) == (list(range(20)), "log")
    assert "no numbers" in get_error_line("despike", path, "--sheet", "cover")
    assert "'cover', 'log'" in get_error_line("despike", path, "--sheet", "absent")


@pytest.mark.parametrize("extension", [".csv.gz", ".parquet", ".xlsx"])
def test_truncated_file_is_named_in_error(tmp_path, extension):
    path = write_frame(DATA, tmp_path / f"a{extension}")
    path.write_bytes(path.read_bytes()[:-40])
    assert f"a{extension} cannot be read" in get_error_line("despike", path)
