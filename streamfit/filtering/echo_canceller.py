"""Acoustic echo cancellation in the frequency domain."""

import copy
import math
from typing import Any

import numpy as np
import scipy.fft

from streamfit.base.batches import Batch, BatchSignature, ColumnMap
from streamfit.base.conversion import UNIT_WEIGHTS, Array, as_number, as_signal, as_table
from streamfit.base.estimator import Estimator
from streamfit.base.features import Features
from streamfit.base.locking import lock_free
from streamfit.base.result import Result
from streamfit.filtering.kernels.echo import EchoState
from streamfit.filtering.kernels.echo_alignment import AlignedCanceller
from streamfit.filtering.kernels.echo_clock import delay_response
from streamfit.runtime.drivers import run_block, run_sample
from streamfit.runtime.state import ERROR
from streamfit.validation import check_real

MIN_SAMPLE_RATE_HZ = 8000
MAX_SAMPLE_RATE_HZ = 96_000
MIN_FILTER_DURATION_SECONDS = 0.02
MAX_FILTER_DURATION_SECONDS = 2.0
MAX_DELAY_SECONDS = 2.0

# Derived: the latency is at most 10 ms, of which the suppressor's overlap takes a fifth.
_BLOCKS_PER_SECOND = 100
_SUPPRESSOR_BLOCK_FRACTION = 0.82

# Every far end excites the telephone band. Weights above it can be arbitrary.
_SPEECH_BAND_HZ = 3400

_FAR_END_SOURCES = np.zeros(1, dtype=np.int64)
_FAR_END_NAMES = ("far_end",)
# The ERLE is reported up to 120 dB, beyond which its averages are rounding error.
_MIN_RESIDUAL_RATIO = 1e-12


class EchoBatch(Batch):
    """The far end as the only input, and the microphone as the target."""

    def __init__(self, far_end: Any, microphone: Any) -> None:
        super().__init__(*_convert_signals(as_table(far_end, "far_end").values, microphone))

    def map_columns(self, features: Features) -> ColumnMap:
        return ColumnMap(features, np.arange(1), np.arange(1), np.arange(1))


class EchoCanceller(Estimator[EchoState]):
    """Removes the echo of a loudspeaker signal, the far end, from a microphone signal.

    It finds the delay between the two, compensates the drift between their clocks, and keeps its
    estimate through double talk. Until it detects an echo, the microphone passes unchanged. The
    signals can have any scale and offset, and calls of any length give the same result.

    Parameters
    ----------
    sample_rate
        In Hz, from 8,000 to 96,000.
    filter_duration
        The length of the echo path that is modeled after the delay, in seconds, up to 2.
    max_delay
        The longest delay that is searched, in seconds, up to 2.
    suppress
        Also attenuate the residual echo that a linear filter leaves, at the cost of some
        distortion of the near end in double talk.

    Examples
    --------
    >>> import numpy as np, streamfit
    >>> far_end = np.random.default_rng(0).normal(size=24_000)
    >>> microphone = 0.5 * np.r_[np.zeros(800), far_end[:-800]]
    >>> canceller = streamfit.EchoCanceller(8000)
    >>> cleaned = canceller.process(far_end, microphone).error
    >>> round(canceller.delay, 3), bool(cleaned[-8000:].std() < 0.01)
    (0.1, True)

    """

    batch_signature = BatchSignature("one", has_weights=False)

    def __init__(
        self,
        sample_rate: float,
        filter_duration: float = 0.25,
        max_delay: float = 0.6,
        suppress: bool = False,
    ) -> None:
        self.sample_rate = sample_rate
        self.filter_duration = filter_duration
        self.max_delay = max_delay
        self.suppress = suppress
        self.reset()

    @classmethod
    def _unit_test_params(cls) -> Any:
        yield {"sample_rate": 8000, "filter_duration": 0.03, "max_delay": 0.05}
        yield {"sample_rate": 8000, "filter_duration": 0.03, "max_delay": 0.05, "suppress": True}

    def _create_state(self, features: Features) -> EchoState:
        rate = check_real("sample_rate", self.sample_rate, MIN_SAMPLE_RATE_HZ, MAX_SAMPLE_RATE_HZ)
        duration = check_real(
            "filter_duration",
            self.filter_duration,
            MIN_FILTER_DURATION_SECONDS,
            MAX_FILTER_DURATION_SECONDS,
        )
        max_delay = check_real("max_delay", self.max_delay, 0.0, MAX_DELAY_SECONDS)
        if not isinstance(self.suppress, bool | np.bool_):
            raise TypeError(f"suppress must be True or False, not {self.suppress!r}")
        max_length = int(rate // _BLOCKS_PER_SECOND)
        fraction = _SUPPRESSOR_BLOCK_FRACTION if self.suppress else 1.0
        block_length = scipy.fft.prev_fast_len(int(fraction * max_length), real=True)
        partition_count = math.ceil(duration * rate / block_length)
        canceller = AlignedCanceller.create(
            rate, block_length, partition_count, round(max_delay * rate)
        )
        return EchoState.create(canceller, max_length - block_length if self.suppress else 0)

    def _add_features(self, features: Features) -> None:
        """Do nothing: the two signals have no names."""

    def _create_batch(self, X: Any, y: Any, w: Any, t: Any) -> Batch:
        return EchoBatch(X, y)

    def get_summary(self) -> dict[str, float]:
        return {"erle": self.erle, "delay": self.delay, "clock_drift_ppm": self.clock_drift_ppm}

    def process(self, far_end: Any, microphone: Any) -> Result:
        """Cancel the echo in a block of any length.

        The result's `error` is the cleaned signal, and its `prediction` the echo that was removed.
        Output i belongs to input i − `latency`. A missing microphone sample gives silence and a
        missing far-end sample counts as silence; `skipped` marks both. `drift` marks where the
        filter started on a new echo path or delay.
        """
        inputs, targets = _convert_signals(far_end, microphone)
        return Result(self._run_block("step", inputs, _FAR_END_SOURCES, targets))

    @lock_free
    def process_one(self, far_end: float | None, microphone: float | None) -> float:
        """Take one sample of each signal. Return the cleaned sample from `latency` samples ago."""
        sample = {"far_end": as_number(far_end, "far_end")}
        target = as_number(microphone, "microphone")
        if outcome := run_sample(self._state, "step", sample, _FAR_END_NAMES, target):
            return outcome[ERROR]
        return float(self.process([sample["far_end"]], [target]).error[0])

    def flush(self) -> Result:
        """Return the last `latency` outputs, as if the signals ended here. The state is kept."""
        missing, state = np.full((self.latency, 1), math.nan), copy.deepcopy(self._state)
        return Result(run_block(state, "step", missing, _FAR_END_SOURCES, missing, UNIT_WEIGHTS))

    @property
    def latency(self) -> int:
        """The samples by which the output lags the input: less than 10 ms."""
        return self._state.latency

    @property
    def echo_detected(self) -> bool:
        """Whether an echo has been found. Until then the microphone passes unchanged."""
        return self._state.canceller.is_detected

    @property
    def weights(self) -> Array:
        """The echo path's impulse response from lag 0, delay included. Zeros before detection."""
        linear = self._state.canceller.linear
        if not self.echo_detected:
            return np.zeros_like(linear.impulse_response)
        return delay_response(linear.impulse_response, linear.clock.delay)

    @property
    def delay(self) -> float:
        """The lag of the echo path's strongest tap in seconds, or NaN before detection."""
        if not self.echo_detected:
            return math.nan
        spectrum = np.fft.rfft(weights := self.weights)
        spectrum[np.fft.rfftfreq(len(weights), 1 / self.sample_rate) > _SPEECH_BAND_HZ] = 0.0
        return int(np.argmax(np.abs(np.fft.irfft(spectrum, len(weights))))) / self.sample_rate

    @property
    def clock_drift_ppm(self) -> float:
        """The growth of the delay in microseconds a second: positive if the microphone is fast."""
        clock = self._state.canceller.linear.clock
        return 1e6 * float(clock.drift) / clock.get_block_length() if self.echo_detected else 0.0

    @property
    def erle(self) -> float:
        """The linear filter's level reduction in dB, over about the last 2 s that had echo."""
        ratio = self._state.erle_fit.compute_residual_ratio()
        return 10.0 * math.log10(1.0 / max(ratio, _MIN_RESIDUAL_RATIO))


def _convert_signals(far_end: Any, microphone: Any) -> tuple[Array, Array]:
    """Return both signals as columns, or raise if they are not vectors of one length."""
    inputs, targets = as_signal(far_end, "far_end"), as_signal(microphone, "microphone")
    if len(inputs) != len(targets):
        raise ValueError(
            f"far_end has {len(inputs):,} samples and microphone has {len(targets):,}: "
            "they must have the same length and sample rate"
        )
    return inputs[:, None], targets[:, None]
