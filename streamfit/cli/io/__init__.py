"""Block-wise readers and writers for delimited text and WAV files."""
