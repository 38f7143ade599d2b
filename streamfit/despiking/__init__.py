"""Spike and gap removal."""
