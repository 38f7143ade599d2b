"""The `streamfit fit` command."""

from collections.abc import Mapping
from typing import Any

import click
lazy import numpy as np

import streamfit
from streamfit.cli import options, regressors
from streamfit.cli.job import Job
from streamfit.cli.types import Block, BlockResult
lazy from streamfit.cli.pipeline import run_job

_DEFAULT_REGRESSOR = "rls"


class FitJob(Job):
    command = "fit"
    role_names = ("target", "features", "by")
    required_roles = ("target",)
    default_role = "features"
    allows_time_in_default_role = True
    default_regressor = _DEFAULT_REGRESSOR

    @classmethod
    def requires_default_role(cls, model: Any) -> bool:
        return not isinstance(model, streamfit.DynamicRegressor)

    @classmethod
    def create_model(cls, **options: Any) -> Any:
        return regressors.create_regressor(cls.default_regressor, **options)

    def get_signal_names(self) -> list[str]:
        return self.roles["target"]

    def get_output_names(self) -> list[str]:
        return ["prediction", "error", "outlier"]

    def process_block(self, block: Block) -> BlockResult:
        X, y = block.select_columns(self.roles["features"]), block.numbers[self.roles["target"][0]]
        result = self.call_model(block, np.empty((len(y), 0)) if X is None else X, y)
        return BlockResult(block, result, [result.prediction, result.error, result.outlier])

    def describe_model(self, model: Any) -> dict[str, Any]:
        return {"weights": model.weights, "intercept": model.intercept, "scale": model.scale}

    def get_weights(self) -> Mapping[Any, float] | None:
        return None if self.is_fleet else self.model.weights


@click.command()
@options.create_column_option("--target", "The column to predict.", multiple_columns=False)
@options.create_column_option("--features", "The regressors.  [default: other numeric columns]")
@options.ignore_option
@options.by_option
@regressors.create_model_options(FitJob.command, _DEFAULT_REGRESSOR)
@regressors.noise_option
@click.option("--solver", type=click.Choice(["recursive", "gradient"]), help="nmca: the solver.")
@click.option("--n-basis", type=int, help="lts-lasso: the number of Gaussian basis functions.")
@regressors.lasso_options
@click.option(
    "--horizon",
    type=int,
    metavar="ROWS",
    help="dynamic: predict from the targets that are at least this old.  [default: 1]",
)
@options.shared_options
def fit(**parameters: Any) -> None:
    """Predict a column from others, and flag outliers.

    Each row is predicted before it is learned. Adds prediction, error and outlier.
    """
    run_job(FitJob, parameters)
