"""Textbook numerical routines for use inside kernels."""
