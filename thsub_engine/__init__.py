"""Exact top-k and skyline deltas over windows of a stream."""

from thsub_engine._core.errors import (
    CheckpointError,
    InputError,
    LateRowError,
    LimitError,
    QueryError,
    QueryWarning,
    ThsubError,
)

__all__ = ["CheckpointError", "InputError", "LateRowError", "LimitError", "QueryError", "QueryWarning", "ThsubError"]
