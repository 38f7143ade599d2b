"""The LTS-lasso, on a batch and over a sliding window."""
