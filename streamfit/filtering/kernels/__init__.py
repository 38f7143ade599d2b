"""Compiled states and kernels of `streamfit.filtering`."""
