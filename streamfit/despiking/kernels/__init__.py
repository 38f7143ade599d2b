"""Compiled states and kernels of `streamfit.despiking`."""
