"""Compiled states and kernels of `streamfit.regression`."""
