"""Numbers with units, signs and thousands separators."""

import pytest

from streamfit.cli.io.numbers import parse_formatted_number
from tests.cli.support import get_error_line, run_command, write_table


@pytest.mark.parametrize(
    ("cell", "decimal", "expected"),
    [
        ("45%", ".", (45.0, "%")),
        ("$45", ".", (45.0, "$")),
        ("-$1,200.50", ".", (-1200.5, "$")),
        ("($1,200.50)", ".", (-1200.5, "$")),
        ("1.200,50 €", ",", (1200.5, "€")),
        ("1\u00a0200,5", ",", (1200.5, "")),
        ("1'200.5", None, (1200.5, "")),
        ("2.641", ",", (2641.0, "")),
        ("−3.5e2", ".", (-350.0, "")),
        ("3.5-", ".", (-3.5, "")),
        ("20.5 °C", ".", (20.5, "°C")),
        ("9.8m/s²", ".", (9.8, "m/s2")),
        ("１２", ".", (12.0, "")),
        ("TRUE", ".", (1.0, "")),
        ("off", ".", (0.0, "")),
        ("1,234", None, None),
        ("0.641", ",", None),
        ("1,23", ".", None),
        ("(5", ".", None),
        ("-5-", ".", None),
        ("5 Jan", ".", None),
    ],
)
def test_formatted_number_has_expected_value_and_unit(cell, decimal, expected):
    assert parse_formatted_number(cell, decimal) == expected


def read_first_values(path, *arguments, **dialect):
    """The despiker passes its first samples unchanged."""
    output, _ = run_command("despike", path, *arguments, **dialect)
    return output.filter(like="cleaned").to_numpy().T.tolist()


def test_percent_currency_and_boolean_columns_are_used_by_default(tmp_path):
    path = write_table("p,c,b\n45%,$45,True\n0,-$2.50,False\n", tmp_path / "a.csv")
    assert read_first_values(path) == [[45, 0], [45, -2.5], [1, 0]]


def test_point_separates_thousands_in_file_with_decimal_commas(tmp_path):
    path = write_table("a;b;c\n2.641;1.200;0,5\n2.702;1.300;1\n", tmp_path / "a.csv")
    expected = [[2641, 2702], [1200, 1300], [0.5, 1]]
    assert read_first_values(path, sep=";", decimal=",") == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a;b\n998;1\n1.002;2\n", "'1.002' may have a decimal or a thousands point"),
        ('a,b\n"1,234",1\n', "may have a decimal or a thousands comma"),
        ("a,b\n45%,1\n0.46,2\n", "line 3 has '0.46' in column 'a', which has the unit none"),
        ("a,b\n$45,1\n€46,2\n", "has the unit '€', where earlier rows have '$'"),
        ("a,b\n2 kg,1\n500 g,2\n", "has the unit 'g', where earlier rows have 'kg'"),
    ],
)
def test_ambiguous_number_stops_run(tmp_path, text, message):
    assert message in get_error_line("despike", write_table(text, tmp_path / "a.csv"))


def test_decimal_option_resolves_ambiguous_number(tmp_path):
    path = write_table("a\tb\n1,234\t1\n", tmp_path / "a.csv")
    assert read_first_values(path, "--decimal", ".", sep="\t")[0] == [1234]
    assert read_first_values(path, "--decimal", ",", sep="\t", decimal=",")[0] == [1.234]
