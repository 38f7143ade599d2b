"""The `--model` option and the regressors' options. The choices come from `streamfit.registry`."""

import inspect
from typing import Any

import click

from streamfit import registry
from streamfit.cli.errors import InputError, format_option
from streamfit.cli.options import (
    Decorator,
    combine_options,
    parse_number_or_auto,
    parse_numbers,
    seed_option,
)


class _ModelChoice(click.Choice[str]):
    """A choice of `cli_name` that also accepts the model's class name."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> str:
        return super().convert(_get_cli_name(value), param, ctx)


def _get_cli_name(class_name: str) -> str:
    entry = registry.find_entry(class_name)
    return (entry and entry.cli_name) or class_name


def create_model_options(command: str, default: str) -> Decorator:
    """Return `--model`, with the regressors registered for `command`, and their common options."""
    others = [
        entry.cli_name
        for entry in registry.MODELS
        if entry.cli_name not in (None, default)
        and command in (*entry.commands, *entry.learner_commands)
    ]
    choices = _ModelChoice([default, *others], case_sensitive=False)
    return combine_options(
        click.option("--model", type=choices, help=f"The learner.  [default: {default}]"),
        click.option(
            "--memory",
            type=parse_number_or_auto,
            metavar="ROWS",
            help="rls, nmca: forgetting time constant, inf or auto.  [default: auto]",
        ),
        seed_option,
    )


noise_option = click.option(
    "--noise",
    type=parse_numbers,
    metavar="1,1,2",
    help="nmca: each input's noise, then the target's.",
)
lasso_options = combine_options(
    click.option("--window-size", type=int, help="lts-lasso: rows in the window.  [default: 500]"),
    click.option("--refresh-every", type=int, help="lts-lasso: rows between fits.  [default: 50]"),
    click.option(
        "--measure",
        type=click.Choice(["residual", "studentized", "cook", "dffits"]),
        help="lts-lasso: the outlier measure.  [default: studentized]",
    ),
    click.option(
        "--alpha",
        type=parse_number_or_auto,
        metavar="X",
        help="lts-lasso: L1 penalty.  [default: auto]",
    ),
)


def create_regressor(default: str | None, model: str | None = None, **options: Any) -> Any:
    """Create the regressor whose `cli_name` is `model`, or `default` if `--model` is omitted."""
    cli_name = model or default
    (entry,) = (entry for entry in registry.MODELS if entry.cli_name == cli_name)
    model_class = entry.load_class()
    parameters = inspect.signature(model_class).parameters.keys()
    if "model" in parameters:
        # The model nests the default regressor, which takes the options that it does not have.
        nested_parameters = inspect.signature(type(create_regressor(default))).parameters
        names = (options.keys() - parameters) & nested_parameters.keys()
        options["model"] = create_regressor(default, **{name: options.pop(name) for name in names})
    for name in options.keys() - parameters:
        raise InputError(f"{format_option(name)} does not apply to --model {cli_name}")
    return model_class(**options)


def get_model_options(model: Any, default_regressor: str | None) -> dict[str, Any]:
    """Return the options of `model` and of its nested regressor, with their command-line values."""
    options = registry.get_options(model)

    if "model" not in options:
        return options | {"model": _get_cli_name(type(model).__name__)}
    if model.model is None and default_regressor is None:
        return options | {"model": "arx"}
    regressor = model.model or create_regressor(default_regressor)
    options |= get_model_options(regressor, default_regressor)
    entry = registry.find_entry(type(model).__name__)
    return options | {"model": entry.cli_name} if entry and entry.cli_name else options
