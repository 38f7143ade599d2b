"""Robust estimation on streams: river learners that need no tuning and run at compiled speed."""

# Every name loads on first use, so that `streamfit --help` does not import numba or river.
lazy import streamfit.checkpoint
lazy import streamfit.metrics
lazy import streamfit.plot
lazy import streamfit.spark
lazy import streamfit.streams
lazy from streamfit.base.result import Result
lazy from streamfit.calibration.ellipsoid import Calibration, Ellipsoid
lazy from streamfit.checkpoint import load, save
lazy from streamfit.compilation import precompile
lazy from streamfit.despiking.despiker import Despiked, Despiker
lazy from streamfit.despiking.offline import despike
lazy from streamfit.filtering.adaptive_filter import AdaptiveFilter
lazy from streamfit.filtering.complex_signals import ComplexResult
lazy from streamfit.filtering.echo_canceller import EchoCanceller
lazy from streamfit.filtering.hum_canceller import Dehummed, HumCanceller
lazy from streamfit.fleet.fleet import Fleet
lazy from streamfit.identification.arx import ARX
lazy from streamfit.identification.fopdt import FOPDTFit, fit_fopdt
lazy from streamfit.identification.narx import NARX
lazy from streamfit.identification.order_selection import Orders, select_orders
lazy from streamfit.identification.polynomial_models import ARMAX, OE, BoxJenkins
lazy from streamfit.identification.simulation import DivergenceError
lazy from streamfit.identification.uncertainty import Band
lazy from streamfit.identification.validation import Validation
lazy from streamfit.regression.dynamic import DynamicRegressor
lazy from streamfit.regression.nlms import RobustNLMS
lazy from streamfit.regression.rls import RobustRLS
lazy from streamfit.sparse.batch import GaussianBasis, LTSLassoFit, fit_lts_lasso
lazy from streamfit.sparse.lts_lasso import LTSLasso, Tuning, WindowRows
lazy from streamfit.subspace.episode_log import AlarmEpisode
lazy from streamfit.subspace.monitor import ProcessMonitor
lazy from streamfit.subspace.monitor_result import Diagnosis, MonitorResult
lazy from streamfit.subspace.nmca import NMCA, NMCARegressor

__all__ = [
    "ARMAX",
    "ARX",
    "NARX",
    "NMCA",
    "OE",
    "AdaptiveFilter",
    "AlarmEpisode",
    "Band",
    "BoxJenkins",
    "Calibration",
    "ComplexResult",
    "Dehummed",
    "Despiked",
    "Despiker",
    "Diagnosis",
    "DivergenceError",
    "DynamicRegressor",
    "EchoCanceller",
    "Ellipsoid",
    "FOPDTFit",
    "Fleet",
    "GaussianBasis",
    "HumCanceller",
    "LTSLasso",
    "LTSLassoFit",
    "MonitorResult",
    "NMCARegressor",
    "Orders",
    "ProcessMonitor",
    "Result",
    "RobustNLMS",
    "RobustRLS",
    "Tuning",
    "Validation",
    "WindowRows",
    "despike",
    "fit_fopdt",
    "fit_lts_lasso",
    "load",
    "precompile",
    "save",
    "select_orders",
]
