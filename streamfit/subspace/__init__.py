"""Minor component analysis and total least squares."""
