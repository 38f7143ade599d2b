"""An adaptive FIR filter that owns its delay line."""

from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamfit.base.batches import Batch, BatchSignature, ColumnMap
from streamfit.base.conversion import (
    UNIT_WEIGHTS,
    Array,
    Table,
    as_array,
    as_number,
    as_signal,
    as_table,
)
from streamfit.base.estimator import Estimator
from streamfit.base.features import Features
from streamfit.base.locking import lock_free, locked
from streamfit.base.regressor import Regressor, check_nested_regressor
from streamfit.base.result import Result
from streamfit.checkpoint.protocol import SavedBlock
from streamfit.filtering import complex_signals
from streamfit.filtering.complex_signals import ComplexResult
from streamfit.filtering.kernels.filter_state import FilterState
from streamfit.filtering.kernels.fir import NLMSFilter
from streamfit.filtering.kernels.learner_fir import ComplexFilter, LearnerFilter
from streamfit.regression.kernels.nlms import NLMSState
from streamfit.regression.nlms import RobustNLMS
from streamfit.regression.rls import RobustRLS
from streamfit.runtime.drivers import (
    get_method_address,
    get_short_block_driver,
    run_sample,
    run_short_block,
)
from streamfit.runtime.layout import Indices
from streamfit.runtime.state import ERROR, RESULT_COUNT
from streamfit.validation import check_integer, check_positive

# Size limits.
_MAX_CHANNELS = 256
_MAX_RESPONSE_POINTS = 2**24
# The default learner is `RobustRLS` up to this many taps over all channels, for several real
# channels and for complex signals. Its cost per sample is quadratic.
_MAX_MULTICHANNEL_RLS_TAPS = 64
_MAX_COMPLEX_RLS_TAPS = 128


class FilterBatch(Batch):
    """Real references `u` and the desired signal `d`."""

    def __init__(self, u: Any, d: Any) -> None:
        self._table = as_table(u, "u")
        super().__init__(self._table.values, as_signal(d, "d", len(self._table.values))[:, None])

    def map_columns(self, features: Features) -> ColumnMap:
        features = features if features.names else _create_features(_name_channels(self._table))
        return ColumnMap(features, _find_sources(features, self._table), np.arange(1), np.arange(1))


class AdaptiveFilter(Estimator[FilterState]):
    """Identifies the FIR path from a reference `u` to a signal `d`, and subtracts its output.

    The `prediction` is the part of `d` that the reference explains, such as an echo or a hum.
    The `error` is the cleaned signal. Blocks of any size give the same result.

    The prediction is 0 until it passes a holdout test, and wherever it would amplify the signal.
    Constant offsets in `u` are ignored, and one in `d` stays in the error. If `u` or `d` of the
    first block is complex, so are the weights and all results.

    Parameters
    ----------
    taps
        The length of the filter, for each reference channel.
    model
        A `RobustNLMS`, `RobustRLS` or `NMCARegressor` whose options to use. It is not modified.
        The default is `RobustNLMS`, which whitens the delay line and so suits any length.
        It is `RobustRLS` for several channels with up to 64 taps in all, and for complex
        signals with up to 128.

    Examples
    --------
    >>> import numpy as np, streamfit
    >>> u = np.random.default_rng(0).normal(size=2000)
    >>> d = np.convolve(u, [0.5, -0.3, 0.1])[:2000]
    >>> d[::50] += 20
    >>> canceller = streamfit.AdaptiveFilter(3)
    >>> for start in range(0, 2000, 80):
    ...     cleaned = canceller.process(u[start : start + 80], d[start : start + 80]).error
    >>> canceller.weights.round(4).tolist()
    [0.5, -0.3, 0.1]

    """

    max_features = _MAX_CHANNELS
    batch_signature = BatchSignature("one", has_weights=False)

    def __init__(self, taps: int, model: Regressor | None = None) -> None:
        self.taps = taps
        self.model = model
        check_integer("taps", taps, 1, RobustNLMS.max_features)
        check_nested_regressor(model)
        self.reset()

    @classmethod
    def _unit_test_params(cls) -> Any:
        yield {"taps": 4}
        yield {"taps": 4, "model": RobustRLS()}

    def _create_state(self, features: Features) -> FilterState:
        if complex_signals.has_complex_channels(features.names):
            return self._create_complex_state(len(features) // 2)
        channel_count, taps = len(features) or 1, int(self.taps)
        is_short = channel_count > 1 and channel_count * taps <= _MAX_MULTICHANNEL_RLS_TAPS
        model = self.model or (RobustRLS() if is_short else RobustNLMS())
        _check_tap_count(model, channel_count * taps, model.max_features)
        initial_weights = getattr(model, "initial_weights", None)
        if not features.names and initial_weights is not None and len(initial_weights) % taps == 0:
            channel_count = max(len(initial_weights) // taps, 1)
        learner = model._create_checked_state(_create_features(tuple(range(channel_count * taps))))
        if isinstance(learner, NLMSState):
            return NLMSFilter.create(learner.initial[1:], channel_count, taps)
        return LearnerFilter.create(learner, channel_count, taps, isinstance(model, RobustRLS))

    def _create_complex_state(self, channel_count: int) -> ComplexFilter:
        taps = int(self.taps)
        is_short = channel_count * taps <= _MAX_COMPLEX_RLS_TAPS
        model = self.model or (RobustRLS() if is_short else RobustNLMS())
        _check_tap_count(model, channel_count * taps, model.max_features // 2 - 1)
        if getattr(model, "initial_weights", None) is not None:
            raise ValueError("initial_weights are real, so they cannot start a complex filter")
        names = tuple(range(ComplexFilter.count_features(channel_count, taps)))
        learner = model._create_checked_state(_create_features(names))
        return ComplexFilter.create(learner, channel_count, taps)

    def _add_features(self, features: Features) -> None:
        """Create the state for the channels of the first block."""
        if not self._features.names:
            self._features, self._state = features, self._create_checked_state(features)

    def _compile(self) -> None:
        """Also compile the other default learners, as the first block selects among them."""
        super()._compile()
        get_short_block_driver()
        if self.model is None and not self._features.names:
            if 2 * self.taps <= _MAX_MULTICHANNEL_RLS_TAPS:
                get_method_address(self._create_state(_create_features((0, 1))), "step")
            if self.taps <= _MAX_COMPLEX_RLS_TAPS:
                get_method_address(self._create_complex_state(1), "step")

    def import_state(self, blocks: Iterable[SavedBlock], metadata: dict[str, Any]) -> None:
        (block,) = blocks
        # In format 1 the default was always `RobustNLMS`. The option now has to name it.
        if block.version == 1 and self.model is None:
            default_state = self._create_checked_state(Features(block.names, block.columns))
            vars(self)["model"] = None if isinstance(default_state, NLMSFilter) else RobustNLMS()
        super().import_state([block], metadata)

    def _create_batch(self, X: Any, y: Any, w: Any, t: Any) -> Batch:
        return FilterBatch(X, y)

    def get_summary(self) -> dict[str, float]:
        return {"scale": self.scale, "weight_norm": float(np.linalg.norm(self.weights))}

    def _is_complex(self, u: Any, d: Any) -> bool:
        if self._features.names:
            return isinstance(self._state, ComplexFilter)
        return complex_signals.is_complex(u) or complex_signals.is_complex(d)

    @lock_free
    def process(self, u: Any, d: Any, *, adapt: Any = True) -> Result:
        """Filter a block, and adapt the weights.

        Parameters
        ----------
        u
            The reference: a vector, or an array or frame with a column for each channel.
        d
            The signal to clean.
        adapt
            `False` freezes the weights for this block. An array of booleans does so by sample.

        """
        state, features = self._state, self._features
        if adapt is True and type(u) is np.ndarray and not isinstance(state, ComplexFilter):
            inputs, sources = u[:, None] if u.ndim == 1 else u, features.array_sources
            results = run_short_block(state, inputs, len(features.names), sources, d, True)
            if results is not None:
                return Result(results)
        return self._process(u, d, adapt)

    @locked
    def _process(self, u: Any, d: Any, adapt: Any) -> Result:
        is_complex = self._is_complex(u, d)
        if is_complex:
            table, desired = complex_signals.split_signals(u, d, self._features.names)
        else:
            table = as_table(u, "u")
            desired = as_signal(d, "d", len(table.values))[:, None]
        weights = _convert_adapt(adapt, len(desired))
        result_class = ComplexResult if is_complex else Result
        if not len(desired):
            return result_class(np.empty((RESULT_COUNT, *desired.shape)))
        if not self._features.names:
            self._add_features(_create_features(_name_channels(table)))
        sources = _find_sources(self._features, table)
        return result_class(self._run_block("step", table.values, sources, desired, weights))

    @lock_free
    def process_one(self, u: Any, d: complex | None, *, adapt: bool = True) -> Any:
        """Filter one sample, and return the cleaned `d`. `u` has one number per channel."""
        state, names = self._state, self._features.columns
        # A complex channel has two names.
        if len(names) != 1 and self._is_complex(u, d):
            return complex(self.process(np.reshape(u, (1, -1)), [d], adapt=adapt).error[0])
        desired = d if isinstance(d, float) else as_number(d, "d")
        weight = 1.0 if adapt is True else float(_convert_adapt(adapt, 1)[0])
        sample = {names[0]: u} if len(names) == 1 else _name_values(names, u)
        if sample and (outcome := run_sample(state, "step", sample, names, desired, weight)):
            return outcome[ERROR]
        return float(self.process(as_array(u, "u").reshape(1, -1), [desired], adapt=adapt).error[0])

    @property
    def weights(self) -> NDArray[Any]:
        """The impulse response, newest tap first. With several channels, a row for each."""
        weights: NDArray[Any] = self._state.impulse_response
        return weights if len(weights) == self.taps else weights.reshape(-1, self.taps)

    @property
    def scale(self) -> float:
        """The standard deviation of the error, excluding outliers."""
        return self._state.noise_sd

    def frequency_response(
        self, n_points: int = 512, *, sample_rate: float = 1.0
    ) -> tuple[Array, NDArray[np.complex128]]:
        """Return `n_points` frequencies in [0, `sample_rate` / 2), and the complex gain at each.

        For a complex filter, the frequencies are in [−`sample_rate` / 2, `sample_rate` / 2).
        """
        n_points = check_integer("n_points", n_points, 1, _MAX_RESPONSE_POINTS)
        sample_rate, weights = check_positive("sample_rate", sample_rate), self.weights
        bin_count = n_points if np.iscomplexobj(weights) else 2 * n_points
        # An FFT shorter than the filter would truncate it, so compute a longer one and decimate.
        # `scipy.signal.freqz` evaluates the polynomial in that case, which is far slower.
        stride = -(-self.taps // bin_count)
        if np.iscomplexobj(weights):
            gains = np.fft.fftshift(np.fft.fft(weights, bin_count * stride)[..., ::stride], axes=-1)
            return np.fft.fftshift(np.fft.fftfreq(bin_count)).astype(float) * sample_rate, gains
        gains = np.fft.rfft(weights, bin_count * stride)[..., :-1:stride]
        return sample_rate / bin_count * np.arange(n_points, dtype=np.float64), gains


def _name_channels(table: Table) -> tuple[Hashable, ...]:
    if not table.values.shape[1]:
        raise ValueError("u must have at least one channel")
    return table.names or tuple(range(table.values.shape[1]))


def _name_values(names: tuple[Hashable, ...], u: Any) -> dict[Hashable, Any] | None:
    """Return a sequence of one value for each name as a dict, or `None` for any other `u`."""
    values = u.tolist() if type(u) is np.ndarray and u.dtype.kind == "f" else u
    is_sample = type(values) in (list, tuple) and len(values) == len(names)
    return dict(zip(names, values, strict=True)) if is_sample else None


def _create_features(names: tuple[Hashable, ...]) -> Features:
    return Features(names, names)


def _find_sources(features: Features, table: Table) -> Indices:
    """Return the column of each channel. `table` must have exactly the filter's channels."""
    if table.values.shape[1] != len(features):
        raise ValueError(
            f"u has {table.values.shape[1]} channels, but the filter has {len(features)}"
        )
    sources = features.find_source_columns(table)
    if table.names is not None and sources.min() < 0:
        raise ValueError(f"u must have the channels {list(features.names)}")
    return sources


def _check_tap_count(model: Regressor, tap_count: int, max_count: int) -> None:
    if tap_count > max_count:
        raise ValueError(
            f"{type(model).__name__} takes at most {max_count:,} taps over all channels, "
            f"not {tap_count:,}"
        )


def _convert_adapt(adapt: Any, row_count: int) -> Array:
    """Return the `adapt` argument as sample weights of 0 and 1."""
    if adapt is True:
        return UNIT_WEIGHTS
    mask = as_array(adapt, "adapt")
    mask = np.full(row_count, mask) if mask.ndim == 0 else as_signal(mask, "adapt", row_count)
    if not ((mask == 0.0) | (mask == 1.0)).all():
        raise ValueError("adapt must be True or False, or one of them for each sample")
    return mask
