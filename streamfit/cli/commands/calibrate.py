"""The `streamfit calibrate` command."""

import copy
import itertools
from collections.abc import Iterator
from typing import Any

import click
import numpy as np
lazy from matplotlib.figure import Figure

import streamfit
from streamfit.cli import options
from streamfit.cli.errors import InputError
from streamfit.cli.job import Job
from streamfit.cli.types import Array, Block, BlockResult, Roles
lazy from streamfit import plot
lazy from streamfit.cli.pipeline import run_job
lazy from streamfit.cli.trace import Trace
lazy from streamfit.robust.weights import OUTLIER_THRESHOLD_SD
lazy from streamfit.runtime.state import ERROR, FLAGS, OUTLIER

# For a pipe, the calibration is refreshed by row count, so block boundaries do not affect results.
_REFRESH_INTERVAL_ROWS = 50


class CalibrateJob(Job):
    """`metadata` holds the applied calibration: the final one for a file, the latest for a pipe."""

    command = "calibrate"
    role_names = ("columns",)
    default_role = "columns"
    has_prediction_error = False

    def __init__(self, model: Any, roles: Roles, metadata: dict[str, Any]) -> None:
        super().__init__(model, roles, metadata)
        self._axes = roles["columns"]
        self._final_model: Any = None
        if len(self._axes) not in (2, 3):
            raise InputError(
                f"a calibration takes 2 or 3 columns, not {self._axes!r:.200}: give --columns"
            )

    @classmethod
    def create_model(cls, **options: Any) -> Any:
        return streamfit.Ellipsoid(**options)

    def get_signal_names(self) -> list[str]:
        return ["distance"]

    def get_output_names(self) -> list[str]:
        return [*(f"calibrated_{name}" for name in self._axes), "error", "outlier"]

    def run_first_pass(self, blocks: Iterator[Block | None]) -> None:
        self._final_model = copy.deepcopy(self.model)
        for block in filter(None, blocks):
            self._final_model.process(block.select_columns(self._axes))
        self._store_calibration(self._final_model.calibration)

    def _store_calibration(self, calibration: Any) -> None:
        self.metadata.clear()
        if calibration is not None:
            self.metadata.update(
                center=calibration.center.tolist(), matrix=calibration.matrix.tolist()
            )

    def process_block(self, block: Block) -> BlockResult:
        points = np.column_stack([block.numbers[name] for name in self._axes])
        process_points = (
            self._process_online if self._final_model is None else self._process_with_final_model
        )
        table, corrected = process_points(block, points)
        result = streamfit.Result(table)
        error = np.where(np.isnan(corrected[:, 0]), np.nan, result.error)
        return BlockResult(block, result, [*corrected.T, error, result.outlier])

    def _process_online(self, block: Block, points: Array) -> tuple[Array, Array]:
        first_boundary = _REFRESH_INTERVAL_ROWS - self.model.n_seen % _REFRESH_INTERVAL_ROWS
        boundaries = range(first_boundary, block.row_count, _REFRESH_INTERVAL_ROWS)
        tables, corrected = [], []
        for start, stop in itertools.pairwise([0, *boundaries, block.row_count]):
            # The first segment gives the feature names. Later ones are arrays, which are faster.
            rows = (
                points[start:stop]
                if start
                else block.slice_rows(0, stop).select_columns(self._axes)
            )
            tables.append(self.model.process(rows)._table)
            corrected.append(self._correct_points(points[start:stop]))
            if self.model.n_seen % _REFRESH_INTERVAL_ROWS == 0:
                self._store_calibration(self.model.calibration)
        return np.concatenate(tables, axis=1), np.concatenate(corrected)

    def _process_with_final_model(self, block: Block, points: Array) -> tuple[Array, Array]:
        """Score with the first pass's model. `model` learns too, to match the rows written."""
        table = self.model.process(block.select_columns(self._axes))._table
        flags = table[FLAGS, :, 0].astype(int) & ~OUTLIER
        exceeds_threshold = self._final_model.score_many(points) > OUTLIER_THRESHOLD_SD
        is_outlier = exceeds_threshold & np.isfinite(points).all(axis=1)
        table[FLAGS, :, 0] = flags | OUTLIER * is_outlier
        table[ERROR, :, 0] = self._final_model.predict_many(points)
        return table, self._correct_points(points)

    def _correct_points(self, points: Array) -> Array:
        if not self.metadata:
            return np.full_like(points, np.nan)
        # A matrix product would round differently for one row and for many.
        with np.errstate(invalid="ignore", over="ignore"):
            terms = (points - self.metadata["center"])[:, :, None] * self.metadata["matrix"]
            return np.asarray(terms.sum(axis=1))

    def describe_model(self, model: Any) -> dict[str, Any]:
        fields = {"status": model.status, "coverage": model.coverage}
        if (calibration := model.calibration) is not None:
            fields |= {
                name: getattr(calibration, name) for name in ("center", "matrix", "field", "radii")
            }
        return fields

    def get_failure_reason(self) -> str | None:
        return None if self.model.calibration else f"no calibration: {self.model.status}"

    def draw_figure(self, figure: Figure, trace: Trace) -> None:
        points = np.column_stack([trace.get_column(name) for name in self._axes])
        plot.calibration(self.model, points, figure=figure)
        figure.set_size_inches(12, 4.2)


@click.command()
@options.create_column_option(
    "--columns", "The sensor's 2 or 3 axes.  [default: all numeric columns]"
)
@options.ignore_option
@click.option(
    "--shape",
    type=click.Choice(["ellipsoid", "ellipse", "sphere", "circle"]),
    help="A sphere or a circle fits only the offset.  [default: ellipsoid]",
)
@click.option("--field", type=float, help="The norm of a corrected reading.")
@click.option("--tolerance", type=float, help="Maximum center error / radius.  [default: 0.01]")
@options.seed_option
@options.shared_options
def calibrate(**parameters: Any) -> None:
    """Correct a magnetometer's hard-iron and soft-iron errors.

    Adds each calibrated axis, error and outlier. A file's rows get its final calibration, and a
    pipe's the latest one.
    """
    run_job(CalibrateJob, parameters)
