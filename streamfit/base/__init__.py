"""River base classes, and the conversion of dicts, frames and arrays."""
