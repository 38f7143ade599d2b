"""Compiled states and kernels of `streamfit.identification`."""
