"""Files and pipes become batches: bytes to text, text to cells, and the named cells to values."""
