"""The `streamfit` command group."""

from pathlib import Path
from typing import Any

import click

from streamfit.cli.commands.calibrate import calibrate
from streamfit.cli.commands.cancel import cancel
from streamfit.cli.commands.dehum import dehum
from streamfit.cli.commands.despike import despike
from streamfit.cli.commands.fit import fit
from streamfit.cli.commands.identify import identify
from streamfit.cli.commands.monitor import monitor
from streamfit.cli.errors import convert_errors
lazy from streamfit.cli.commands.demo import run_demo


class _CommandGroup(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        with convert_errors():
            return super().invoke(ctx)


@click.group(
    cls=_CommandGroup,
    commands=[fit, despike, cancel, dehum, identify, calibrate, monitor],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="streamfit")
def main() -> None:
    """Robust estimation on log files and live pipes.

    Each command writes its input rows with new columns to standard output, and a summary to
    standard error. Give - as the file to read standard input.
    """


@main.command()
@click.option(
    "--figure",
    type=click.Path(dir_okay=False, path_type=Path),
    default="streamfit_demo.png",
    show_default=True,
    help="The output path of the figure.",
)
def demo(figure: Path) -> None:
    """Compare streamfit with river on example streams."""
    run_demo(figure)
