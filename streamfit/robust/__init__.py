"""Robust statistics that several features share."""
