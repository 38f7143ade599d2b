"""The effect of serial correlation on the variance of a mean."""

from streamfit.runtime.jit import kernel


@kernel
def compute_serial_inflation(variance: float, lag_one_covariance: float) -> float:
    """Return (1 + ρ) / (1 − ρ) for ρ = `lag_one_covariance` / `variance`.

    This many samples of an AR(1) process estimate its mean as well as one independent sample.
    """
    return (variance + lag_one_covariance) / (variance - lag_one_covariance)
