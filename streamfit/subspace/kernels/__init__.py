"""Compiled states and kernels of `streamfit.subspace`."""
