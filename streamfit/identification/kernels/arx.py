"""The state of ARX and NARX: a regression of each output on lagged outputs and inputs."""

import math
from collections.abc import Sequence
from typing import Self

import numpy as np

from streamfit.identification.kernels.input_history import InputHistory
from streamfit.identification.kernels.output_history import (
    CLEANED,
    MEASURED,
    PERTURBED,
    OutputHistory,
)
from streamfit.identification.kernels.terms import PolynomialTerms
from streamfit.numerics.vectors import copy_into, create_filled
from streamfit.robust.weights import OUTLIER_THRESHOLD_SD
from streamfit.runtime.layout import Matrix, Vector, scratch, stored
from streamfit.runtime.state import (
    CHANGE,
    FLAGS,
    OUTLIER,
    PREDICTION,
    SKIPPED,
    LearnerState,
    ModelState,
    are_all_present,
    get_skip_flags,
    is_present,
    write_result,
)

# A reading was a spike if replacing it by its prediction reduces the next error to this fraction.
# Tuned on benchmarks/accuracy/identification.py.
_SPIKE_ERROR_RATIO = 0.4


class ARXState(ModelState, schema_name="arx"):
    """A row is the inputs and then the outputs. Each output has its own learner.

    The lags are those of each output and then those of each input, newest first.
    """

    learners: list[LearnerState] = stored("learners")
    histories: list[OutputHistory] = stored("output_histories")
    inputs: InputHistory = stored("input_history")
    na: int = stored("na", from_options=True, valid=lambda self: range(self.na, self.na + 1))
    terms: PolynomialTerms = stored("terms")
    # The number of further rows that are not learned, because their lags are incomplete or corrupt.
    excluded_rows: int = stored("excluded_rows")
    # Whether the current reading has revealed a spike among the lags that it was predicted from.
    are_lags_corrected: bool = scratch()
    # The current lags and their polynomial terms. The last element of each is for the target.
    lags: Vector = scratch()
    term_values: Vector = scratch()

    @classmethod
    def create(
        cls,
        learners: Sequence[LearnerState],
        na: int,
        nb: Sequence[int],
        nk: Sequence[int],
        products: Sequence[tuple[int, ...]],
    ) -> Self:
        max_lag = max([na, *(count + delay - 1 for count, delay in zip(nb, nk, strict=True))])
        for learner in learners:
            learner.mark_embedded(learner)
        return cls.specialize(learners=type(learners[0]))(
            learners=learners,
            histories=[OutputHistory.create(na, len(products)) for _ in learners],
            inputs=InputHistory.create(nb, nk, max(max_lag, 1)),
            na=na,
            terms=PolynomialTerms.create(products),
            excluded_rows=max_lag,
            lags=np.zeros(na * len(learners) + sum(nb) + 1),
            term_values=np.zeros(len(products) + 1),
        )

    @staticmethod
    def copy_learned_state(new: ARXState, old: ARXState) -> None:
        """Copy `old` into an untrained state, as if the added inputs had always been 0."""
        for name in *ModelState.fields, "excluded_rows":
            setattr(new, name, getattr(old, name))
        for new_learner, learner in zip(new.learners, old.learners, strict=True):
            if learner.n_seen:
                new_learner.copy_learned_state(new_learner, learner)
        for new_history, history in zip(new.histories, old.histories, strict=True):
            *terms, target = history.pending_row
            row = [*terms, *np.zeros(len(new.term_values) - len(old.term_values)), target]
            new_history.memory[:] = history.replace(pending_row=row).memory
        InputHistory.copy_learned_state(new.inputs, old.inputs)

    def write_output_lags(self, i: int, version: int, lags: Vector) -> None:
        past_values, na = self.histories[i].get_lags(version), self.na
        for lag in range(na):
            lags[i * na + lag] = past_values[lag]

    def write_lags(self, row: Vector, lags: Vector) -> None:
        for i in range(len(self.histories)):
            self.write_output_lags(i, self.histories[i].version, lags)
        self.inputs.write_lags(row, lags, self.na * len(self.histories))

    def predict_output(self, i: int, features: Vector) -> float:
        learner = self.learners[i]
        return learner.predict(features) if learner.n_seen else self.histories[i].get_newest()

    def predict_outputs(self, row: Vector, lags: Vector, term_values: Vector, out: Matrix) -> None:
        self.write_lags(row, lags)
        features = self.terms.compute_products(lags, term_values)
        for i in range(len(self.learners)):
            history, prediction = self.histories[i], self.predict_output(i, features)
            if not self.terms.is_linear and history.has_unconfirmed_lags():
                # A polynomial can amplify one outlying lag without bound.
                prediction = history.clip_prediction(prediction)
            out[i, PREDICTION] = prediction

    def predict_row(self, row: Vector, weight: float, out: Matrix) -> None:
        """Write the predictions only, without changing the state."""
        self.predict_outputs(
            row, create_filled(len(self.lags), 0.0), create_filled(len(self.term_values), 0.0), out
        )
        for i in range(len(self.learners)):
            write_result(out, i, (out[i, PREDICTION], math.nan, math.nan, 0))

    def step(self, row: Vector, weight: float, out: Matrix) -> None:
        """Predict each output, resolve the previous spike candidates, then learn the row."""
        inputs, input_count, output_count = self.inputs, len(self.inputs.nb), len(self.learners)
        self.predict_outputs(row, self.lags, self.term_values, out)
        inputs.update_change_count(row)
        self.are_lags_corrected = False
        for i in range(output_count):
            out[i, FLAGS] = 0
            if self.histories[i].pending_error != 0.0:
                out[i, FLAGS] = self.resolve_pending_reading(
                    i, row[input_count + i], out[i, PREDICTION]
                )
        input_flags = 0 if are_all_present(row[:input_count]) else get_skip_flags(row[:input_count])
        has_missing_lag = inputs.has_missing_lag(row)
        if self.excluded_rows > 0 or input_flags != 0 or has_missing_lag:
            weight, self.excluded_rows = 0.0, max(self.excluded_rows - 1, 0)
        all_flags = 0
        for i in range(output_count):
            reading, prediction = row[input_count + i], out[i, PREDICTION]
            is_steady = self.histories[i].update_steady_state(inputs.are_constant())
            spread, flags = self.process_reading(
                i, reading, prediction, 0.0 if is_steady else weight
            )
            if flags & (OUTLIER | SKIPPED) and has_missing_lag:
                self.exclude_affected_rows()
            flags |= input_flags | int(out[i, FLAGS])
            write_result(out, i, (prediction, reading - prediction, spread, flags))
            all_flags |= flags
        inputs.push_row(row)
        self.update_counters(all_flags)

    def exclude_affected_rows(self) -> None:
        """Give weight 0 to the rows that have the newest outputs among their lags."""
        self.excluded_rows = max(self.excluded_rows, self.na)

    def predict_from_version(self, i: int, version: int) -> float:
        """Predict output `i` from one version of its history, which stays in `lags`."""
        self.write_output_lags(i, version, self.lags)
        return self.predict_output(i, self.terms.compute_products(self.lags, self.term_values))

    def resolve_pending_reading(self, i: int, reading: float, prediction: float) -> int:
        """Remove or learn the previous spike candidate, given the next `reading`.

        Return CHANGE if learning it confirmed a change, and otherwise 0.
        """
        history, learner = self.histories[i], self.learners[i]
        weight, history.pending_weight = history.pending_weight, 0.0
        if self.na > 0 and self.remove_previous_spike(i, reading, prediction):
            # The rows of the first step of a step test are the only informative ones so far.
            if history.spread > 0.0 or self.inputs.change_count > 1:
                self.exclude_affected_rows()
            self.write_output_lags(i, CLEANED, self.lags)
            self.are_lags_corrected = True
        elif weight > 0.0:
            _, _, spread, flags = learner.learn_row(
                history.pending_row, weight, history.pending_extra_error_sd
            )
            history.update_spread(spread)
            history.statistics.update_mean_error(history.pending_error, history.spread)
            return flags & CHANGE
        return 0

    def remove_previous_spike(self, i: int, reading: float, prediction: float) -> bool:
        """Replace the previous value if `reading` shows it was a spike. Return whether it was."""
        history = self.histories[i]
        previous_prediction = history.get_newest() - history.pending_error
        error = abs(reading - prediction)
        if history.could_be_spike(reading, error):
            self.lags[i * self.na] = previous_prediction
            features = self.terms.compute_products(self.lags, self.term_values)
            corrected_prediction = self.predict_output(i, features)
            if abs(reading - corrected_prediction) < _SPIKE_ERROR_RATIO * error:
                history.replace_newest(previous_prediction)
                return True
            self.predict_from_version(i, CLEANED)
        return history.remove_isolated_peak(reading)

    def process_reading(
        self, i: int, reading: float, prediction: float, weight: float
    ) -> tuple[float, int]:
        """Learn output `i` and append `reading` to its history. Return its spread and flags."""
        history = self.histories[i]
        if self.are_lags_corrected:
            prediction = self.predict_from_version(i, history.version)
        extra_error_sd, version = history.compute_extra_error_sd(reading, prediction), CLEANED
        # The prediction from each version of the history, and its error due to imputed lags.
        cleaned, measured, imputation_error = prediction, prediction, 0.0
        if history.imputed_lag_rows > 0:
            measured = self.predict_from_version(i, MEASURED)
            perturbed = self.predict_from_version(i, PERTURBED)
            cleaned = self.predict_from_version(i, CLEANED)
            imputation_error = perturbed - cleaned
        if not is_present(reading):
            flags = self.impute_missing_reading(i, reading, cleaned, measured, imputation_error)
            return math.inf, flags
        error = reading - cleaned
        if history.imputed_lag_rows > 0:
            combined_sd = math.hypot(extra_error_sd, imputation_error)
            threshold = history.compute_error_threshold(combined_sd)
            if history.detect_burst(reading, error, reading - measured, threshold):
                history.reject_reading(reading, cleaned, measured, imputation_error, history.spread)
                return threshold / OUTLIER_THRESHOLD_SD, OUTLIER
            version = history.select_version(reading, cleaned, measured, threshold)
            if version == MEASURED:
                error = reading - self.predict_from_version(i, MEASURED)
            else:
                weight *= (
                    history.compute_imputation_weight(imputation_error)
                    if self.terms.is_linear
                    else 0.0
                )
                extra_error_sd = combined_sd
        is_spike_candidate = history.is_spike_candidate(error)
        spread, flags = self.update_learner(
            i, reading, weight, extra_error_sd, error if is_spike_candidate else 0.0
        )
        if flags & OUTLIER and not flags & CHANGE:
            history.reject_reading(reading, cleaned, measured, imputation_error, spread)
            history.version = version if abs(error) < abs(reading - cleaned) else CLEANED
        else:
            history.commit_version(MEASURED if flags & CHANGE else version)
            history.accept_reading(reading, error, is_spike_candidate)
        return math.sqrt(spread * spread + extra_error_sd * extra_error_sd), flags

    def build_training_row(self, reading: float) -> Vector:
        """Return the terms of the last prediction, followed by `reading` as the target."""
        row = self.lags if self.terms.is_linear else self.term_values
        row[len(row) - 1] = reading
        return row

    def update_learner(
        self, i: int, reading: float, weight: float, extra_error_sd: float, pending_error: float
    ) -> tuple[float, int]:
        """Learn the current row, or defer it if it is a spike candidate that would be accepted.

        A spike can pass the learner's test during start-up, at a new input level or through
        `extra_error_sd`, so such a row waits for the next reading. `pending_error` is the row's
        error if it is a candidate, and otherwise 0.
        """
        learner, history = self.learners[i], self.histories[i]
        if weight == 0.0 and learner.n_seen == 0:
            return math.inf, 0
        features = self.build_training_row(reading)
        if pending_error != 0.0:
            spread = learner.compute_spread(features)
            total_sd = math.sqrt(spread * spread + extra_error_sd * extra_error_sd)
            if abs(pending_error) > OUTLIER_THRESHOLD_SD * total_sd:
                if history.rejection_streak == 0 and self.na > 0 and not self.terms.is_linear:
                    # A learner buffers rejected rows for refits, where many terms can overfit one.
                    return spread, OUTLIER
                # With a wider threshold, a large spike could get a partial weight.
                extra_error_sd = 0.0
            elif self.na > 0:
                copy_into(history.pending_row, features, len(features))
                history.pending_weight, history.pending_extra_error_sd = weight, extra_error_sd
                return spread, 0
        _, _, spread, flags = learner.learn_row(features, weight, extra_error_sd)
        if weight > 0.0 and not flags & OUTLIER:
            history.update_spread(spread)
        return spread, flags

    def impute_missing_reading(
        self, i: int, reading: float, cleaned: float, measured: float, imputation_error: float
    ) -> int:
        """Impute a missing reading, and return its flags."""
        history, row, spread = self.histories[i], self.build_training_row(reading), 0.0
        if history.spread == 0.0:
            self.exclude_affected_rows()
        else:
            spread = self.learners[i].compute_spread(row)
        history.impute_reading(cleaned, history.clip_prediction(measured), imputation_error, spread)
        return get_skip_flags(row[len(row) - 1 :])
