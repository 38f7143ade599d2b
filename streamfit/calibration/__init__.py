"""Ellipsoid calibration of vector sensors."""
