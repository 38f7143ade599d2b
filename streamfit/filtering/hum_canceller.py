"""Removal of mains hum without a reference signal."""

import math
from typing import Any, Literal

import numpy as np

from streamfit import registry
from streamfit.base.batches import Batch, BatchSignature, ColumnMap, invert_target_sources
from streamfit.base.conversion import Array, as_number, as_table
from streamfit.base.estimator import Estimator, merge_summaries
from streamfit.base.features import Features
from streamfit.base.locking import lock_free
from streamfit.base.result import Result
from streamfit.filtering.kernels.hum import HumChannel, HumState
from streamfit.filtering.kernels.hum_tracker import HumTracker
from streamfit.runtime.drivers import run_sample
from streamfit.runtime.state import PREDICTION, RESULT_COUNT
from streamfit.validation import check_integer, check_positive, check_real

MAINS_FREQUENCIES_HZ = (50.0, 60.0)
MAX_HARMONIC_COUNT = 256
MAX_SAMPLE_RATE_HZ = 1e6
MAX_PERIOD_SAMPLES = 100_000
# Covers the buzz of a rectifier up to 2 kHz.
_DEFAULT_HARMONIC_COUNT = 40
# A harmonic nearer to the Nyquist frequency cannot be separated from its alias.
_MAX_CYCLES_PER_SAMPLE = 0.49


class Dehummed(Result):
    """A `Result` whose `value` is the cleaned signal, and whose `error` is the hum removed."""

    __module__ = "streamfit"
    __slots__ = ()

    @property
    def value(self) -> Array:
        return self.prediction


class HumBatch(Batch):
    """Signals as the targets, with no inputs."""

    result_class = Dehummed

    def __init__(self, values: Any) -> None:
        self._table = as_table(values, "values")
        row_count, column_count = self._table.values.shape
        if not column_count:
            raise ValueError("values must have at least one column")
        super().__init__(np.empty((row_count, 0)), self._table.values)

    def map_columns(self, features: Features) -> ColumnMap:
        features = features.add_table_columns(self._table)
        sources = features.find_source_columns(self._table)
        return ColumnMap(features, np.arange(0), sources, invert_target_sources(sources))


class HumCanceller(Estimator[HumState]):
    """Removes mains hum and its harmonics from a signal, with no reference and no latency.

    It finds 50 or 60 Hz, follows the frequency's drift, and subtracts each harmonic that it can
    predict. A signal without hum passes unchanged. Calls of any length give the same result.

    Parameters
    ----------
    sample_rate
        In Hz. It must be above twice the hum's frequency.
    frequency
        The nominal fundamental in Hz, which is followed within 3%. "auto" is 50 or 60.
    n_harmonics
        How many harmonics to model, counting the fundamental. "auto" is 40. Those that are absent
        are left alone, and those beyond the Nyquist frequency are omitted.

    Examples
    --------
    >>> import numpy as np, streamfit
    >>> seconds = np.arange(10_000) / 1000
    >>> noise = np.random.default_rng(0).normal(0, 0.1, 10_000)
    >>> canceller = streamfit.HumCanceller(1000)
    >>> cleaned = canceller.process(noise + np.sin(2 * np.pi * 50.2 * seconds)).value
    >>> round(canceller.frequency, 1), bool(np.std((cleaned - noise)[5000:]) < 0.02)
    (50.2, True)

    """

    batch_signature = BatchSignature("none", has_weights=False)

    def __init__(
        self,
        sample_rate: float,
        frequency: float | Literal["auto"] = "auto",
        n_harmonics: int | Literal["auto"] = "auto",
    ) -> None:
        self.sample_rate = sample_rate
        self.frequency = frequency
        self.n_harmonics = n_harmonics
        self.reset()

    @classmethod
    def _unit_test_params(cls) -> Any:
        yield {"sample_rate": 360}

    def _get_params(self) -> dict[str, Any]:
        return registry.get_options(self)

    def _create_state(self, features: Features) -> HumState:
        periods = self._compute_periods()
        max_count = _DEFAULT_HARMONIC_COUNT
        if not _is_auto("n_harmonics", self.n_harmonics):
            max_count = check_integer("n_harmonics", self.n_harmonics, 1, MAX_HARMONIC_COUNT)
        counts = [min(max_count, int(_MAX_CYCLES_PER_SAMPLE * period)) for period in periods]
        trackers = [
            HumTracker.create(period, count, max(periods), max(counts))
            for period, count in zip(periods, counts, strict=True)
        ]
        channel = HumChannel(trackers=trackers, last_sample=math.nan)
        return HumState(channels=[channel] * (len(features) or 1))

    def _compute_periods(self) -> list[float]:
        """Return the period in samples of each candidate that the sample rate can represent."""
        rate = check_positive("sample_rate", self.sample_rate)
        check_real("sample_rate", rate, maximum=MAX_SAMPLE_RATE_HZ)
        frequencies: tuple[float, ...] = MAINS_FREQUENCIES_HZ
        if not _is_auto("frequency", option := registry.get_option(self, "frequency")):
            frequencies = (check_positive("frequency", option),)
        periods = [rate / value for value in frequencies if value <= _MAX_CYCLES_PER_SAMPLE * rate]
        if not periods:
            raise ValueError(
                f"sample_rate must be at least {frequencies[0] / _MAX_CYCLES_PER_SAMPLE:.4g} Hz "
                f"for hum at {frequencies[0]:g} Hz, not {rate:g}. For aliased hum, give the "
                "alias as frequency"
            )
        if periods[0] > MAX_PERIOD_SAMPLES:
            raise ValueError(
                f"frequency must be at least sample_rate / {MAX_PERIOD_SAMPLES:,}, "
                f"not {frequencies[0]:g} Hz"
            )
        return periods

    def _add_features(self, features: Features) -> None:
        # A state with no features already has one channel.
        if len(features) > (old_count := len(self._state.channels)):
            new_channels = self._create_checked_state(features).channels[old_count:]
            self._state = self._state.replace(channels=self._state.channels + new_channels)
        self._features = features

    def _create_batch(self, X: Any, y: Any, w: Any, t: Any) -> Batch:
        return HumBatch(X)

    def get_summary(self) -> dict[str, float]:
        estimates = map(self._measure_hum, self._state.channels)
        return merge_summaries(
            {
                name: {"frequency": frequency, "hum_rms": math.hypot(*amplitudes) / math.sqrt(2)}
                for name, (frequency, amplitudes) in zip(
                    self._features.columns, estimates, strict=False
                )
            }
        )

    def process(self, values: Any) -> Dehummed:
        """Clean a block: a signal, or an array or frame with a signal in each column.

        A missing sample gives the previous output, and is marked in the result's `skipped`.
        """
        batch = HumBatch(values)
        row_count, column_count = batch.targets.shape
        if not row_count:
            return Dehummed(np.empty((RESULT_COUNT, 0, column_count)))
        features, sources, target_sources, output_indices = batch.map_columns(self._features)
        self._add_features(features)
        if target_sources.tolist() == list(range(column_count)):
            return Dehummed(self._run_block("step", batch.inputs, sources, batch.targets))
        targets = np.where(target_sources >= 0, batch.targets[:, target_sources], math.nan)
        table = self._run_block("step", batch.inputs, sources, targets)
        return Dehummed(table[:, :, output_indices])

    @lock_free
    def process_one(self, value: float | None) -> float:
        """Clean one sample of a single signal."""
        sample = value if isinstance(value, float) else as_number(value, "value")
        state = self._state
        if len(self._features) == 1 and (outcome := run_sample(state, "step", {}, (), sample)):
            return outcome[PREDICTION]
        return float(self.process([sample]).value[0])

    @property
    def frequency(self) -> float:
        """The hum's present fundamental in Hz, or NaN while no hum is detected.

        With several signals, it is the median over those that have hum.
        """
        frequencies = [self._measure_hum(channel)[0] for channel in self._state.channels]
        detected = [value for value in frequencies if not math.isnan(value)]
        return float(np.median(detected)) if detected else math.nan

    @frequency.setter
    def frequency(self, value: float | Literal["auto"]) -> None:
        """Set the option, which is the nominal frequency."""
        vars(self)["frequency"] = value

    @property
    def hum_detected(self) -> bool:
        """Whether hum is being removed from any signal."""
        return not math.isnan(self.frequency)

    def _measure_hum(self, channel: HumChannel) -> tuple[float, Array]:
        """Return a signal's hum frequency and the peak amplitudes of its harmonics."""
        if (index := channel.find_detected_tracker()) < 0:
            return math.nan, np.empty(0)
        tracker = channel.trackers[index]
        return tracker.cycles_per_sample * float(self.sample_rate), tracker.amplitudes


def _is_auto(name: str, value: Any) -> bool:
    if isinstance(value, str) and value != "auto":
        raise ValueError(f'{name} must be "auto" or a number, not {value!r}')
    return isinstance(value, str)
