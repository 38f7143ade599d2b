"""A model for each key of one interleaved stream."""
