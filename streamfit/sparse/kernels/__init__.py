"""Compiled states and kernels of `streamfit.sparse`."""
