"""The options that the commands share."""

import csv
import dataclasses
import io
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

type Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

_FILE_PATH = click.Path(dir_okay=False, path_type=Path)
SEPARATORS = {"comma": ",", "semicolon": ";", "tab": "\t", "space": " ", "bar": "|"}


@dataclasses.dataclass(frozen=True)
class IOOptions:
    """The input and output options of a run. A format option that is `None` is detected."""

    file: Path
    output: Path | None
    json: bool
    quiet: bool
    plot: Path | None
    state: Path | None
    save_every: float
    start_row: int
    separator: str | None
    decimal: str | None
    header: bool | None
    skip_rows: int
    missing: tuple[str, ...]
    encoding: str | None
    sheet: str | None
    skip_bad_rows: bool
    verbatim: bool
    # The model's limit, if it gets all remaining numeric columns. This is not an option.
    max_features: int | None = None

    @classmethod
    def pop_from(cls, parameters: dict[str, Any]) -> IOOptions:
        names = (field.name for field in dataclasses.fields(cls) if field.name != "max_features")
        return cls(**{name: parameters.pop(name) for name in names})


def combine_options(*options: Decorator) -> Decorator:
    def apply_options(command: Callable[..., Any]) -> Callable[..., Any]:
        for option in reversed(options):
            command = option(command)
        return command

    return apply_options


def parse_column_list(text: str) -> list[str]:
    """Split comma-separated column names. A name that contains a comma is double-quoted."""
    return next(csv.reader([text], skipinitialspace=True))


def _parse_single_column(text: str) -> list[str]:
    return [text]


def parse_number_or_auto(text: str) -> float | str:
    return text if text == "auto" else float(text)


def parse_numbers(text: str) -> list[float]:
    return [float(part) for part in text.split(",")]


def create_column_option(option: str, help: str, *, multiple_columns: bool = True) -> Decorator:
    parse, metavar = (
        (parse_column_list, "A,B") if multiple_columns else (_parse_single_column, "COLUMN")
    )
    return click.option(option, type=parse, metavar=metavar, help=help)


def _parse_separator(text: str) -> str:
    separator = SEPARATORS.get(text, "\t" if text == r"\t" else text)
    if len(separator.encode()) != 1 or separator.isalnum() or separator in '"\r\n.+-':
        raise ValueError(f"give {', '.join(SEPARATORS)} or one punctuation mark")
    return separator


def _parse_encoding(text: str) -> str:
    try:
        return io.TextIOWrapper(io.BytesIO(), text).encoding
    except LookupError:
        raise ValueError(f"{text!r} is not a text encoding") from None


by_option = create_column_option(
    "--by", "Keep a model for each value of this column.", multiple_columns=False
)
ignore_option = create_column_option("--ignore", "Numeric columns to exclude from the default.")
seed_option = click.option("--seed", type=int, help="The random seed.  [default: 0]")

shared_options = combine_options(
    click.argument("file", type=click.Path(dir_okay=False, allow_dash=True, path_type=Path)),
    click.option(
        "-o", "--output", type=_FILE_PATH, help="Write here, in the format of the extension."
    ),
    click.option("--json", is_flag=True, help="Print the summary as JSON."),
    click.option("-q", "--quiet", is_flag=True, help="No progress bar and no text summary."),
    click.option("--plot", type=_FILE_PATH, help="Save a figure: .png, .svg or .pdf."),
    click.option("--state", type=_FILE_PATH, help="Resume from this checkpoint, and save to it."),
    click.option(
        "--save-every",
        type=click.FloatRange(min=0),
        default=60.0,
        show_default=True,
        metavar="SECONDS",
        help="Time between checkpoints.",
    ),
    click.option(
        "--start-row",
        type=click.IntRange(min=1),
        default=1,
        metavar="N",
        help="Start at this data row.",
    ),
    click.option(
        "--separator",
        type=_parse_separator,
        metavar="MARK",
        help="comma, semicolon, tab, space or bar.",
    ),
    click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark."),
    click.option("--header/--no-header", default=None, help="Whether the first row has names."),
    click.option(
        "--skip-rows",
        type=click.IntRange(min=0),
        default=0,
        metavar="N",
        help="Lines to skip before the table.",
    ),
    click.option(
        "--missing",
        multiple=True,
        metavar="VALUE",
        help="A number or string that marks a missing value, such as -200. Repeatable.",
    ),
    click.option("--encoding", type=_parse_encoding, metavar="NAME", help="[default: detected]"),
    click.option("--sheet", metavar="NAME", help="[default: the first sheet with numbers]"),
    click.option("--skip-bad-rows", is_flag=True, help="Treat malformed rows as missing values."),
    click.option("--verbatim", is_flag=True, help="Do not escape spreadsheet formulas with '."),
)
