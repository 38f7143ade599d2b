"""Markdown tables for the accuracy benchmarks on recorded data."""

import math
import sys

from tests.scenarios.data import PUBLIC_DATA


def format_cell(value):
    """Return a float with one decimal, and NaN as an empty cell."""
    if not isinstance(value, float):
        return str(value)
    return "" if math.isnan(value) else f"{value:z.1f}"


def print_tables(tables, names):
    """Print the named tables, or all. Each is a comma-separated header and a row generator."""
    if not PUBLIC_DATA.is_dir():
        sys.exit(f"skipped: the public data sets are not in {PUBLIC_DATA}")
    for name in names or tables:
        header, generate_rows = tables[name]
        columns = header.split(", ")
        print("| " + " | ".join(columns) + " |\n|---|" + "--:|" * (len(columns) - 1))
        for row in generate_rows():
            print("| " + " | ".join(map(format_cell, row)) + " |", flush=True)
        print()
