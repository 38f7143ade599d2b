"""Compiled states and kernels of `streamfit.calibration`."""
