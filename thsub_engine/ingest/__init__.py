"""Turns what callers pass into the core's forms.

Read `rows` (any batch becomes a `Table`), then `frames` (pandas, polars and Arrow) and `points` (the float64 array
of the one-shot functions).
"""

from thsub_engine.ingest.rows import read, read_key, read_keys, source_of

__all__ = ["read", "read_key", "read_keys", "source_of"]
