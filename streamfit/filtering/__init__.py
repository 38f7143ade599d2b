"""Adaptive FIR filtering."""
