"""The robust prediction-error method (Ljung, System Identification, 1999, chapters 10 and 11)."""
